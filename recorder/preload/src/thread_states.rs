//! The memory that threads record with, and how it is used again.
//!
//! A state is never unmapped. Within a recording, it passes from a dead thread to the next one that takes the same
//! ring. Rings are numbered afresh by each attach, so the states of living threads are then taken out of the table, and
//! each of those threads brings its own to its new ring.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use memtrace_shm::RINGS;

use crate::epoch::Epoch;
use crate::ring::Writer;
use crate::sys::{self, Mapping};
use crate::unwind::Unwinder;
use crate::wiped_on_fork::WipedOnFork;

/// A state's mapping: the state, and then its unwinder's first cached stack.
pub const STATE_BYTES: usize = size_of::<State>() + Unwinder::INITIAL_STACK_BYTES;

#[unsafe(link_section = ".bss.wiped_on_fork")]
// SAFETY: it holds only atomics. A null pointer only makes the next owner map a new state, and a count that is wrong
// after a fork only keeps the old pool from being replaced.
pub static TABLE: WipedOnFork<StateTable> = unsafe { WipedOnFork::zeroed() };

/// An entry in a thread's list. The order of the fields keeps what each event needs in a few cache lines.
#[repr(C)]
pub struct State {
    /// The epoch in which the unwinder's caches were filled.
    pub epoch: Epoch,
    /// Its thread is using it, further up the stack.
    pub is_busy: AtomicBool,
    pub tid: u32,
    /// The state for a signal handler that finds this one busy, or null.
    pub next: *mut State,
    pub ring: Writer,
    pub unwinder: Unwinder,
}

pub struct StateTable {
    /// The number of threads that use the pool while they have no busy state yet.
    acquiring_threads: AtomicU32,
    /// The state that last went with each ring. Taking the ring orders its old owner's accesses before the new one's,
    /// so relaxed ordering is enough.
    by_ring: [AtomicPtr<State>; RINGS],
}

impl StateTable {
    /// Runs `work`, during which the calling thread counts for [`Self::is_idle`].
    pub fn while_acquiring<T>(&self, work: impl FnOnce() -> T) -> T {
        self.acquiring_threads.fetch_add(1, SeqCst);
        let result = work();
        self.acquiring_threads.fetch_sub(1, SeqCst);
        result
    }

    /// The state for a ring that the calling thread has just taken: its `own` if it has one, or a dead thread's, or a
    /// new one, of which only the unwinder is initialized.
    pub fn take(&self, ring_number: usize, own: Option<*mut State>) -> Option<*mut State> {
        let (entry, later_entries) = self.by_ring.get(ring_number..)?.split_first()?;
        let spare = entry.load(Relaxed);
        if own.is_some_and(|own| own != spare) && !spare.is_null() {
            let try_to_fill = |other: &AtomicPtr<State>| other.compare_exchange(null_mut(), spare, Relaxed, Relaxed);
            let _ = later_entries.iter().any(|other| try_to_fill(other).is_ok());
        }
        let state = own.or((!spare.is_null()).then_some(spare)).or_else(map_state)?;
        entry.store(state, Relaxed);
        Some(state)
    }

    /// Whether no thread is in the middle of an event. It is to be asked after the epoch has been discarded. That
    /// interrupts all running threads, and a thread marks its state before it reads the epoch, so one that has seen the
    /// old epoch is found here.
    pub fn is_idle(&self) -> bool {
        // SAFETY: a state is never unmapped.
        let is_busy = |state: *mut State| !state.is_null() && unsafe { (*state).is_busy.load(SeqCst) };
        self.acquiring_threads.load(SeqCst) == 0 && !self.by_ring.iter().any(|entry| is_busy(entry.load(Relaxed)))
    }

    /// Leaves only the states of dead threads for the rings of a new recording.
    pub fn remove_living(&self) {
        for entry in &self.by_ring {
            let state = entry.load(Relaxed);
            // SAFETY: a state is never unmapped. Its id is 0 until it is first set up, which is no thread's.
            if !state.is_null() && !sys::has_thread_ended(unsafe { (*state).tid }) {
                entry.store(null_mut(), Relaxed);
            }
        }
    }
}

fn map_state() -> Option<*mut State> {
    let state: *mut State = Mapping::anonymous(STATE_BYTES)?.as_ptr().cast();
    // SAFETY: the memory is new and zeroed, and has room for the cached stack after the state.
    unsafe { Unwinder::initialize(&raw mut (*state).unwinder, state.add(1).cast()) };
    Some(state)
}
