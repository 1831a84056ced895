//! The moment at which a level is read if the query has no `to`.
//!
//! That is usually the end of the trace. But the kernel takes back all memory of a process that ends, so there the
//! level would be 0 for every process but the last.

use memtrace_model::api::{Query, given};
use memtrace_model::metric::Metric;
use memtrace_model::summary::MetricInfo;
use memtrace_model::units::duration;

use super::intervals;
use super::selection::Selection;
use crate::error::Result;
use crate::profile::{
    EarlierMoment, EntryKind, MappedMomentFinder, MomentKind, ProcessId, Profile, Series, ThreadId, add_wrapping,
    get_or_grow,
};
use crate::store::TraceData;

pub struct DefaultMoment {
    metric: Metric,
    moment: EarlierMoment,
}

impl DefaultMoment {
    /// `None` if the metric is read at the end of the range.
    pub fn of(trace: &TraceData, name: &str, query: &Query, selection: &Selection) -> Result<Option<Self>> {
        let Some(metric) = Metric::named(name).filter(|_| given(&query.to).is_none()) else { return Ok(None) };
        let moment = match metric {
            Metric::LiveBytes | Metric::GrowthBytes => end_of_last_process(&trace.profile, selection),
            Metric::MappedBytes if selection.is_everything() => trace.profile.contents.mapped_moment.clone(),
            Metric::MappedBytes if trace.profile.contents.has_mappings => mapped_moment(trace, selection)?,
            _ => None,
        };
        Ok(moment.map(|moment| Self { metric, moment }))
    }

    /// Turns the values by site at the end of the trace into those at this moment.
    pub fn rewind(&self, values: &mut Vec<i64>) {
        for &(site, change) in &self.moment.later_changes {
            add_wrapping(get_or_grow(values, site as usize), change.wrapping_neg());
        }
    }

    /// Makes the metric's description say at which moment it is read.
    pub fn describe_in(&self, info: &mut MetricInfo, profile: &Profile) {
        info.label = self.label(profile, &info.label);
        info.is_at_peak = matches!(self.moment.kind, MomentKind::Peak);
    }

    fn label(&self, profile: &Profile, label: &str) -> String {
        let time = duration(self.moment.time_ns);
        let time = if profile.summary.has_real_times() { format!(" at {time}") } else { String::new() };
        match (self.metric, self.moment.kind) {
            (Metric::MappedBytes, MomentKind::ProcessEnd) => format!("{label} before a process ended{time}"),
            (Metric::MappedBytes, MomentKind::Peak) => format!("{label} at its peak{time}"),
            _ => format!("{label} (the process ended{time})"),
        }
    }
}

/// Just before the last of the selected processes ended, as the whole trace ends just before its last process does.
fn end_of_last_process(profile: &Profile, selection: &Selection) -> Option<EarlierMoment> {
    if !selection.filters_sites() {
        return None;
    }
    let end_of = |process: ProcessId| profile.processes[process.0 as usize].end_ns;
    let threads = (0..).zip(&profile.threads).skip(1).filter(|(id, _)| selection.has_thread(ThreadId(*id)));
    let time_ns = threads.map(|(_, thread)| end_of(thread.process).unwrap_or(u64::MAX)).max()?;
    let is_in_last =
        |&site: &usize| selection.has_site(site) && end_of(profile.thread_of(site).process) == Some(time_ns);
    // What a process held at its end stays leaked, but is no longer live.
    let release_of = |site: usize| {
        let counts = profile.totals.heap_of(site);
        (site as u32, counts.live.wrapping_sub(counts.leaked))
    };
    let releases = (0..profile.sites.len()).filter(is_in_last).map(release_of);
    let later_changes: Vec<_> = releases.filter(|(_, change)| *change != 0).collect();
    let has_released = selection.has_time(time_ns) && !later_changes.is_empty();
    has_released.then_some(EarlierMoment { kind: MomentKind::ProcessEnd, time_ns, later_changes })
}

fn mapped_moment(trace: &TraceData, selection: &Selection) -> Result<Option<EarlierMoment>> {
    let mut finder =
        MappedMomentFinder::starting(intervals::gauges_at_start(trace, selection)?.mapped, selection.from_ns);
    trace.history()?.replay(selection.positions(), |cursor, entry| {
        if entry.kind == EntryKind::Add(Series::MAPPED) && selection.has_site(entry.site.0 as usize) {
            finder.observe(entry.site, entry.amount, cursor.time_ns);
        }
    })?;
    Ok(finder.finish(trace.profile.summary.duration_ns))
}
