//! Random distances between samples, in integers: floating point would set the program's exception flags.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The SplitMix64 generator. Its state is one counter, so all threads can share it without a lock.
pub struct SplitMix64(AtomicU64);

impl SplitMix64 {
    const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn seed(&self, seed: u64) {
        self.0.store(mix(seed), Relaxed);
    }

    pub fn next(&self) -> u64 {
        mix(self.0.fetch_add(Self::INCREMENT, Relaxed))
    }
}

fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// Turns a uniform random number into one that is exponentially distributed: `-mean * ln(uniform / 2^64)`.
pub fn exponential(uniform: u64, mean: u64) -> u64 {
    const FRACTION_BITS: u32 = 32;
    const LN_2: u128 = 0xb172_17f8;

    // The leading zeros give the whole part of the binary logarithm. What remains is a mantissa between 1 and 2.
    let leading_zeros = (uniform | 1).leading_zeros();
    let mut mantissa = (uniform | 1) << leading_zeros;
    let mut fraction = 0;
    for _ in 0..FRACTION_BITS {
        // Squaring doubles the logarithm, so its next bit is 1 if the square reaches 2.
        let square = u128::from(mantissa).pow(2);
        let bit = (square >> 127) as u32;
        mantissa = (square >> (63 + bit)) as u64;
        fraction = fraction << 1 | u128::from(bit);
    }
    let negative_log2 = (u128::from(leading_zeros + 1) << FRACTION_BITS) - fraction;
    let negative_ln = (negative_log2 * LN_2) >> FRACTION_BITS;
    ((negative_ln * u128::from(mean)) >> FRACTION_BITS) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logarithm_agrees_with_floating_point() {
        const MEAN: u64 = 512 << 10;
        let generator = SplitMix64::new();
        let spread = (0..6400).map(|index| (generator.next() >> (index % 64)) | 1);
        for uniform in spread.chain([1, 1 << 63, u64::MAX]) {
            let expected = -(uniform as f64 / 2f64.powi(64)).ln() * MEAN as f64;
            let found = exponential(uniform, MEAN);
            assert!((found as f64 - expected).abs() < 1.01, "{uniform}: {found} is not {expected}");
        }
        assert_eq!(exponential(0, MEAN), exponential(1, MEAN));
    }
}
