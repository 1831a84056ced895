//! Decides when a segment of a continuous recording ends.

use super::drain::Drain;

/// How long a segment stays open for the end of a program that has no process left.
const MAX_WAIT_FOR_END_NS: u64 = 2_000_000_000;

pub struct SegmentSchedule {
    length_ns: u64,
    due_ns: u64,
}

impl SegmentSchedule {
    pub fn start(length_ns: u64, drain: &mut Drain) -> Self {
        drain.sample_rss_for_segments_of(length_ns);
        Self { length_ns, due_ns: length_ns }
    }

    /// No cut is made during a snapshot. It waits for up to half a segment while further processes wait for theirs, since a
    /// service sums only the snapshots of one segment. Once no process is left, the cut waits too, so that the last segment
    /// does not hold only the exit status.
    pub fn cut_if_due(&mut self, is_requested: bool, drain: &mut Drain) {
        let now_ns = drain.now_ns();
        if is_requested {
            self.due_ns = self.due_ns.min(now_ns);
        }
        if now_ns < self.due_ns || drain.has_open_snapshot() {
            return;
        }
        let is_late = now_ns - self.due_ns > self.length_ns / 2;
        if drain.has_waiting_snapshot() && !is_late {
            return;
        }
        if !drain.pids().is_empty() || now_ns - self.due_ns > MAX_WAIT_FOR_END_NS {
            drain.end_segment();
            self.due_ns = if is_late { now_ns } else { self.due_ns } + self.length_ns;
        }
    }
}
