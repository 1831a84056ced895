//! Scales sampled blocks up to estimates of all blocks.

use memtrace_format::sample_weight;

use super::costs::CostRecorder;
use crate::profile::{Entry, EntryKind, SiteId, get_or_grow};

#[derive(Default)]
pub struct SampleScaler {
    /// The mean distance between samples, or 0 if every block is recorded.
    pub sample_bytes: u64,
    /// By site: what rounding has left over of its estimated number of allocations.
    count_remainders: Vec<f64>,
}

impl SampleScaler {
    /// The bytes of all blocks that a sampled one stands for.
    pub fn scale_size(&self, size: u64) -> u64 {
        (size as f64 * sample_weight(size, self.sample_bytes)).round() as u64
    }

    /// Records the other blocks that a sampled one stands for, and returns the bytes of them all.
    #[inline(never)]
    pub fn scale_allocation(&mut self, site: SiteId, size: u64, costs: &mut CostRecorder) -> u64 {
        let weight = sample_weight(size, self.sample_bytes);
        let remainder = get_or_grow(&mut self.count_remainders, site.0 as usize);
        let others = (weight - 1.0 + *remainder).round();
        *remainder += weight - 1.0 - others;
        if others > 0.0 {
            costs.record(Entry::new(EntryKind::UnsampledAllocations, site, others as i64));
        }
        (size as f64 * weight).round() as u64
    }
}
