//! Memory, samples and calls over time.

use memtrace_model::api::Query;
use memtrace_model::diagnostic;
use memtrace_model::summary::Summary;
use memtrace_model::timeline::{Level, Rss, Timeline};

use super::selection::Selection;
use super::{bands, intervals, slices};
use crate::error::Result;
use crate::profile::{Gauges, HeapDetail, Profile};
use crate::store::TraceData;
use crate::store::history::IntervalStats;

/// At most `steps` equal steps over the selected range, with the heap split by at most `max_bands` functions.
pub fn timeline(trace: &TraceData, query: &Query, steps: usize, max_bands: usize) -> Result<Timeline> {
    let Profile { contents, summary, .. } = &trace.profile;
    let selection = Selection::focused(trace, query)?;
    let steps = selection.steps(steps);
    let intervals = intervals::by_step(trace, &selection, steps)?;

    let start = intervals::gauges_at_start(trace, &selection)?;
    let increase_by_step = |counter: fn(&Gauges) -> i64| {
        let starts = std::iter::once(&start).chain(intervals.iter().map(|step| &step.end));
        starts.zip(&intervals).map(|(start, step)| counter(&step.end).wrapping_sub(counter(start)) as u64).collect()
    };
    let heap_level = |step: &IntervalStats| Level {
        min: step.min_live as u64,
        max: step.max_live as u64,
        last: step.end.live as u64,
    };
    let rss_parts = |step: &IntervalStats| (step.end.rss.program_bytes() > 0).then(|| step.end.measured_rss_parts());

    let has_heap = contents.heap != HeapDetail::None;
    let has_rss = has_rss(&trace.profile, &selection);
    let mut events = summary.events.iter().enumerate();
    let has_samples = events.any(|(index, event)| event.samples > 0 && contents.waits != Some(index));
    Ok(Timeline {
        start_ns: selection.from_ns,
        step_ns: steps.step_ns,
        heap: has_heap.then(|| intervals.iter().map(heap_level).map(Some).collect()),
        heap_before: has_heap.then_some(start.live as u64),
        allocations: contents.counts_allocations().then(|| increase_by_step(|gauges| gauges.allocations)),
        mapped: contents.has_mappings.then(|| intervals.iter().map(|step| step.max_mapped as u64).collect()),
        rss: has_rss.then(|| intervals.iter().map(highest_rss).collect()),
        pss: (has_rss && summary.peak_pss_bytes.is_some()).then(|| intervals.iter().map(highest_pss).collect()),
        rss_parts: (has_rss && has_heap).then(|| intervals.iter().map(rss_parts).collect()),
        rss_parts_note: (has_rss && has_heap && !intervals.iter().any(|step| step.end.rss.has_breakdown()))
            .then(|| why_no_breakdown(summary)),
        bands: if has_heap && max_bands > 0 {
            bands::bands(trace, &selection, &intervals, max_bands)?
        } else {
            Vec::new()
        },
        samples: has_samples.then(|| increase_by_step(|gauges| gauges.samples)),
        calls: summary.has_timed_flow().then(|| slices::calls_by_step(trace, &selection, steps)).transpose()?,
        instances: None,
    })
}

fn why_no_breakdown(summary: &Summary) -> String {
    if summary.format != "mtrace" {
        format!("{} files have only the total of RSS; memtrace-record measures its parts", summary.format)
    } else if summary.message_of(diagnostic::ATTACHED).is_some() {
        "after attaching, older blocks cannot be told from the allocator's free space; record from the start".into()
    } else {
        "the recorder does not break down a process that is very brief, has under 1 MB or maps over 8 GB".into()
    }
}

/// Whether the trace has RSS, and the selection is one that RSS can be told for.
pub fn has_rss(profile: &Profile, selection: &Selection) -> bool {
    profile.summary.peak_rss_bytes.is_some() && !selection.splits_processes
}

/// `None` before the first sample.
pub fn highest_rss(interval: &IntervalStats) -> Option<Rss> {
    Some(interval.max_rss.sample()).filter(|rss| rss.program() > 0)
}

/// `None` before the first sample, and in a trace without PSS.
pub fn highest_pss(interval: &IntervalStats) -> Option<u64> {
    (interval.max_pss > 0).then_some(interval.max_pss as u64)
}
