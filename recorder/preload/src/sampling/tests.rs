//! Tests the sampling rate, and that the assembly fast paths decide as the functions do.

use std::mem::{offset_of, transmute};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{BUCKET_BITS, FAST_PATH_ENABLED, HASH_MULTIPLIER, TRACKED_ADDRESSES};
use super::{configure, disable_fast_path, reseed, should_record_alloc, should_record_free};
use crate::arch::stubs::stub;
use crate::tls::ThreadLocals;
use crate::wiped_on_fork::Wipe;

const MEAN: u64 = 4096;

/// The settings are the process's, so the tests take turns.
fn start(mean: u64) -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    TRACKED_ADDRESSES.discard();
    // SAFETY: the tests are built without the stubs.
    unsafe { configure(mean, true) };
    reseed(1);
    turn
}

fn address(index: u64) -> u64 {
    0x5555_0000_0000 + index * 16
}

/// What became of a call of [`malloc_stub`] or [`free_stub`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
enum Outcome {
    PassedOn,
    NotRecorded,
    Recorded,
}

type Function = extern "C" fn(u64, u64) -> Outcome;

static NEXT: Function = passed_on;

extern "C" fn passed_on(_: u64, _: u64) -> Outcome {
    Outcome::PassedOn
}

extern "C" fn on_malloc(size: u64, address: u64) -> Outcome {
    if should_record_alloc(address, size) { Outcome::Recorded } else { Outcome::NotRecorded }
}

extern "C" fn on_free(address: u64) -> Outcome {
    if should_record_free(address) { Outcome::Recorded } else { Outcome::NotRecorded }
}

stub!(malloc_stub => on_malloc, fast_path malloc {
    enabled: FAST_PATH_ENABLED,
    countdown_offset: offset_of!(ThreadLocals, sample_countdown),
    next: NEXT,
});
stub!(free_stub => on_free, fast_path free {
    enabled: FAST_PATH_ENABLED,
    hash_multiplier: HASH_MULTIPLIER,
    bucket_bits: BUCKET_BITS,
    bucket_counts: TRACKED_ADDRESSES,
    next: NEXT,
});

fn call(stub: unsafe extern "C" fn(), first: u64, second: u64) -> Outcome {
    // SAFETY: both stubs lead to functions that take at most two integers and return an `Outcome`.
    unsafe { transmute::<unsafe extern "C" fn(), Function>(stub)(first, second) }
}

fn indices_of(outcomes: &[Outcome], wanted: Outcome) -> Vec<usize> {
    (0..outcomes.len()).filter(|&index| outcomes[index] == wanted).collect()
}

#[test]
fn without_sampling_everything_is_recorded() {
    let _turn = start(0);
    assert_eq!(call(malloc_stub, 1, address(0)), Outcome::Recorded);
    assert_eq!(call(free_stub, address(1), 0), Outcome::Recorded);
}

#[test]
fn a_block_is_sampled_with_the_probability_that_its_size_gives() {
    const BLOCKS: u64 = 50_000;
    for size in [0, 100, MEAN, 4 * MEAN] {
        let _turn = start(MEAN);
        let sampled = (0..BLOCKS).filter(|&index| should_record_alloc(address(index), size)).count();
        let probability = 1.0 - (-((size + 1) as f64) / MEAN as f64).exp();
        let expected = BLOCKS as f64 * probability;
        let deviation = (expected * (1.0 - probability)).sqrt();
        assert!((sampled as f64 - expected).abs() < 3.0 * deviation, "size {size}: {sampled}, not about {expected}");
    }
}

#[test]
fn the_fast_paths_record_the_same_blocks_as_the_hooks() {
    const BLOCKS: u64 = 20_000;
    let size = |index: u64| if index == 5000 { u64::MAX } else { index % 7 * 20 };
    let run = |has_fast_path: bool| {
        let _turn = start(MEAN);
        if !has_fast_path {
            disable_fast_path();
        }
        let mallocs: Vec<_> = (0..BLOCKS).map(|index| call(malloc_stub, size(index), address(index))).collect();
        let frees: Vec<_> = (0..BLOCKS).map(|index| call(free_stub, address(index), 0)).collect();
        (mallocs, frees)
    };
    let (slow_mallocs, slow_frees) = run(false);
    let (fast_mallocs, fast_frees) = run(true);

    let sampled = indices_of(&slow_mallocs, Outcome::Recorded);
    assert!((250..350).contains(&sampled.len()) && sampled.contains(&5000), "{}", sampled.len());
    for outcomes in [&slow_frees, &fast_mallocs, &fast_frees] {
        assert_eq!(indices_of(outcomes, Outcome::Recorded), sampled);
    }
    assert_eq!(indices_of(&slow_mallocs, Outcome::PassedOn), []);
    // Only the first call, which draws the first countdown, enters the hook in vain.
    assert_eq!(indices_of(&fast_mallocs, Outcome::NotRecorded), [0]);
    assert!(indices_of(&fast_frees, Outcome::PassedOn).len() > 19_000);
}
