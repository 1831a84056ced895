//! What `std` would otherwise supply to a shared library: a panic handler.

use crate::sys;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::write_to_stderr(b"memtrace: internal error in the preload library\n");
    // SAFETY: this `abort` is the library's own, from `arch/`, and has no preconditions.
    unsafe { libc::abort() }
}
