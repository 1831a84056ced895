use memtrace_model::timeline::{Level, Rss, Timeline};

use super::Selection;
use crate::history::{Gauges, Span};
use crate::profile::HeapDetail;
use crate::{Result, Trace};

pub fn build(trace: &Trace, selection: &Selection, steps: usize, bands: usize) -> Result<Timeline> {
    let (contents, summary) = (&trace.profile.contents, &trace.profile.summary);
    let (step_ns, count) = selection.steps(steps);
    let spans = trace.spans_of(selection, step_ns, count)?;

    let first = trace.gauges_at_start(selection)?;
    let per_step = |count: fn(&Gauges) -> i64| {
        let before = std::iter::once(&first).chain(spans.iter().map(|span| &span.end));
        before.zip(&spans).map(|(before, span)| count(&span.end).wrapping_sub(count(before)) as u64).collect()
    };
    let level =
        |span: &Span| Level { min: span.lowest_live as u64, max: span.highest_live as u64, last: span.end.live as u64 };
    let rss = |span: &Span| {
        let [anonymous, file, recorder, unsplit, ..] = span.highest_rss.map(|bytes| bytes as u64);
        Some(Rss { anonymous, file, recorder, unsplit }).filter(|rss| rss.program() > 0)
    };
    let parts = |span: &Span| (span.end.program_rss() > 0).then(|| span.end.rss_parts());
    let (has_heap, has_rss) =
        (contents.heap != HeapDetail::None, summary.peak_rss_bytes.is_some() && !selection.splits_processes);
    Ok(Timeline {
        start_ns: selection.from_ns,
        step_ns,
        heap: has_heap.then(|| spans.iter().map(level).collect()),
        allocations: (contents.heap >= HeapDetail::Events).then(|| per_step(|gauges| gauges.allocations)),
        mapped: contents.has_mappings.then(|| spans.iter().map(|span| span.highest_mapped as u64).collect()),
        rss: has_rss.then(|| spans.iter().map(rss).collect()),
        rss_parts: (has_rss && has_heap).then(|| spans.iter().map(parts).collect()),
        bands: if has_heap && bands > 0 { trace.bands(selection, &spans, bands)? } else { Vec::new() },
        samples: (summary.events.iter().enumerate().any(|(index, it)| it.samples > 0 && contents.waits != Some(index)))
            .then(|| per_step(|gauges| gauges.samples)),
        calls: summary
            .flow
            .as_ref()
            .and_then(|flow| flow.span)
            .map(|_| trace.calls_by_step(selection, step_ns, count))
            .transpose()?,
    })
}
