//! What a process's `_exit` and `prctl` mean for its recording.

use core::ffi::c_int;

use crate::thread::OWN_TID;
use crate::{events, identity, sandbox, session, sys};

pub fn before_exit(own_frames_end: u64) {
    // A vfork child has its parent's memory and ring. A sandbox may forbid even asking for the process id.
    if session::is_recording() && sandbox::is_unchanged() && sys::pid() == identity::pid() {
        events::exiting(own_frames_end);
    }
}

pub fn prctl(operation: c_int, call: impl FnOnce() -> u64) -> c_int {
    sandbox::note_prctl(operation);
    let status = call() as c_int;
    if operation == libc::PR_SET_NAME && status == 0 && session::is_recording() {
        events::thread_name(OWN_TID, &sys::thread_name());
    }
    status
}
