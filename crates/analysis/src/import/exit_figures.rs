//! memtrace-utils writes the time and RSS once, at exit. Taken as samples, they would make a timeline on which all
//! happens at 0 and a peak that is none, so they count as samples only if a heap event follows them.

use memtrace_model::timeline::Rss;
use memtrace_model::units;

use crate::build::Builder;
use crate::profile::ProcessId;

#[derive(Default)]
pub struct ExitFigures {
    pub time_ns: Option<u64>,
    pub rss_bytes: Option<u64>,
    are_samples: bool,
}

impl ExitFigures {
    #[inline]
    pub fn before_event(&mut self, builder: &mut Builder) {
        if self.time_ns.is_some() || self.rss_bytes.is_some() {
            self.are_samples = true;
            self.time_ns.take().into_iter().for_each(|time| builder.advance_to(time));
            // These formats have one process.
            self.rss_bytes
                .take()
                .into_iter()
                .for_each(|unsplit| builder.set_rss(ProcessId(1), Rss { unsplit, ..Rss::default() }));
        }
    }

    pub fn finish(mut self, builder: &mut Builder) {
        self.rss_bytes.into_iter().for_each(|bytes| builder.metadata.add_fact("RSS at exit", units::bytes(bytes)));
        self.time_ns.into_iter().for_each(|time| builder.metadata.set_duration(time));
        if self.are_samples {
            self.before_event(builder);
        }
    }
}

pub fn nanoseconds_of(milliseconds: u128) -> u64 {
    milliseconds.saturating_mul(1_000_000).try_into().unwrap_or(u64::MAX)
}
