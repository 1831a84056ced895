//! Stretches of wall-clock time, in microseconds since 1970.

use std::time::{Duration, SystemTime};

/// One segment's end and the next one's start come from different clocks, so they differ by up to this.
pub const MAX_JITTER_US: i64 = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Span {
    #[prost(int64, tag = "1")]
    pub start_us: i64,
    #[prost(int64, tag = "2")]
    pub end_us: i64,
}

impl Span {
    pub fn length_us(self) -> i64 {
        self.end_us - self.start_us
    }

    pub fn middle_us(self) -> i64 {
        self.start_us + self.length_us() / 2
    }

    pub fn overlap_us(self, other: Self) -> i64 {
        (self.end_us.min(other.end_us) - self.start_us.max(other.start_us)).max(0)
    }
}

/// The times that any of the spans has, in order.
pub fn union(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut spans: Vec<_> = spans.into_iter().collect();
    spans.sort_unstable();
    spans.dedup_by(|next, last| {
        let is_joined = next.start_us <= last.end_us + MAX_JITTER_US;
        if is_joined {
            last.end_us = last.end_us.max(next.end_us);
        }
        is_joined
    });
    spans
}

pub fn seconds_of(spans: &[Span]) -> f64 {
    spans.iter().map(|span| span.length_us()).sum::<i64>() as f64 / 1e6
}

/// In RFC 3339, to the millisecond.
pub fn format_time(time_us: i64) -> String {
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_micros(time_us.max(0) as u64)).to_string()
}
