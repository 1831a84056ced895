//! What `std` would otherwise supply to a shared library: the link to libc, and a panic handler.

use crate::sys;

#[link(name = "c")]
unsafe extern "C" {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::write_to_stderr(b"memtrace: internal error in the preload library\n");
    // SAFETY: abort has no preconditions.
    unsafe { libc::abort() }
}
