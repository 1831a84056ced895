//! Access to the library's one thread-local block, `memtrace_local`, in the initial-exec model.

use core::arch::asm;

/// Reserves the block: `$size` zeroed bytes for each thread, aligned to 8.
macro_rules! define_block {
    ($size:expr) => {
        core::arch::global_asm!(
            ".pushsection .tbss.memtrace_local, \"awT\", @nobits",
            ".p2align 3",
            ".globl memtrace_local",
            ".hidden memtrace_local",
            "memtrace_local: .zero {size}",
            ".popsection",
            size = const $size,
        );
    };
}
pub(crate) use define_block;

/// The address of the calling thread's block.
#[inline(always)]
pub fn block_address() -> u64 {
    let offset: u64;
    // SAFETY: this reads a GOT entry, which does not change after the library is relocated.
    unsafe {
        asm!("mov {}, qword ptr [rip + memtrace_local@GOTTPOFF]", out(reg) offset, options(pure, nomem, nostack));
    }
    thread_pointer().wrapping_add(offset)
}

/// What `pthread_self` returns, without a call: glibc's thread descriptor starts at the thread pointer.
#[inline(always)]
pub fn pthread_self() -> u64 {
    thread_pointer()
}

#[inline(always)]
fn thread_pointer() -> u64 {
    let address: u64;
    // SAFETY: the ABI keeps the thread pointer at fs:0.
    unsafe { asm!("mov {}, qword ptr fs:[0]", out(reg) address, options(pure, readonly, nostack)) };
    address
}
