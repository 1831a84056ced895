//! What writers and readers must agree on about the blocks of a heap.

/// Set in the address of a block that the program reported itself, since it may lie inside a malloc block.
pub const REPORTED_BLOCK: u64 = 1 << 63;

/// How many blocks of this size a sampled one stands for, if samples are `sample_bytes` apart on average.
///
/// Samples fall on the allocated bytes as a Poisson process, so a block of `n` bytes is hit with the probability
/// `1 - exp(-n / sample_bytes)`, and weighs the inverse of that. A block counts as one byte more, so that empty ones
/// are seen too. With `sample_bytes` 0, every block is recorded.
pub fn sample_weight(size: u64, sample_bytes: u64) -> f64 {
    if sample_bytes == 0 {
        return 1.0;
    }
    let probability = -(-(size as f64 + 1.0) / sample_bytes as f64).exp_m1();
    1.0 / probability
}
