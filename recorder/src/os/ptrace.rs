//! The `ptrace` system call.

use std::ffi::{c_uint, c_void};
use std::io;

/// Makes one request about a thread.
///
/// # Safety
/// Where `request` takes `address` or `data` as a pointer into the recorder, it points to a live buffer of the size
/// that the request needs. If the request writes, the buffer is writable and valid for any bytes.
pub unsafe fn request(tid: u32, request: c_uint, address: usize, data: *mut c_void) -> io::Result<()> {
    // SAFETY: the caller vouches for the pointers.
    let result = unsafe { libc::ptrace(request, tid as libc::pid_t, address, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Passes a number where [`request`] takes a pointer.
pub fn number(value: usize) -> *mut c_void {
    std::ptr::without_provenance_mut(value)
}
