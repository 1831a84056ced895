//! Arranges that the kernel marks a ring when its thread dies.

use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::{Ring, RobustList};

use crate::{identity, imports, sandbox, sys};

/// Makes the calling thread, whose id is `tid`, the holder of the ring's mutex. Returns the id that the ring is to have.
///
/// # Safety
/// The calling thread has just taken the ring, and the pool stays mapped.
pub unsafe fn hold(ring: &'static Ring, tid: u32) -> u32 {
    if let Some(functions) = imports::glibc_mutex_functions() {
        ring.needs_liveness_polling.store(false, Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { ring.owner.hold(&functions) };
        return ring.owner.holder();
    }
    ring.owner.clear();
    // A vfork child's end is not that of the thread whose ring it uses.
    let list = (sandbox::is_unchanged() && sys::pid() == identity::pid()).then(sys::robust_list).flatten();
    // SAFETY: a list that the kernel has is the calling thread's, and the ring's is nobody's.
    let is_certain = unsafe {
        match list.map(|list| (list as *const RobustList).as_ref()) {
            Some(Some(list)) => ring.owner.hold_on(list, tid),
            // The C library may later put a list of its own in the place of this one.
            Some(None) => {
                ring.robust_list.clear();
                ring.owner.hold_on(&ring.robust_list, tid);
                sys::set_robust_list(&ring.robust_list);
                false
            }
            None => false,
        }
    };
    ring.needs_liveness_polling.store(!is_certain, Relaxed);
    tid
}
