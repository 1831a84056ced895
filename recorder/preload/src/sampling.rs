//! Picks blocks by a Poisson process over allocated bytes, and remembers them so that only their frees are recorded.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use crate::process::IMAGE;
use crate::thread;

pub const BUCKET_BITS: u32 = 15;
const SLOTS: usize = 8;
/// In a count: a block found no slot, so every free in this bucket is recorded from now on.
const OVERFLOWED: u8 = 0x80;
pub static GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Whether `malloc` and `free` may pass on an unsampled call without entering a hook.
pub static QUICK: AtomicBool = AtomicBool::new(false);
static MEAN: AtomicU64 = AtomicU64::new(0);
static RANDOM: AtomicU64 = AtomicU64::new(0);

/// A set of addresses. Most frees need only the one byte that says that their bucket is empty.
#[repr(C)]
pub struct Watched {
    counts: [AtomicU8; 1 << BUCKET_BITS],
    slots: [[AtomicU64; SLOTS]; 1 << BUCKET_BITS],
}

fn bucket_of(address: u64) -> (&'static AtomicU8, &'static [AtomicU64; SLOTS]) {
    let index = (address.wrapping_mul(GOLDEN) >> (64 - BUCKET_BITS)) as usize;
    (&IMAGE.watched.counts[index], &IMAGE.watched.slots[index])
}

/// `mean` 0 records every block.
pub fn configure(mean: u64, is_quick: bool) {
    MEAN.store(mean, Relaxed);
    QUICK.store(mean != 0 && is_quick, Relaxed);
}

/// Forked workers must not all pick the same blocks.
pub fn reseed(seed: u64) {
    RANDOM.store(mix(seed), Relaxed);
    thread::local().budget.set(0);
}

#[inline(always)]
pub fn is_on() -> bool {
    MEAN.load(Relaxed) != 0
}

/// Whether to record a new block.
#[inline(always)]
pub fn picks(address: u64, size: u64) -> bool {
    !is_on() || charge(address, size)
}

/// The budget is one more than the bytes left before the next sample; 0 before the first draw.
#[inline(never)]
fn charge(address: u64, size: u64) -> bool {
    let budget = &thread::local().budget;
    let left = if budget.get() == 0 { draw() } else { budget.get() }.saturating_sub(size.saturating_add(1));
    budget.set(if left == 0 { draw() } else { left });
    if left == 0 {
        watch(address);
    }
    left == 0
}

pub fn watch(address: u64) {
    let (count, slots) = bucket_of(address);
    match slots.iter().any(|slot| slot.compare_exchange(0, address, Relaxed, Relaxed).is_ok()) {
        true => count.fetch_add(1, Relaxed),
        false => count.fetch_or(OVERFLOWED, Relaxed),
    };
}

/// Whether to record the end of a block, which is then forgotten.
#[inline(always)]
pub fn releases(address: u64) -> bool {
    !is_on() || unwatch(address)
}

#[inline(never)]
fn unwatch(address: u64) -> bool {
    let (count, slots) = bucket_of(address);
    let state = count.load(Relaxed);
    let Some(slot) = slots.iter().filter(|_| state != 0).find(|slot| slot.load(Relaxed) == address) else {
        return state & OVERFLOWED != 0;
    };
    count.fetch_sub(1, Relaxed);
    slot.store(0, Relaxed);
    true
}

/// SplitMix64's output function.
fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

fn draw() -> u64 {
    exponential(mix(RANDOM.fetch_add(GOLDEN, Relaxed)), MEAN.load(Relaxed)).saturating_add(1)
}

/// `-mean * ln(random / 2^64)`, in integers: floating point would set the program's exception flags.
fn exponential(random: u64, mean: u64) -> u64 {
    const LN_2: u128 = 0xb172_17f8;
    let zeros = (random | 1).leading_zeros();
    let (mut mantissa, mut fraction) = ((random | 1) << zeros, 0);
    // Squaring a number between 1 and 2 yields the next bit of its logarithm.
    for _ in 0..32 {
        let square = u128::from(mantissa).pow(2);
        let bit = (square >> 127) as u32;
        (mantissa, fraction) = ((square >> (63 + bit)) as u64, fraction << 1 | u128::from(bit));
    }
    let in_means = (((u128::from(zeros + 1) << 32) - fraction) * LN_2) >> 32;
    ((in_means * u128::from(mean)) >> 32) as u64
}
