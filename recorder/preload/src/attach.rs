//! The entry points that the recorder calls in a process that was running already, after it has loaded this library.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::Pool;

use crate::loader::Library;
use crate::{hooks, process, startup, sys};

/// Other threads run meanwhile. The loader's lock keeps them from changing the list of libraries.
fn with_libraries_locked(mut work: &mut dyn FnMut(Library)) {
    unsafe extern "C" fn once(_: *mut libc::dl_phdr_info, _: usize, work: *mut c_void) -> c_int {
        // SAFETY: it is the argument from below.
        startup::own_library().into_iter().for_each(unsafe { &mut *work.cast::<&mut dyn FnMut(Library)>() });
        1
    }
    // SAFETY: `work` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(once), (&raw mut work).cast()) };
}

/// `descriptor` holds the pool. Success shows in `Control::attached_at`.
#[unsafe(no_mangle)]
extern "C" fn memtrace_attach(descriptor: c_int) {
    // A recorder that was killed has left its hooks behind.
    memtrace_detach();
    let Some(address) = sys::map_shared(descriptor, size_of::<Pool>()).filter(|_| startup::get().is_late) else {
        return;
    };
    // SAFETY: the mapping has the size of a pool, for which any content is valid, and it is never unmapped.
    let pool = unsafe { &*(address as *const Pool) };
    // All hooks come before the first record, or a block could be seen and its free missed.
    let mut is_whole = false;
    with_libraries_locked(&mut |own| is_whole = hooks::install(own));
    if process::join(pool, core::iter::empty()) {
        pool.control.attached_at.store(address, Relaxed);
    }
    if !is_whole {
        hooks::report_unredirected();
    }
}

/// The library and the emptied pool stay mapped: another thread may be inside a hook, or keep a pointer to one.
#[unsafe(no_mangle)]
extern "C" fn memtrace_detach() {
    process::leave();
    with_libraries_locked(&mut hooks::remove);
}
