//! Joins and leaves a recording in a process that was running already.
//!
//! The recorder stops one thread with ptrace and makes it load this library, whose constructor finds that it is late
//! and joins nothing. The same thread then calls [`attach`] with a memory file that holds the pool, while all others go
//! on running. A library that is loaded late comes last in every lookup, so the hooks take effect only once the
//! bindings of the loaded modules are rewritten. [`detach`] puts those back. The library and the emptied pool stay
//! mapped after that, since another thread may be inside a hook or keep a pointer to one, and a later attach uses the
//! library again.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::Pool;

use crate::hooks::late_binding;
use crate::loader::LibraryList;
use crate::sys::Mapping;
use crate::{config, events, process};

/// Success shows in `Control::attached_at`.
///
/// # Safety
/// `descriptor` is a file that has the size of a pool, and cannot shrink.
pub unsafe fn attach(descriptor: c_int) {
    // A recorder that was killed has left its hooks behind.
    detach();
    let Some(mapping) = Mapping::shared(descriptor, size_of::<Pool>()) else { return };
    if !config::get().is_loaded_late {
        return;
    }
    // SAFETY: the mapping has the size of a pool, for which any content is valid, and it is never unmapped.
    let pool = unsafe { &*mapping.as_ptr().cast::<Pool>() };
    // All hooks come before the first record, or a block could be seen and its free missed.
    let mut all_installed = false;
    with_loader_lock(&mut |libraries| all_installed = late_binding::install(libraries));
    // SAFETY: start-up resolves the next functions before it sets `is_loaded_late`, and glibc defines both.
    if unsafe { process::join(pool, core::iter::empty()) } {
        pool.control.attached_at.store(mapping.as_ptr() as u64, Relaxed);
    }
    if !all_installed {
        events::unredirected();
    }
}

pub fn detach() {
    process::leave();
    with_loader_lock(&mut late_binding::uninstall);
}

type Callback<'a> = &'a mut dyn FnMut(&LibraryList);

/// Other threads may load and unload libraries meanwhile. `dl_iterate_phdr` is the one way to hold the lock that keeps
/// them from changing the list.
fn with_loader_lock(mut callback: Callback) {
    unsafe extern "C" fn call_once(_: *mut libc::dl_phdr_info, _: usize, callback: *mut c_void) -> c_int {
        const STOP_ITERATING: c_int = 1;
        // SAFETY: the loader's lock is held, and `callback` is the argument from below.
        unsafe {
            if let Some(libraries) = LibraryList::new() {
                (*callback.cast::<Callback>())(&libraries);
            }
        }
        STOP_ITERATING
    }
    // SAFETY: `callback` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call_once), (&raw mut callback).cast()) };
}
