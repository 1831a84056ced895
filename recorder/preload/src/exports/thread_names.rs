//! Thread names. Reading them from `/proc` would miss short-lived threads.

use core::ffi::{CStr, c_char, c_int};

use super::next_definitions;
use crate::{sys, thread};

next_definitions! { PRCTL = "prctl", SET_NAME = "pthread_setname_np" }

#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(operation: u64, a: u64, b: u64, c: u64, d: u64) -> c_int {
    // SAFETY: the program's own call.
    let status = unsafe { PRCTL.call([operation, a, b, c, d, 0]) } as c_int;
    if operation as c_int == libc::PR_SET_NAME && status == 0 {
        thread::record(|thread| thread::write_name(&mut thread.ring, 0, &sys::thread_name()));
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_setname_np(target: libc::pthread_t, name: *const c_char) -> c_int {
    let mut clock = 0;
    // SAFETY: the program's own call, so `target` is a thread and `name` a C string.
    unsafe {
        let is_alive = libc::pthread_getcpuclockid(target, &mut clock) == 0;
        let status = SET_NAME.call([target, name as u64, 0, 0, 0, 0]) as c_int;
        if status == 0 && is_alive {
            // A thread's CPU clock is its inverted id above three flag bits; nothing else tells another thread's id.
            let tid = if target == thread::descriptor() { 0 } else { !(clock >> 3) as u32 };
            thread::record(|thread| thread::write_name(&mut thread.ring, tid, CStr::from_ptr(name).to_bytes()));
        }
        status
    }
}
