//! Holds an exiting process until the recorder has looked at the pointers between its blocks.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};

use memtrace_shm::{ExitSnapshots, Ring};

use crate::{backpressure, clock, identity, sandbox, session, sys};

/// The process that has been here already. A destructor may go on to call `_exit`.
static FINISHED_PID: AtomicU32 = AtomicU32::new(0);

/// `ring` is the calling thread's. Its stack has only this library's frames below `own_frames_end`.
pub fn wait(ring: &Ring, own_frames_end: u64) {
    let Some(pool) = session::open_pool() else { return };
    let exits = &pool.exit_snapshots;
    // A vfork child has its parent's memory and ring.
    let pid = identity::pid();
    if !exits.is_enabled.load(Relaxed) || !sandbox::is_unchanged() || sys::pid() != pid {
        return;
    }
    let age_ns = clock::monotonic_ns().wrapping_sub(identity::start_ns());
    if FINISHED_PID.swap(pid, Relaxed) == pid || !exits.admits(pid, age_ns) {
        return;
    }
    ring.own_frames_end.store(own_frames_end, Relaxed);
    ring.exit_state.store(ExitSnapshots::WAITING, Relaxed);
    // Pairs with the recorder's acquire, after which it sees the state.
    exits.has_new_waiter.store(true, Release);
    // Destructors have run, so the other threads should be stopped soon.
    backpressure::wake_recorder();
    backpressure::wait_for(pool, || (ring.exit_state.load(Relaxed) == ExitSnapshots::NOT_WAITING).then_some(()));
}
