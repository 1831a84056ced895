//! Each thread's ring and unwinder.
//!
//! A thread gets them at its first event. There is no destructor: the recorder sees the thread die by its robust mutex
//! and frees the ring, and the next thread to take that ring inherits the memory. A signal handler may record while the
//! thread that it interrupted is half-way through a record, so a thread has a list of states, each with a ring of its
//! own, and uses the first that is not busy.

use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, compiler_fence};

use memtrace_shm::{Kind, Pool, Ring};

use crate::arch::call_site::CallSite;
use crate::arch::tls::thread_pointer;
use crate::epoch::{self, Epoch};
use crate::loader::initial_stack;
use crate::ring::Writer;
use crate::sys::{self, THREAD_NAME_BYTES};
use crate::thread_states::{self, STATE_BYTES, State};
use crate::tls::{self, ThreadLocals};
use crate::{backpressure, config, identity, imports, ring_owner, session, text, tls_table};

/// How deep signal handlers may interrupt the recording of one another.
const MAX_NESTING: usize = 8;
const MAX_RING_ATTEMPTS: usize = 200;
const RING_RETRY_US: i64 = 1000;

/// In a `ThreadName` record, the thread that writes it.
pub const OWN_TID: u32 = 0;

static IS_BEFORE_LIBC: AtomicBool = AtomicBool::new(false);

/// Runs `work` on the one thread of a static program that has not started. Its C library will give the thread another
/// identity, so the ring that `work` writes to is given up afterwards.
pub fn before_libc(work: impl FnOnce()) {
    IS_BEFORE_LIBC.store(true, Relaxed);
    work();
    IS_BEFORE_LIBC.store(false, Relaxed);
    // SAFETY: the link is null or leads to a state of this thread, which is not using it.
    let take_first = || unsafe { first_link().replace(null_mut()).as_ref() };
    if let Some(state) = (tls_table::address() != 0).then(take_first).flatten() {
        state.ring.shared_ring().owner.abandon();
    }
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
        unsafe { (*state).is_busy.store(true, Relaxed) };
        // Pairs with the fence in `drop`: a signal handler sees all use of the state between the two stores.
        compiler_fence(SeqCst);
        // SAFETY: a state in the list is not null.
        Self(unsafe { NonNull::new_unchecked(state) })
    }

    #[inline(always)]
    fn state(&mut self) -> &mut State {
        // SAFETY: the state is this guard's.
        unsafe { self.0.as_mut() }
    }

    #[inline(always)]
    pub fn ring(&mut self) -> &mut Writer {
        &mut self.state().ring
    }

    /// Writes a record of `fields` and the stack of `site`.
    #[inline(always)]
    pub fn write_with_stack(&mut self, kind: Kind, fields: [u64; 2], site: &CallSite) -> Option<()> {
        let state = self.state();
        state.unwinder.write(&mut state.ring, kind, fields, site)
    }

    /// Writes the name of the thread `tid`, up to a NUL or as much as the kernel keeps.
    pub fn write_name(&mut self, tid: u32, name: &[u8]) -> Option<()> {
        let mut padded = [0; THREAD_NAME_BYTES];
        let length = text::copy(name.iter().take_while(|&&byte| byte != 0), &mut padded);
        let words = padded.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        self.ring().write_with(Kind::ThreadName, &[tid.into()], length, words)
    }
}

impl Drop for ThreadGuard {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        // SAFETY: the state is this guard's.
        unsafe { (*self.0.as_ptr()).is_busy.store(false, Relaxed) };
    }
}

#[inline(always)]
fn first_link() -> *mut *mut State {
    tls::get().first_state.get().cast()
}

/// The usual case of [`acquire`]: the thread's first state exists, is not busy, and is up to date.
#[inline(always)]
pub fn try_acquire_first(locals: &ThreadLocals) -> Option<ThreadGuard> {
    // SAFETY: the link is null or leads to a state of this thread.
    unsafe {
        let state = locals.first_state.get().read().cast::<State>();
        if state.is_null() || (*state).is_busy.load(Relaxed) {
            return None;
        }
        // `StateTable::is_idle` relies on this order.
        let thread = ThreadGuard::new(state);
        if (*state).epoch == epoch::current() { Some(thread) } else { None }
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
                backpressure::wait_for_room(pool, || pool.admits_new_ring().then_some(()))?;
                let Some(state) = create_state(pool, epoch, *link) else { break };
                *link = state;
            }
            let state = *link;
            if !(*state).is_busy.load(Relaxed) {
                let thread = ThreadGuard::new(state);
                (*state).epoch = epoch;
                (*state).ring.resume();
                (*state).unwinder.clear_caches();
                if let unloads @ 1.. = epoch::unloads() {
                    (*state).ring.write(Kind::Unloads, &[unloads]);
                }
                return Some(thread);
            }
            link = &raw mut (*state).next;
        }
    }
    pool.control.lost_events.fetch_add(1, Relaxed);
    None
}

