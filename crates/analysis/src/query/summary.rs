//! A trace's headline figures, as a whole, within a selection, and by thread.

use memtrace_model::api::Query;
use memtrace_model::finding::FindingKind;
use memtrace_model::summary::{CPU_METRIC, Heap, ProcessInfo, Summary, ThreadInfo};
use rustc_hash::FxHashSet;

use super::{Metric, Selection, metric, suppressions, timeline};
use crate::findings::leaks;
use crate::ledger::{HeapCounts, Series};
use crate::profile::{HeapDetail, Profile, Thread};
use crate::{Result, Trace};

impl Trace {
    /// The summary with its heap and event figures narrowed to the selection.
    pub fn summary_of(&self, query: &Query) -> Result<Summary> {
        let (selection, mut summary) = (Selection::new(self, query)?, self.profile.summary.clone());
        let suppressions = suppressions(query)?;
        if !suppressions.is_empty() {
            summary.findings.retain(|finding| finding.kind != FindingKind::Leak);
            summary.findings.extend(leaks::find(&self.profile, &suppressions));
            summary.findings.sort_by_key(|finding| finding.kind);
        }
        if selection.is_everything() {
            return Ok(summary);
        }
        let sum = |metric| {
            self.values(metric, &selection).map(|values| values.iter().fold(0, |a: i64, b| a.wrapping_add(*b)))
        };
        if let Some(heap) = &mut summary.heap {
            let narrowed = |whole: Option<u64>, metric| whole.map(|_| sum(metric).map(|sum| sum as u64)).transpose();
            let knows_leaks = self.profile.contents.heap == HeapDetail::Blocks || !selection.has_start();
            let peak = self.span_of(&selection)?;
            *heap = Heap {
                allocations: narrowed(heap.allocations, Metric::Allocations)?,
                allocated_bytes: narrowed(heap.allocated_bytes, Metric::AllocatedBytes)?,
                temporary: narrowed(heap.temporary, Metric::Temporary)?,
                peak_bytes: peak.highest_live as u64,
                leaked_bytes: narrowed(heap.leaked_bytes.filter(|_| knows_leaks), Metric::Leaked)?,
                peak_ns: heap.peak_ns.map(|_| peak.peak_time_ns),
            };
        }
        for (index, event) in summary.events.iter_mut().enumerate() {
            (event.samples, event.period) =
                (sum(Metric::SampleCount(index))? as u64, sum(Metric::Event(index))?.into());
        }
        if let Some(flow) = summary.flow.as_mut().filter(|flow| flow.span.is_some() || !selection.has_range()) {
            let [calls, instructions, time_ns] = match selection.has_range() {
                true => self.flow_in(&selection)?.sums(),
                false => [
                    sum(Metric::Flow(Series::CALLS))?,
                    sum(Metric::Flow(Series::INSTRUCTIONS))?,
                    sum(Metric::Flow(Series::FLOW_TIME))?,
                ],
            };
            (flow.calls, flow.instructions, flow.time_ns) =
                (calls as u64, instructions as u64, flow.time_ns.map(|_| time_ns as u64));
        } else {
            summary.flow = None;
        }
        let rss = timeline::build(self, &selection, 1, 0)?.rss;
        summary.peak_rss_bytes = rss.and_then(|steps| Some(steps.first()?.as_ref()?.program()));
        (summary.processes, summary.threads) = count_members(&self.profile, |thread| selection.has_thread(thread));
        Ok(summary)
    }

    /// Empty for formats that do not tell threads apart.
    pub fn processes(&self) -> Vec<ProcessInfo> {
        let profile = &self.profile;
        let info = |it: &Thread| ThreadInfo { tid: it.tid, name: it.name.clone(), ..ThreadInfo::default() };
        let mut threads: Vec<_> = profile.threads.iter().map(info).collect();
        for (index, site) in profile.sites.iter().enumerate() {
            let (thread, counts) = (&mut threads[site.thread.0 as usize], profile.totals.heap_of(index));
            thread.allocations = thread.allocations.saturating_add(counts.allocations as u64);
            thread.allocated_bytes = thread.allocated_bytes.saturating_add(counts.allocated as u64);
            for (event, total) in profile.summary.events.iter().enumerate() {
                let sum = profile.totals.sum_of(Series::of_event(event), index);
                let grow = |time: &mut Option<u64>| *time = Some(time.unwrap_or(0).saturating_add(sum.amount as u64));
                if profile.contents.waits == Some(event) {
                    grow(&mut thread.wait_ns);
                    continue;
                }
                thread.samples += sum.entries as u64;
                if total.metric == CPU_METRIC {
                    grow(&mut thread.cpu_ns);
                }
            }
        }
        let mut processes = profile.processes.clone();
        profile.threads.iter().zip(threads).for_each(|(it, info)| processes[it.process.0 as usize].threads.push(info));
        if profile.contents.has_threads { processes.split_off(1) } else { Vec::new() }
    }
}

/// Distinct process ids and thread ids: an exec makes a new image, but no new process.
fn count_members(profile: &Profile, is_selected: impl Fn(usize) -> bool) -> (u64, u64) {
    let threads =
        profile.threads.iter().enumerate().skip(1).filter(|(id, _)| profile.contents.has_threads && is_selected(*id));
    let ids: FxHashSet<_> = threads.map(|(_, it)| (profile.processes[it.process.0 as usize].pid, it.tid)).collect();
    (ids.iter().map(|(pid, _)| pid).collect::<FxHashSet<_>>().len() as u64, ids.len() as u64)
}

/// Fills in what follows from the totals.
pub fn complete_summary(profile: &mut Profile, peak_ns: u64) {
    let sum = |value: fn(&HeapCounts) -> i64| {
        Some(profile.totals.heap.iter().fold(0u64, |sum, counts| sum.saturating_add(value(counts) as u64)))
    };
    let has_counts = profile.contents.heap >= HeapDetail::Events;
    profile.summary.heap = (profile.contents.heap != HeapDetail::None).then(|| Heap {
        allocations: sum(|it| it.allocations).filter(|_| has_counts),
        allocated_bytes: sum(|it| it.allocated).filter(|_| has_counts),
        temporary: sum(|it| it.temporary).filter(|_| has_counts && !profile.summary.estimated),
        peak_bytes: profile.at_peak.iter().fold(0, |sum: u64, share| sum.saturating_add(*share as u64)),
        leaked_bytes: sum(|it| it.leaked),
        peak_ns: (profile.summary.timed && profile.summary.clock.is_none()).then_some(peak_ns),
    });
    profile.summary.metrics = metric::available(profile).into_iter().map(|(_, info)| info).collect();
    (profile.summary.processes, profile.summary.threads) = count_members(profile, |_| true);
}
