//! The time and the RSS that memtrace-utils writes once, at exit.
//!
//! Taken as samples, they would make a timeline on which everything happens at 0, and a peak of RSS that is none. So
//! they count as samples only in a file in which a heap event follows them.

use memtrace_model::timeline::Rss;
use memtrace_model::units;

use crate::build::Builder;
use crate::profile::ProcessId;

/// The figures that have been read since the last heap event.
#[derive(Default)]
pub struct ExitFigures {
    pub time_ns: Option<u64>,
    pub rss_bytes: Option<u64>,
    are_samples: bool,
}

impl ExitFigures {
    /// Must be called before each heap event.
    #[inline]
    pub fn flush_as_samples(&mut self, builder: &mut Builder) {
        if let Some(time_ns) = self.time_ns.take() {
            self.are_samples = true;
            builder.advance_to(time_ns);
        }
        if let Some(bytes) = self.rss_bytes.take() {
            self.are_samples = true;
            set_total_rss(builder, bytes);
        }
    }

    pub fn finish(mut self, builder: &mut Builder) {
        if let Some(bytes) = self.rss_bytes {
            builder.metadata.add_fact("RSS at exit", units::bytes(bytes));
        }
        if let Some(time_ns) = self.time_ns {
            builder.metadata.set_duration(time_ns);
        }
        if self.are_samples {
            self.flush_as_samples(builder);
        }
    }
}

/// Records a sample of RSS for a format that has one process and gives only a total.
pub fn set_total_rss(builder: &mut Builder, bytes: u64) {
    builder.set_rss(ProcessId(1), Rss { unsplit: bytes, ..Rss::default() });
}

pub fn nanoseconds_of(milliseconds: u128) -> u64 {
    milliseconds.saturating_mul(1_000_000).try_into().unwrap_or(u64::MAX)
}
