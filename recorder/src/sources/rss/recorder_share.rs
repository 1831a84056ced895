//! Takes the recorder's own pages out of a process's resident memory.

use crate::procfs::{RangeResidency, Rss};

/// Measuring the share walks page tables, and its anonymous part settles early.
const MEASURING_INTERVAL_NS: u64 = 200_000_000;

#[derive(Clone, Copy, PartialEq)]
pub struct RssSample {
    pub program: Rss,
    pub recorder: u64,
}

struct Measurement {
    /// The process's whole resident memory at the time.
    total: Rss,
    time_ns: u64,
}

#[derive(Default)]
pub struct RecorderShare {
    share: RangeResidency,
    last_measurement: Option<Measurement>,
}

impl RecorderShare {
    /// Splits `total`. `measure` counts the recorder's pages, and is called only if their number may have changed.
    pub fn split(&mut self, total: Rss, now_ns: u64, measure: impl FnOnce() -> Option<RangeResidency>) -> RssSample {
        // The rings count as file-backed, so their growth is seen at once.
        let is_stale = |last: &Measurement| {
            last.total.file != total.file || (last.total != total && now_ns - last.time_ns > MEASURING_INTERVAL_NS)
        };
        if self.last_measurement.as_ref().is_none_or(is_stale) {
            self.share = measure().unwrap_or(self.share);
            self.last_measurement = Some(Measurement { total, time_ns: now_ns });
        }
        let program = Rss {
            anonymous: total.anonymous.saturating_sub(self.share.anonymous),
            file: total.file.saturating_sub(self.share.file),
        };
        RssSample { program, recorder: total.total() - program.total() }
    }
}
