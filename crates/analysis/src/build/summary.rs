//! The part of a summary that follows from the finished totals.

use memtrace_model::summary::Heap;

use crate::profile::{HeapCounts, HeapDetail, Profile};

/// `end` and `peak` are the times of the last event and of the heap's peak, on the trace's clock.
pub fn complete(profile: &mut Profile, end: u64, peak: u64) {
    let summary = &mut profile.summary;
    summary.timed = end > 0;
    match &mut summary.clock {
        Some(clock) => clock.length = end,
        None => summary.duration_ns = summary.duration_ns.max(end),
    }
    profile.summary.heap = (profile.contents.heap != HeapDetail::None).then(|| heap_figures(profile, peak));
    profile.update_metrics();
    (profile.summary.processes, profile.summary.threads) = profile.count_processes_and_threads(|_| true);
}

fn heap_figures(profile: &Profile, peak_ns: u64) -> Heap {
    let total = |field: fn(&HeapCounts) -> i64| saturating_sum(profile.totals.heap.iter().map(field));
    let has_counts = profile.contents.counts_allocations();
    let has_all_events = profile.contents.heap >= HeapDetail::Events && !profile.summary.estimated;
    Heap {
        allocations: has_counts.then(|| total(|counts| counts.allocations)),
        allocated_bytes: has_counts.then(|| total(|counts| counts.allocated)),
        temporary: has_all_events.then(|| total(|counts| counts.temporary)),
        peak_bytes: saturating_sum(profile.at_peak.iter().copied()),
        leaked_bytes: Some(total(|counts| counts.leaked)),
        peak_ns: profile.summary.has_real_times().then_some(peak_ns),
    }
}

fn saturating_sum(amounts: impl Iterator<Item = i64>) -> u64 {
    amounts.fold(0, |sum, amount| sum.saturating_add(amount as u64))
}
