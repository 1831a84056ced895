//! Each thread's ring and unwinder.
//!
//! A thread gets them at its first event. There is no destructor: the recorder sees the thread die by its robust mutex
//! and frees the ring, and the next thread to take that ring inherits the memory. A signal handler may record while the
//! thread that it interrupted is half-way through a record, so a thread has a list of states, each with a ring of its
//! own, and uses the first that is not busy.

use core::ops::{Deref, DerefMut};
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, compiler_fence};

use memtrace_shm::{Kind, Pool, RINGS, Ring};

use crate::arch::frame::CallSite;
use crate::arch::tls::pthread_self;
use crate::epoch::{self, Epoch};
use crate::loader::initial_stack;
use crate::ring::Writer;
use crate::sys::{self, Mapping, THREAD_NAME_BYTES};
use crate::unwind::Unwinder;
use crate::wiped_on_fork::WipedOnFork;
use crate::{config, identity, session, text, tls};

/// How deep signal handlers may interrupt the recording of one another.
const MAX_NESTING: usize = 8;
/// A state's mapping: the state, and then its unwinder's first cached stack.
const STATE_BYTES: usize = size_of::<State>() + Unwinder::INITIAL_STACK_BYTES;
const MAX_RING_ATTEMPTS: usize = 200;
const RING_RETRY_US: i64 = 1000;

/// In a `ThreadName` record, the thread that writes it.
pub const OWN_TID: u32 = 0;

/// The state that last went with each ring. Taking the ring orders its old owner's accesses before the new one's, so
/// relaxed ordering is enough.
#[unsafe(link_section = ".bss.wiped_on_fork")]
// SAFETY: it holds only atomics, and a null pointer only makes the next owner map a new state.
pub static STATES_BY_RING: WipedOnFork<StatesByRing> = unsafe { WipedOnFork::zeroed() };

pub struct StatesByRing([AtomicPtr<State>; RINGS]);

/// What a thread records with.
pub struct Thread {
    pub ring: Writer,
    unwinder: Unwinder,
}

impl Thread {
    /// Writes a record of `fields` and the stack of `site`.
    #[inline(always)]
    pub fn write_with_stack(&mut self, kind: Kind, fields: [u64; 2], site: &CallSite) -> Option<()> {
        self.unwinder.write(&mut self.ring, kind, fields, site)
    }

    /// Writes the name of the thread `tid`, up to a NUL or as much as the kernel keeps.
    pub fn write_name(&mut self, tid: u32, name: &[u8]) -> Option<()> {
        let mut padded = [0; THREAD_NAME_BYTES];
        let length = text::copy(name.iter().take_while(|&&byte| byte != 0), &mut padded);
        let words = padded.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        self.ring.write_with(Kind::ThreadName, &[tid.into()], length, words)
    }
}

/// An entry in a thread's list. It is never unmapped.
struct State {
    /// The epoch in which the unwinder's caches were filled.
    epoch: Epoch,
    /// A [`ThreadGuard`] for it exists, further up the stack.
    is_busy: bool,
    /// The state for a signal handler that finds this one busy, or null.
    next: *mut State,
    thread: Thread,
}

/// Exclusive use of one of the calling thread's states. It keeps out signal handlers, not other threads, so it needs no
/// atomic instruction.
pub struct ThreadGuard(NonNull<State>);

impl ThreadGuard {
    /// # Safety
    /// `state` is in the calling thread's list, and not busy.
    #[inline(always)]
    unsafe fn new(state: *mut State) -> Self {
        // SAFETY: passed on to the caller.
        unsafe { (*state).is_busy = true };
        // Pairs with the fence in `drop`: a signal handler sees all use of the state between the two stores.
        compiler_fence(SeqCst);
        // SAFETY: a state in the list is not null.
        Self(unsafe { NonNull::new_unchecked(state) })
    }
}

impl Drop for ThreadGuard {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        // SAFETY: the state is this guard's.
        unsafe { (*self.0.as_ptr()).is_busy = false };
    }
}

impl Deref for ThreadGuard {
    type Target = Thread;

    #[inline(always)]
    fn deref(&self) -> &Thread {
        // SAFETY: the state is this guard's.
        unsafe { &(*self.0.as_ptr()).thread }
    }
}

impl DerefMut for ThreadGuard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Thread {
        // SAFETY: the state is this guard's.
        unsafe { &mut (*self.0.as_ptr()).thread }
    }
}

#[inline(always)]
fn first_link() -> *mut *mut State {
    tls::get().first_state.get().cast()
}

/// The usual case of [`acquire`]: the thread's first state exists, is not busy, and is up to date.
#[inline(always)]
pub fn try_acquire_first() -> Option<ThreadGuard> {
    // SAFETY: the link is null or leads to a state of this thread.
    unsafe {
        let state = *first_link();
        if state.is_null() || (*state).is_busy || (*state).epoch != epoch::current() {
            return None;
        }
        Some(ThreadGuard::new(state))
    }
}

