//! What depends on the CPU that runs the analysis.

/// Starts to load an item that will soon be needed into the cache. The index may be out of range.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: a prefetch never faults, whatever its address, and every x86-64 CPU has the instruction.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(index).cast()) }
}

/// The same for an item that is about to be written, which takes it from any other core's cache.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
pub fn prefetch_for_write<T>(items: &[T], index: usize) {
    let address = items.as_ptr().wrapping_add(index);
    // SAFETY: a prefetch never faults, whatever its address, and a CPU that lacks this one passes over it.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

#[cfg(not(target_arch = "x86_64"))]
pub use prefetch as prefetch_for_write;

/// Does nothing, since stable Rust has no prefetch instruction for other CPUs.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub fn prefetch<T>(_items: &[T], _index: usize) {}
