//! The calls that name a thread. Reading names from `/proc` instead would miss short-lived threads.

use core::ffi::{CStr, c_char, c_int};

use crate::hooks::next::{PRCTL, PTHREAD_SETNAME_NP};
use crate::hooks::process_calls;
use crate::thread::OWN_TID;
use crate::{events, imports, init};

#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(operation: u64, second: u64, third: u64, fourth: u64, fifth: u64) -> c_int {
    let next = init::ensure_initialized(&PRCTL);
    // SAFETY: this is the program's own call.
    process_calls::prctl(operation as c_int, || unsafe { next.call([operation, second, third, fourth, fifth]) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_setname_np(target: libc::pthread_t, name: *const c_char) -> c_int {
    // SAFETY: this is the program's own call, so `target` is a thread and `name` a C string.
    unsafe {
        let tid = tid_of(target);
        let status = init::ensure_initialized(&PTHREAD_SETNAME_NP).call([target, name as u64]) as c_int;
        if status == 0
            && let Some(tid) = tid
        {
            events::thread_name(tid, CStr::from_ptr(name).to_bytes());
        }
        status
    }
}

/// The id that a name record has for `target`, or `None` if that thread has ended.
///
/// # Safety
/// `target` is a thread that has not been joined.
unsafe fn tid_of(target: libc::pthread_t) -> Option<u32> {
    if target == imports::pthread_self() {
        return Some(OWN_TID);
    }
    // SAFETY: passed on to the caller.
    unsafe { imports::tid_of(target) }
}
