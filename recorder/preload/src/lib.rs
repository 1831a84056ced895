//! The library that `memtrace-record` preloads into the traced program.
//!
//! It takes no lock, starts no thread, keeps no descriptor, has no cancellation point, and touches neither the
//! program's heap nor `errno`. `docs/architecture.md` explains how the parts meet those rules.

#![no_std]
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod attach;
mod hooks;
mod loader;
mod modules;
mod process;
mod ring;
mod sampling;
mod startup;
mod sys;
mod thread;
mod unwind;

#[cfg(all(feature = "standalone", panic = "abort"))]
mod runtime {
    #[link(name = "c")]
    unsafe extern "C" {}

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        crate::sys::complain(b"memtrace: internal error in the preload library\n");
        // SAFETY: abort has no preconditions.
        unsafe { libc::abort() }
    }

    // The precompiled core library names a personality routine. Ours lets every exception pass (_URC_CONTINUE_UNWIND).
    core::arch::global_asm!(
        ".globl rust_eh_personality",
        ".hidden rust_eh_personality",
        "rust_eh_personality:",
        "mov eax, 8",
        "ret"
    );
}
