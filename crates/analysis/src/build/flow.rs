//! The costs of control flow. It is decoded last, and its slices bring their own times.

use memtrace_model::metric::Metric;
use memtrace_model::summary::Flow;

use super::costs::CostRecorder;
use crate::profile::{Entry, EntryKind, Series, Slice, ThreadId, Track};

/// Only slices of self time add to `totals`, since whole calls would count their callees again. Time is counted only
/// if `totals` has a time, and slices are kept only if it has a span.
#[inline]
pub fn record_slice(totals: &mut Flow, thread: ThreadId, track: Track, slice: Slice, costs: &mut CostRecorder) {
    if track == Track::SELF_TIME {
        let calls = u64::from(slice.is_call);
        let time_ns = if totals.time_ns.is_some() { slice.length_ns() } else { 0 };
        totals.calls += calls;
        totals.instructions += slice.instructions;
        totals.time_ns = totals.time_ns.map(|total| total.saturating_add(time_ns));
        totals.span = totals.span.map(|(start, end)| (start.min(slice.start_ns), end.max(slice.end_ns)));
        let amounts = [
            (const { Series::of_metric(Metric::Calls) }, calls),
            (const { Series::of_metric(Metric::Instructions) }, slice.instructions),
            (const { Series::of_metric(Metric::FlowTime) }, time_ns),
        ];
        for (series, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0) {
            costs.add_to_totals(Entry::new(EntryKind::Add(series), slice.site, amount as i64));
        }
    }
    if totals.span.is_some() {
        costs.record_slice(thread, track, slice);
    }
}