/// Takes a ring for the calling thread, and sets up the state that goes with it. `stale` is null, or the state that it
/// replaces in the thread's list.
fn create_state(pool: &'static Pool, epoch: Epoch, stale: *mut State) -> Option<*mut State> {
    let ring_number = take_ring(pool)?;
    let ring = pool.rings.get(ring_number)?;
    let own = claim_stale_state(stale, epoch);
    let is_reused = own.is_some();
    let Some(pointer) = thread_states::TABLE.take(ring_number, is_reused.then_some(stale)) else {
        pool.rings_taken.remove(ring_number);
        return None;
    };
    let tid = owner_tid();

    // SAFETY: the state is new, this thread's or a dead one's, and so is the ring. Fields are set one by one because a
    // whole `State` is too large for a small stack.
    let mut thread = unsafe {
        let thread = own.unwrap_or_else(|| ThreadGuard::new(pointer));
        (&raw mut (*pointer).ring).write(Writer::new(pool, ring));
        (*pointer).unwinder.reset(stack_top(tid), pool.control.checks_stacks.load(Relaxed));
        set_owner(ring, tid);
        thread
    };
    let state = thread.state();
    let is_known_to_recorder = state.epoch.process_number() == epoch.process_number();
    state.epoch = epoch;
    state.tid = tid;
    if !is_reused {
        state.next = null_mut();
    }
    pool.rings_new.insert(ring_number);

    thread.write_name(OWN_TID, &sys::thread_name());
    if !is_known_to_recorder {
        let state = thread.state();
        state.ring.write(Kind::OwnMemory, &[pointer as u64, STATE_BYTES as u64]);
        state.unwinder.announce_memory(&mut state.ring);
    }
    Some(pointer)
}

/// The thread's state from an earlier attach, if it has one that it is not using.
fn claim_stale_state(stale: *mut State, epoch: Epoch) -> Option<ThreadGuard> {
    // SAFETY: a state in the thread's list is never unmapped.
    let mut thread = unsafe {
        let is_free = config::get().is_loaded_late && !stale.is_null() && !(*stale).is_busy.load(Relaxed);
        is_free.then(|| ThreadGuard::new(stale))?
    };
    // A signal handler may just have given it a ring. With two, it would later pass to two threads at once.
    (thread.state().epoch.process_number() != epoch.process_number()).then_some(thread)
}

/// The id of the thread that the state belongs to. In a vfork child, that is the suspended thread of the parent, whose
/// id glibc keeps.
fn owner_tid() -> u32 {
    let is_vfork_child = config::get().is_loaded_late && sys::pid() != identity::pid();
    // SAFETY: it is the calling thread.
    is_vfork_child.then(|| unsafe { imports::tid_of(imports::pthread_self()) }).flatten().unwrap_or_else(sys::tid)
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

/// The upper end of the calling thread's stack. The C library puts its descriptor there, except for the main thread.
fn stack_top(tid: u32) -> u64 {
    let config = config::get();
    let knows_main = !config.is_loaded_late && !config.is_injected;
    let is_main = if knows_main { thread_pointer() == config.initial_thread } else { tid == identity::pid() };
    if is_main { initial_stack::top() } else { thread_pointer() }
}

/// Names the calling thread as the ring's owner. Adding the ring to `rings_new` then publishes these fields.
///
/// # Safety
/// The calling thread has just taken the ring.
unsafe fn set_owner(ring: &'static Ring, tid: u32) {
    // A robust mutex stays on a list of its thread, and a detached program must keep nothing of ours.
    if config::get().is_loaded_late || IS_BEFORE_LIBC.load(Relaxed) {
        ring.owner.clear();
        ring.tid.store(tid, Relaxed);
    } else {
        // SAFETY: the last holder is dead, and the pool stays mapped.
        ring.tid.store(unsafe { ring_owner::hold(ring, tid) }, Relaxed);
    }
    ring.process.store(identity::number(), Relaxed);
    ring.pid.store(identity::pid(), Relaxed);
    ring.pid_namespace.store(identity::pid_namespace(), Relaxed);
}
