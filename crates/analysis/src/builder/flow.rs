//! The totals and slices of control flow. It is decoded last, and brings its own times.

use memtrace_model::summary::{FLOW_METRICS, Flow};

use super::Builder;
use crate::history::{Lane, Slice};
use crate::ledger::{Change, Entry, Series};
use crate::profile::ThreadId;

impl Builder {
    pub fn has_times(&self) -> bool {
        self.time_ns > 0
    }

    pub fn keep_packets(&self, bytes: impl FnOnce() -> Vec<u8>) {
        if let Some(history) = &self.history {
            history.keep_packets(&bytes());
        }
    }

    /// Events of perf's that have the name of one of its metrics give way.
    pub fn begin_flow(&mut self, flow: Flow) {
        self.profile.summary.flow = Some(flow);
        for (metric, event) in self.profile.contents.event_metrics.iter_mut().zip(&mut self.profile.summary.events) {
            if FLOW_METRICS.contains(&metric.name.as_str()) {
                metric.name.push_str("#samples");
                event.metric.clone_from(&metric.name);
            }
        }
    }

    #[inline]
    pub fn add_flow(&mut self, thread: ThreadId, lane: Lane, slice: Slice) {
        let Some(flow) = &mut self.profile.summary.flow else { return };
        if lane == Lane::STEPS {
            let length = flow.time_ns.map_or(0, |_| slice.end_ns - slice.start_ns);
            flow.calls += u64::from(slice.is_call);
            flow.instructions += slice.instructions;
            flow.time_ns = flow.time_ns.map(|time| time.saturating_add(length));
            flow.span = flow.span.map(|(start, end)| (start.min(slice.start_ns), end.max(slice.end_ns)));
            let amounts = [
                (Series::CALLS, slice.is_call.into()),
                (Series::INSTRUCTIONS, slice.instructions),
                (Series::FLOW_TIME, length),
            ];
            for (series, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0) {
                self.profile.totals.apply(&Entry {
                    change: Change::Add(series),
                    site: slice.site,
                    amount: amount as i64,
                    age: 0,
                });
            }
        }
        if let Some(history) = self.history.as_mut().filter(|_| flow.span.is_some()) {
            history.push_slice(thread, lane, slice);
        }
    }

    pub fn end_flow(&mut self) {
        self.advance_to(self.profile.summary.flow.as_ref().and_then(|flow| flow.span).map_or(0, |(_, end)| end));
    }
}
