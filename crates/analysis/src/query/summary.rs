//! A trace's headline figures within a selection.

use memtrace_model::api::Query;
use memtrace_model::metric::Metric;
use memtrace_model::summary::{Flow, Heap, Summary};

use super::default_moment::DefaultMoment;
use super::selection::{Selection, suppressions_of};
use super::values::values_by_site;
use super::{intervals, slices, snapshots, timeline};
use crate::error::Result;
use crate::findings::{find_leaks, replace_leaks};
use crate::profile::{HeapDetail, Measure, Profile, ThreadId, wrapping_sum};
use crate::store::TraceData;
use crate::store::history::IntervalStats;

/// The summary with its figures narrowed to the selection, and its leaks judged with the query's suppressions.
pub fn summary(trace: &TraceData, query: &Query) -> Result<Summary> {
    let profile = &trace.profile;
    let selection = Selection::new(trace, query)?;
    let mut summary = profile.summary.clone();

    let suppressions = suppressions_of(query)?;
    if !suppressions.is_empty() {
        summary.findings = replace_leaks(summary.findings, find_leaks(profile, &suppressions));
    }
    name_moment(trace, query, &selection, &mut summary)?;
    if selection.is_everything() {
        return Ok(summary);
    }

    summary.selected_span = profile.summary.timed.then(|| selected_span(profile, &selection));
    (summary.snapshots, summary.snapshot_totals) = snapshots::narrow(profile, &selection);
    let extremes = intervals::whole_range(trace, &selection)?;
    summary.heap = summary.heap.map(|whole| narrow_heap(trace, &selection, &whole, &extremes)).transpose()?;
    for (index, event) in summary.events.iter_mut().enumerate() {
        event.samples = total(trace, &selection, Measure::event_samples(index))? as u64;
        event.period = total(trace, &selection, Measure::event_weight(index))?.into();
    }
    // Control flow without times cannot be cut to a range.
    let flow = summary.flow.filter(|flow| flow.span.is_some() || !selection.has_range());
    summary.flow = flow.map(|whole| narrow_flow(trace, &selection, whole)).transpose()?;
    let rss = timeline::highest_rss(&extremes).filter(|_| timeline::has_rss(profile, &selection));
    summary.peak_rss_bytes = rss.map(|rss| rss.program());
    summary.peak_pss_bytes = rss.and(timeline::highest_pss(&extremes));
    (summary.processes, summary.threads) = profile.count_processes_and_threads(|thread| selection.has_thread(thread));
    Ok(summary)
}

/// It is empty if the selected processes did not run in the range.
fn selected_span(profile: &Profile, selection: &Selection) -> (u64, u64) {
    if !selection.filters_sites() {
        return (selection.from_ns, selection.to_ns);
    }
    let threads = (0..).zip(&profile.threads).skip(1).filter(|(id, _)| selection.has_thread(ThreadId(*id)));
    let processes = threads.map(|(_, thread)| profile.process_of(thread));
    let lives = processes.map(|process| (process.start_ns, process.end_ns.unwrap_or(u64::MAX)));
    let lives = lives.filter(|&(start, end)| selection.touches(start, end));
    let (start, end) = lives.reduce(|span, life| (span.0.min(life.0), span.1.max(life.1))).unwrap_or_default();
    let cut = |time: u64| time.max(selection.from_ns).min(selection.to_ns);
    (cut(start), cut(end))
}

/// Gives the query's metric the label that its stacks have, which says at which moment they are.
fn name_moment(trace: &TraceData, query: &Query, selection: &Selection, summary: &mut Summary) -> Result<()> {
    if let Some(info) = summary.metrics.iter_mut().find(|info| Some(&info.name) == query.metric.as_ref())
        && let Some(moment) = DefaultMoment::of(trace, &info.name, query, selection)?
    {
        moment.describe_in(info, &trace.profile);
    }
    Ok(())
}

fn total(trace: &TraceData, selection: &Selection, measure: Measure) -> Result<i64> {
    values_by_site(trace, measure, selection).map(wrapping_sum)
}

/// `None` if the trace has not measured the metric.
fn metric_total(trace: &TraceData, selection: &Selection, metric: Metric) -> Result<Option<u64>> {
    let measure = Measure::of(metric, &trace.profile.contents, &trace.profile.summary);
    measure.map(|measure| Ok(total(trace, selection, measure)? as u64)).transpose()
}

fn narrow_heap(trace: &TraceData, selection: &Selection, whole: &Heap, extremes: &IntervalStats) -> Result<Heap> {
    let total_of = |metric| metric_total(trace, selection, metric);
    let knows_leaks = trace.profile.contents.heap == HeapDetail::Blocks || !selection.skips_entries();
    Ok(Heap {
        allocations: total_of(Metric::Allocations)?,
        allocated_bytes: total_of(Metric::AllocatedBytes)?,
        temporary: total_of(Metric::Temporary)?,
        peak_bytes: extremes.max_live as u64,
        leaked_bytes: if knows_leaks { total_of(Metric::LeakedBytes)? } else { None },
        peak_ns: whole.peak_ns.map(|_| extremes.peak_time_ns),
    })
}

fn narrow_flow(trace: &TraceData, selection: &Selection, whole: Flow) -> Result<Flow> {
    if !selection.has_range() {
        let total_of = |metric| metric_total(trace, selection, metric);
        return Ok(Flow {
            calls: total_of(Metric::Calls)?.unwrap_or(0),
            instructions: total_of(Metric::Instructions)?.unwrap_or(0),
            time_ns: total_of(Metric::FlowTime)?,
            ..whole
        });
    }
    // One pass over the slices gives all three.
    let by_site = slices::flow_by_site(trace, selection)?;
    let total_of = |field: fn(&slices::FlowSums) -> i64| wrapping_sum(by_site.iter().map(field)) as u64;
    Ok(Flow {
        calls: total_of(|sums| sums.calls),
        instructions: total_of(|sums| sums.instructions),
        time_ns: whole.time_ns.map(|_| total_of(|sums| sums.time_ns)),
        ..whole
    })
}
