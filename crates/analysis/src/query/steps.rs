//! A range of time, cut into equal steps for a chart.

use std::ops::Range;

const MAX_STEPS: usize = 4096;

/// All steps have the same length, except that the last one ends with the range.
#[derive(Clone, Copy)]
pub struct Steps {
    from_ns: u64,
    to_ns: u64,
    pub step_ns: u64,
    pub count: usize,
}

impl Steps {
    /// At least one step, and at most `wanted`.
    pub fn new(range: Range<u64>, wanted: usize) -> Self {
        let length = (range.end - range.start).max(1);
        let step_ns = length.div_ceil(wanted.clamp(1, MAX_STEPS) as u64);
        Self { from_ns: range.start, to_ns: range.end, step_ns, count: length.div_ceil(step_ns) as usize }
    }

    /// The step that holds a time, or the nearest one.
    pub fn index_of(&self, time_ns: u64) -> usize {
        ((time_ns.saturating_sub(self.from_ns) / self.step_ns) as usize).min(self.count - 1)
    }

    pub fn bounds_of(&self, index: usize) -> Range<u64> {
        let start = self.from_ns + index as u64 * self.step_ns;
        start..(start + self.step_ns).min(self.to_ns)
    }
}
