//! The processor's cache.

use std::arch::asm;

/// Starts to load an item that will soon be read once, so that it displaces little else.
#[inline(always)]
pub fn prefetch<T>(item: *const T) {
    // SAFETY: a prefetch changes nothing.
    unsafe { asm!("prfm pldl1strm, [{}]", in(reg) item, options(nostack, readonly, preserves_flags)) }
}

/// Starts to load an item that will be read again and again.
#[inline(always)]
pub fn prefetch_to_keep<T>(item: *const T) {
    // SAFETY: as above.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) item, options(nostack, readonly, preserves_flags)) }
}
