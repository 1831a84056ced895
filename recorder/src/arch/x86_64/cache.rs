//! The processor's cache.

use std::arch::x86_64::{_MM_HINT_NTA, _MM_HINT_T0, _mm_prefetch};

/// Starts to load an item that will soon be read once, so that it displaces little else.
#[inline(always)]
pub fn prefetch<T>(item: *const T) {
    // SAFETY: a prefetch changes nothing, and every x86-64 has the instruction.
    unsafe { _mm_prefetch::<_MM_HINT_NTA>(item.cast()) }
}

/// Starts to load an item that will be read again and again.
#[inline(always)]
pub fn prefetch_to_keep<T>(item: *const T) {
    // SAFETY: as above.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(item.cast()) }
}
