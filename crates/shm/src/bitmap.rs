//! Keeps track of which rings and pages are in use.

use crate::atomic::{AtomicU64, Ordering};

/// A lock-free set of small numbers. Unlike a free list, it stays sound when a user is killed half-way.
#[repr(C, align(64))]
pub struct Bitmap<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Default for Bitmap<WORDS> {
    fn default() -> Self {
        Self(core::array::from_fn(|_| AtomicU64::default()))
    }
}

impl<const WORDS: usize> Bitmap<WORDS> {
    /// Adds the lowest absent number and returns it. Taking the lowest keeps the rings and pages in use few and cached.
    pub fn take_lowest(&self) -> Option<usize> {
        self.take_lowest_below(WORDS * 64)
    }

    /// Does the same if that number is less than `limit`.
    pub fn take_lowest_below(&self, limit: usize) -> Option<usize> {
        for (index, word) in self.0.iter().enumerate() {
            let mut bits = word.load(Ordering::Relaxed);
            while bits != u64::MAX {
                let bit = bits.trailing_ones();
                let number = index * 64 + bit as usize;
                if number >= limit {
                    return None;
                }
                // Pairs with the release in `remove`: the last user is done with what the number stands for.
                match word.compare_exchange_weak(bits, bits | 1 << bit, Ordering::Acquire, Ordering::Relaxed) {
                    Ok(_) => return Some(number),
                    Err(current) => bits = current,
                }
            }
        }
        None
    }

    /// A number that is out of range is ignored.
    pub fn insert(&self, number: usize) {
        if let Some(word) = self.0.get(number / 64) {
            // Pairs with the acquire in `drain`, which then sees what was written before this call.
            word.fetch_or(1 << (number % 64), Ordering::Release);
        }
    }

    /// A number that is out of range is ignored.
    pub fn remove(&self, number: usize) {
        if let Some(word) = self.0.get(number / 64) {
            // Pairs with the acquire in `take_lowest`.
            word.fetch_and(!(1 << (number % 64)), Ordering::Release);
        }
    }

    /// How many numbers it holds.
    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.load(Ordering::Relaxed).count_ones() as usize).sum()
    }

    /// The highest number that it holds.
    pub fn highest(&self) -> Option<usize> {
        let highest_in = |word: &AtomicU64| word.load(Ordering::Relaxed).checked_ilog2();
        self.0.iter().enumerate().rev().find_map(|(index, word)| Some(index * 64 + highest_in(word)? as usize))
    }

    /// Removes every number, and calls `visit` with each.
    pub fn drain(&self, mut visit: impl FnMut(usize)) {
        for (index, word) in self.0.iter().enumerate() {
            if word.load(Ordering::Relaxed) == 0 {
                continue;
            }
            // Pairs with the release in `insert`.
            let mut bits = word.swap(0, Ordering::Acquire);
            while bits != 0 {
                visit(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