/// Finds or makes a state that is not busy, and clears its caches. If there is none although the recording goes on, an
/// event is counted as lost.
///
/// The process must have a number of its own, so call `process::join_if_forked` first unless it has just joined.
/// Otherwise the child of a raw `clone` would label its ring as its parent's, and its events would count there.
#[cold]
pub fn acquire() -> Option<ThreadGuard> {
    let pool = session::open_pool()?;
    let epoch = epoch::current();
    let mut link = first_link();
    for _ in 0..MAX_NESTING {
        // SAFETY: `link` points into this thread's storage or into one of its states.
        unsafe {
            // A state with another process number belongs to the parent of a fork, or to an earlier recording.
            if (*link).is_null() || (**link).epoch.process_number() != epoch.process_number() {
                let Some(state) = create_state(pool, epoch) else { break };
                *link = state;
            }
            let state = *link;
            if !(*state).is_busy {
                let mut thread = ThreadGuard::new(state);
                (*state).epoch = epoch;
                thread.unwinder.clear_caches();
                return Some(thread);
            }
            link = &raw mut (*state).next;
        }
    }
    pool.control.lost_events.fetch_add(1, Relaxed);
    None
}

/// Takes a ring for the calling thread, and sets up the state that goes with it.
fn create_state(pool: &'static Pool, epoch: Epoch) -> Option<*mut State> {
    let ring_number = take_ring(pool)?;
    let ring = pool.rings.get(ring_number)?;
    let last_state = STATES_BY_RING.0.get(ring_number)?;
    let mut pointer = last_state.load(Relaxed);
    let is_new = pointer.is_null();
    if is_new {
        let Some(mapping) = Mapping::anonymous(STATE_BYTES) else {
            pool.rings_taken.remove(ring_number);
            return None;
        };
        pointer = mapping.as_ptr().cast();
        last_state.store(pointer, Relaxed);
    }
    let tid = sys::tid();

    // SAFETY: the ring's last owner is dead, so the ring and the state are this thread's. Fields are set one by one
    // because a whole `State` is too large for a small stack.
    let state = unsafe {
        let thread = &raw mut (*pointer).thread;
        if is_new {
            Unwinder::initialize(&raw mut (*thread).unwinder, pointer.add(1).cast());
        }
        (&raw mut (*thread).ring).write(Writer::new(pool, ring));
        (*thread).unwinder.reset(stack_top(tid), pool.control.checks_stacks.load(Relaxed));
        set_owner(ring, tid);
        &mut *pointer
    };
    state.epoch = epoch;
    state.is_busy = false;
    state.next = null_mut();
    pool.rings_new.insert(ring_number);

    state.thread.write_name(OWN_TID, &sys::thread_name());
    if is_new {
        state.thread.ring.write(Kind::OwnMemory, &[pointer as u64, STATE_BYTES as u64]);
    }
    Some(pointer)
}

/// When all rings are taken, most belong to dead threads and the recorder frees them within moments.
fn take_ring(pool: &Pool) -> Option<usize> {
    let found_no_ring = &tls::get().found_no_ring;
    let attempts = if found_no_ring.get() { 0 } else { MAX_RING_ATTEMPTS };
    for _ in 0..attempts {
        match pool.rings_taken.take_lowest() {
            None if pool.control.is_open() => sys::sleep_us(RING_RETRY_US),
            result => return result,
        }
    }
    found_no_ring.set(true);
    pool.rings_taken.take_lowest()
}

/// The upper end of the calling thread's stack. glibc puts a thread's descriptor there, except for the main thread.
fn stack_top(tid: u32) -> u64 {
    let config = config::get();
    let is_main = if config.is_loaded_late { tid == identity::pid() } else { pthread_self() == config.initial_thread };
    if is_main { initial_stack::top() } else { pthread_self() }
}

/// Names the calling thread as the ring's owner. Adding the ring to `rings_new` then publishes these fields.
///
/// # Safety
/// The calling thread has just taken the ring.
unsafe fn set_owner(ring: &'static Ring, tid: u32) {
    // A robust mutex stays on a list of its thread, and a detached program must keep nothing of ours.
    if config::get().is_loaded_late {
        ring.tid.store(tid, Relaxed);
    } else {
        // SAFETY: the last holder is dead, and the pool stays mapped.
        unsafe { ring.owner.hold() };
        ring.tid.store(ring.owner.holder(), Relaxed);
    }
    ring.process.store(identity::number(), Relaxed);
    ring.pid.store(identity::pid(), Relaxed);
    ring.pid_namespace.store(identity::pid_namespace(), Relaxed);
}
