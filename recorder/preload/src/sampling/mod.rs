//! Decides which blocks are recorded under `--heap-sample`.
//!
//! Samples fall on the allocated bytes as a Poisson process. Each thread counts down the bytes to its next sample, and
//! the block that reaches zero is recorded. A block counts as one byte more than its size, so that an empty one has a
//! chance too. Recorded addresses go into a set, and only their frees are recorded.
//!
//! Nearly all calls are not sampled, so the stubs of `malloc` and `free` settle those in a few instructions and jump
//! straight to the allocator, without a stack frame. The one subtracts from the countdown, and the other tests one byte
//! of the set. Whenever the answer might be yes, they change nothing and enter the hook, which asks
//! [`should_record_alloc`] or [`should_record_free`]. The stubs and these functions must therefore agree.
//!
//! No atomic here publishes other memory, so all accesses are relaxed.

mod address_set;
mod random;
#[cfg(test)]
mod tests;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::tls::{self, ThreadLocals};
use crate::wiped_on_fork::WipedOnFork;
use address_set::AddressSet;
use random::SplitMix64;

pub use address_set::{BUCKET_BITS, HASH_MULTIPLIER};

/// Whether the stubs of `malloc` and `free` may pass on an unsampled call without entering a hook.
pub static FAST_PATH_ENABLED: AtomicBool = AtomicBool::new(false);

/// The addresses whose frees are recorded.
#[unsafe(link_section = ".bss.wiped_on_fork")]
// SAFETY: it holds only atomics, and zeros are the empty set.
pub static TRACKED_ADDRESSES: WipedOnFork<AddressSet> = unsafe { WipedOnFork::zeroed() };

static MEAN_INTERVAL_BYTES: AtomicU64 = AtomicU64::new(0);
/// The mean of the last sampled recording, or `u64::MAX` once there have been different ones.
static EARLIER_MEAN: AtomicU64 = AtomicU64::new(0);
static GENERATOR: SplitMix64 = SplitMix64::new();

/// A mean of 0 records every block.
///
/// # Safety
/// If `allows_fast_path` is set, `next::MALLOC` and `next::FREE` are resolved, since the stubs jump to them unchecked.
pub unsafe fn configure(mean_interval_bytes: u64, allows_fast_path: bool) {
    MEAN_INTERVAL_BYTES.store(mean_interval_bytes, Relaxed);
    FAST_PATH_ENABLED.store(mean_interval_bytes != 0 && allows_fast_path, Relaxed);
}

/// The fast path does not ask with which mean a thread's countdown was drawn, so it suits only a process that has had one.
pub fn is_only_mean_so_far(mean_interval_bytes: u64) -> bool {
    let is_only = [0, mean_interval_bytes].contains(&EARLIER_MEAN.load(Relaxed));
    if mean_interval_bytes != 0 {
        EARLIER_MEAN.store(if is_only { mean_interval_bytes } else { u64::MAX }, Relaxed);
    }
    is_only
}

/// Makes every call enter its hook from now on.
pub fn disable_fast_path() {
    // A store on every call would take the cache line from all other threads.
    if FAST_PATH_ENABLED.load(Relaxed) {
        FAST_PATH_ENABLED.store(false, Relaxed);
    }
}

/// Each process needs a seed of its own, or forked workers would all sample the same blocks.
pub fn reseed(seed: u64) {
    GENERATOR.seed(seed);
    tls::get().sample_countdown.set(0);
}

#[inline(always)]
pub fn is_enabled() -> bool {
    MEAN_INTERVAL_BYTES.load(Relaxed) != 0
}

/// Whether to record a new block. If so, its free will be recorded too.
#[inline(always)]
pub fn should_record_alloc(address: u64, size: u64) -> bool {
    !is_enabled() || count_down(address, size)
}

/// Whether to record the end of a block, which is then forgotten.
#[inline(always)]
pub fn should_record_free(address: u64) -> bool {
    !is_enabled() || untrack(address)
}

/// Counts a block that is about to be allocated, if it will not be sampled, and returns whether it did.
#[inline(always)]
pub fn pass_over_alloc(size: u64) -> bool {
    let ThreadLocals { sample_countdown: countdown, countdown_mean, .. } = tls::get();
    let is_unsampled =
        countdown_mean.get() == MEAN_INTERVAL_BYTES.load(Relaxed) && countdown.get().saturating_sub(size) > 1;
    if is_unsampled {
        countdown.set(countdown.get() - size - 1);
    }
    is_unsampled
}

/// Whether it is sure that the block was not sampled.
#[inline(always)]
pub fn can_pass_over_free(address: u64) -> bool {
    is_enabled() && TRACKED_ADDRESSES.is_bucket_empty(address)
}

/// Makes sure that the next free of `address` enters its hook and is recorded.
pub fn track(address: u64) {
    if is_enabled() {
        TRACKED_ADDRESSES.insert(address);
    }
}

#[inline(never)]
fn untrack(address: u64) -> bool {
    TRACKED_ADDRESSES.remove(address)
}

/// Returns whether the block is sampled.
#[inline(never)]
fn count_down(address: u64, size: u64) -> bool {
    let ThreadLocals { sample_countdown: countdown, countdown_mean, .. } = tls::get();
    let mean = MEAN_INTERVAL_BYTES.load(Relaxed);
    let before =
        if countdown_mean.replace(mean) != mean || countdown.get() == 0 { draw_countdown() } else { countdown.get() };
    let after = before.saturating_sub(size.saturating_add(1));
    if after > 0 {
        countdown.set(after);
        return false;
    }
    countdown.set(draw_countdown());
    TRACKED_ADDRESSES.insert(address);
    true
}

fn draw_countdown() -> u64 {
    random::exponential(GENERATOR.next(), MEAN_INTERVAL_BYTES.load(Relaxed)).saturating_add(1)
}
