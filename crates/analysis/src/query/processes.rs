//! The processes of a trace, with their memory and the totals of each of their threads.

use memtrace_model::api::Query;
use memtrace_model::metric::Metric;
use memtrace_model::summary::{ProcessInfo, ThreadInfo};

use super::selection::Selection;
use super::values::values_by_site;
use crate::error::Result;
use crate::profile::{
    Column, EntryKind, Gauges, HeapDetail, HeapField, Measure, ProcessPeaks, Profile, Thread, add_wrapping,
};
use crate::store::TraceData;

/// The processes that ran in the query's range, whose other parameters do not apply. Only a range needs the history.
///
/// The list is empty for formats that do not tell threads apart.
pub fn processes(trace: &TraceData, query: &Query) -> Result<Vec<ProcessInfo>> {
    let profile = &trace.profile;
    if !profile.contents.has_threads {
        return Ok(Vec::new());
    }
    let selection =
        Selection::new(trace, &Query { from: query.from.clone(), to: query.to.clone(), ..Query::default() })?;
    let mut processes = profile.processes.clone();
    for (thread, info) in profile.threads.iter().zip(thread_totals(trace, &selection)?) {
        processes[thread.process.0 as usize].threads.push(info);
    }

    // What a process held when it ended stays leaked.
    let totals = trace.totals_at(selection.end)?;
    let mut live_bytes = vec![0; processes.len()];
    for site in 0..profile.sites.len() {
        add_wrapping(
            &mut live_bytes[process_index(profile, site)],
            totals.value_of(Column::Heap(HeapField::Leaked), site),
        );
    }
    let peaks = if selection.has_range() { peaks_in_range(trace, &selection)? } else { profile.process_peaks.clone() };
    let has_heap = profile.contents.heap != HeapDetail::None;
    for ((process, peaks), live_bytes) in processes.iter_mut().zip(peaks).zip(live_bytes) {
        process.peak_bytes = has_heap.then_some(peaks.heap as u64);
        process.live_bytes = has_heap.then_some(live_bytes as u64);
        process.peak_rss_bytes = (peaks.rss > 0).then_some(peaks.rss as u64);
        process.peak_pss_bytes = (peaks.pss > 0).then_some(peaks.pss as u64);
    }
    let has_run = |process: &ProcessInfo| selection.touches(process.start_ns, process.end_ns.unwrap_or(u64::MAX));
    Ok(processes.into_iter().skip(1).filter(has_run).collect())
}

fn process_index(profile: &Profile, site: usize) -> usize {
    profile.thread_of(site).process.0 as usize
}

/// By thread.
fn thread_totals(trace: &TraceData, selection: &Selection) -> Result<Vec<ThreadInfo>> {
    let profile = &trace.profile;
    let without_totals =
        |thread: &Thread| ThreadInfo { tid: thread.tid, name: thread.name.clone(), ..ThreadInfo::default() };
    let mut threads: Vec<_> = profile.threads.iter().map(without_totals).collect();
    let mut add = |measure: Measure, field: fn(&mut ThreadInfo) -> &mut u64| -> Result<()> {
        for (site, value) in profile.sites.iter().zip(values_by_site(trace, measure, selection)?) {
            let total = field(&mut threads[site.thread.0 as usize]);
            *total = total.saturating_add(value as u64);
        }
        Ok(())
    };
    let measure_of = |metric| Measure::of(metric, &profile.contents, &profile.summary);
    if let Some((count, bytes)) = measure_of(Metric::Allocations).zip(measure_of(Metric::AllocatedBytes)) {
        add(count, |thread| &mut thread.allocations)?;
        add(bytes, |thread| &mut thread.allocated_bytes)?;
    }
    for (index, event) in profile.summary.events.iter().enumerate() {
        if profile.contents.waits == Some(index) {
            add(Measure::event_weight(index), |thread| thread.wait_ns.get_or_insert(0))?;
            continue;
        }
        add(Measure::event_samples(index), |thread| &mut thread.samples)?;
        if event.metric == Metric::CpuTime.name() {
            add(Measure::event_weight(index), |thread| thread.cpu_ns.get_or_insert(0))?;
        }
    }
    Ok(threads)
}

/// By process.
fn peaks_in_range(trace: &TraceData, selection: &Selection) -> Result<Vec<ProcessPeaks>> {
    let profile = &trace.profile;
    let totals = trace.totals_at(Some(selection.start.position))?;
    let mut levels = vec![Gauges::default(); profile.processes.len()];
    for site in 0..profile.sites.len() {
        levels[process_index(profile, site)].add_site(&totals, site);
    }
    let mut peaks = vec![ProcessPeaks::default(); levels.len()];
    for (peaks, gauges) in peaks.iter_mut().zip(&levels) {
        peaks.raise_to(gauges);
    }
    trace.history()?.replay(selection.positions(), |_, entry| {
        let process = process_index(profile, entry.site.0 as usize);
        let gauges = &mut levels[process];
        add_wrapping(&mut gauges.live, entry.live_change());
        if let EntryKind::Add(series) = entry.kind
            && let Some(part) = series.rss_part()
        {
            add_wrapping(&mut gauges.rss[part], entry.amount);
        }
        peaks[process].raise_to(gauges);
    })?;
    Ok(peaks)
}
