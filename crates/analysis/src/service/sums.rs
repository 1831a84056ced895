//! One metric by stack, summed over a view, as a trace that the usual queries and exports can read.

use memtrace_model::api::{Query, given};
use memtrace_model::metric::Metric;
use memtrace_model::snapshot::SnapshotTotals;
use memtrace_model::summary::{EventTotal, MetricInfo, Summary};
use memtrace_model::units::counted;

use super::block::damaged;
use super::code_of_stacks::{ExtractedCode, extract};
use super::columns::{self, Column, Merge};
use super::digest::Digest;
use super::rows;
use super::spans;
use super::view::{Member, View, ViewInstance};
use crate::error::{Error, Result};
use crate::profile::{ProcessId, Profile, Series, SeriesSum, Site, Thread, ThreadId};
use crate::query::missing_metric;
use crate::store::TraceData;
use crate::trace::Trace;

/// An instance whose next segment is overdue by more than this has ended without saying so.
const MAX_DELAY_US: i64 = 600_000_000;
/// When a whole service is stopped, its instances end within this time.
const MAX_SHUTDOWN_US: i64 = 60_000_000;

/// By dictionary and its stack. A month of a fleet's areas can exceed 64 bits.
pub(super) type Sums = Vec<Vec<i128>>;

/// The metrics of a view, in the order of the table of metrics. The live heap is thus the default.
pub(super) fn metrics(view: &View) -> Vec<(&Column, MetricInfo)> {
    let has_pair = |instance| snapshot_terms(view, instance, columns::HELD_AT_FIRST).len() == 2;
    let is_metric = |column: &&Column| match column.name.as_str() {
        columns::AT_DEATH => false,
        columns::HELD_AT_FIRST => view.instances.iter().any(has_pair),
        _ => true,
    };
    let mut all: Vec<_> = view.columns().into_iter().filter(is_metric).collect();
    all.sort_by_key(|column| Metric::named(&column.name).map_or(usize::MAX, |metric| metric as usize));
    let is_sampled = view.sample_bytes() > 0;
    let describe = |column: &Column| {
        let has_it = |instance: &&ViewInstance| {
            instance.members.iter().any(|&member| view.total(member, &column.name).is_some())
        };
        let (mut info, count) = (column.info(is_sampled), view.instances.iter().filter(has_it).count());
        if column.is_from_snapshots() {
            if let count @ 1.. = snapshot_totals(view).map_or(0, |totals| totals.processes_without) {
                info.label += &format!(", without {}", counted(count, "process"));
            }
        } else if count < view.instances.len() {
            info.label += &format!(", in {count} of {} instances", view.instances.len());
        }
        info
    };
    all.into_iter().map(|column| (column, describe(column))).collect()
}

fn choose<'a>(view: &'a View, query: &Query) -> Result<(&'a Column, MetricInfo)> {
    if given(&query.process).or(given(&query.thread)).or(given(&query.holder)).is_some() {
        let message = "a service sums its processes and threads, and keeps only the tree of holders; select instances \
                       with label=KEY=VALUE, or open one's segments";
        return Err(Error::Query(message.into()));
    }
    let all = metrics(view);
    if all.is_empty() {
        return Err(Error::Query(
            "nothing was recorded in this range, of instances with these labels; widen it".into(),
        ));
    }
    let name = given(&query.metric).unwrap_or(&all[0].1.name);
    let found = all.iter().find(|(_, info)| info.name == name);
    found.cloned().ok_or_else(|| missing_metric("this range of the service", name, all.iter().map(|(_, info)| info)))
}

/// The metric that a query asks for, or the default.
pub fn metric_of(view: &View, query: &Query) -> Result<MetricInfo> {
    choose(view, query).map(|(_, info)| info)
}

/// The snapshots of one instance that a figure is read from, each with its column and its sign.
fn snapshot_terms<'a>(view: &View, instance: &ViewInstance, name: &'a str) -> Vec<(Member, &'a str, f64)> {
    let totals =
        |column| instance.members.iter().filter_map(move |&member| Some((view.total(member, column)?, member)));
    let last = |column| totals(column).max_by_key(|(total, _)| total.time_us);
    if name != columns::HELD_AT_FIRST {
        return Vec::from_iter(last(name).map(|(_, member)| (member, name, 1.0)));
    }
    let Some((at_last, last)) = last(columns::HELD) else { return Vec::new() };
    let comparable =
        totals(name).filter(|(total, _)| total.time_us < at_last.time_us && total.subset_key == at_last.subset_key);
    let first = comparable.min_by_key(|(total, _)| total.time_us);
    first.map_or(Vec::new(), |(_, first)| vec![(first, name, -1.0), (last, columns::HELD, 1.0)])
}

/// Exact for a scale of 1.
pub(super) fn scaled(value: i64, scale: f64) -> i128 {
    if scale == 1.0 { value.into() } else { (value as f64 * scale).round() as i128 }
}

fn add_rows(sums: &mut [i128], bytes: &[u8], scale: f64) -> Result<()> {
    let mut is_known = true;
    let add = |stack: u32, value: i64| match sums.get_mut(stack as usize) {
        Some(sum) => *sum += scaled(value, scale),
        None => is_known = false,
    };
    rows::for_each(bytes, add).ok().filter(|()| is_known).ok_or_else(|| damaged(()))
}

fn empty_sums(view: &View) -> Sums {
    view.dictionaries.iter().map(|dictionary| vec![0; dictionary.stack_count()]).collect()
}

/// For a column that adds up. Of a block that is selected whole, only its stored sum is read.
pub(super) fn sum_column(view: &View, name: &str) -> Result<Sums> {
    let mut sums = empty_sums(view);
    let mut selected = vec![Vec::new(); view.blocks.len()];
    view.members().for_each(|member| selected[member.block].push(member));
    for (source, members) in view.blocks.iter().zip(selected).filter(|(_, members)| !members.is_empty()) {
        let sums = &mut sums[source.dictionary];
        let is_as_stored = |&member: &Member| view.area_scale(member) == 1.0 || view.total(member, name).is_none();
        let is_whole = members.len() == source.block.header.digests.len() && members.iter().all(is_as_stored);
        if let Some(summed) = is_whole.then(|| source.block.summed_rows(name)).transpose()?.flatten() {
            add_rows(sums, &summed, 1.0)?;
        } else {
            let rows = source.block.rows(name)?;
            members
                .into_iter()
                .try_for_each(|member| add_rows(sums, rows.of(member.index), view.area_scale(member)))?;
        }
    }
    Ok(sums)
}

/// An instance without any snapshot counts as one process that the figures lack.
pub(super) fn snapshot_totals(view: &View) -> Option<SnapshotTotals> {
    let mut totals = None;
    for instance in last_with_snapshots(view) {
        let totals = totals.get_or_insert_with(SnapshotTotals::default);
        let marks = instance.members.iter().filter_map(|&member| view.digest(member).snapshot);
        match marks.max_by_key(|mark| mark.time_us) {
            Some(mark) => {
                totals.bytes += mark.bytes;
                totals.unreachable_bytes += mark.unreachable_bytes;
                totals.processes_without += mark.processes_without;
            }
            None => totals.processes_without += 1,
        }
    }
    totals
}

/// The instances whose snapshots make a level: those that still ran at the end of the latest one that has a snapshot.
fn last_with_snapshots(view: &View) -> impl Iterator<Item = &ViewInstance> {
    let last_digest = |instance: &ViewInstance| view.digest(instance.members[instance.members.len() - 1]);
    let has_snapshot =
        |instance: &&ViewInstance| instance.members.iter().any(|&member| view.digest(member).snapshot.is_some());
    let latest = view.instances.iter().filter(has_snapshot).map(last_digest).max_by_key(|last| last.extent().end_us);
    let last_us = view.digests().filter_map(|digest| Some(digest.snapshot?.time_us)).max().unwrap_or(i64::MAX);
    let latest_start_us =
        view.instances.iter().map(|instance| instance.info.started_us).filter(|&start_us| start_us <= last_us).max();
    view.instances.iter().filter(move |instance| {
        let last = last_digest(instance);
        // One that had ended when the youngest began would count twice, with its successor.
        Some(last.extent().end_us) > latest_start_us && latest.is_some_and(|latest| ran_until_end_of(last, latest))
    })
}

/// Both digests are the last that the view has of their instances.
fn ran_until_end_of(own: &Digest, latest: &Digest) -> bool {
    let allowed_us = match (own.is_last, latest.is_last) {
        (false, _) => own.recorded_us / own.segments.max(1) as i64 + MAX_DELAY_US,
        (true, true) => MAX_SHUTDOWN_US,
        (true, false) => 0,
    };
    latest.extent().end_us - own.extent().end_us <= allowed_us
}

fn sum_snapshots(view: &View, name: &str) -> Result<Sums> {
    let mut sums = empty_sums(view);
    let instances: Vec<_> = match name {
        columns::HELD_AT_FIRST => view.instances.iter().collect(),
        _ => last_with_snapshots(view).collect(),
    };
    let mut terms: Vec<_> = instances.into_iter().flat_map(|instance| snapshot_terms(view, instance, name)).collect();
    terms.sort_by_key(|(member, column, _)| (member.block, *column));
    for same in terms.chunk_by(|a, b| (a.0.block, a.1) == (b.0.block, b.1)) {
        let source = &view.blocks[same[0].0.block];
        let rows = source.block.rows(same[0].1)?;
        for (member, _, sign) in same {
            add_rows(&mut sums[source.dictionary], rows.of(member.index), *sign)?;
        }
    }
    Ok(sums)
}

/// `summary` is the view's. The trace has the query's metric as its only one.
pub fn trace_of(view: &View, summary: &Summary, query: &Query) -> Result<Trace> {
    let (column, info) = choose(view, query)?;
    let sums =
        if column.is_from_snapshots() { sum_snapshots(view, &column.name) } else { sum_column(view, &column.name) }?;
    let seconds = (column.merge() == Merge::Area).then(|| spans::seconds_of(&view.times_with(&column.name)));
    let value_of = |sum: i128| match seconds {
        Some(seconds) => (sum as f64 / seconds).round() as i64,
        None => sum.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
    };
    let wanted = sums.iter().map(|sums| sums.iter().map(|&sum| sum != 0).collect()).collect();
    let ExtractedCode { code, stacks, modules } = extract(&view.dictionaries, wanted);

    let thread = Thread { process: ProcessId(0), ..Thread::default() };
    let mut profile =
        Profile { code, processes: vec![Default::default()], threads: vec![thread], ..Profile::default() };
    let values = profile.totals.series_mut(Series::of_event(0));
    for (&sum, &stack) in sums.iter().flatten().zip(stacks.iter().flatten()).filter(|(sum, _)| **sum != 0) {
        profile.sites.push(Site { thread: ThreadId(0), stack });
        values.push(SeriesSum { amount: value_of(sum), entries: 1 });
    }
    let event = EventTotal { name: info.name.clone(), metric: info.name.clone(), samples: 1, period: 0 };
    profile.summary = Summary { events: vec![event], snapshot_totals: None, modules, ..summary.clone() };
    profile.contents.event_metrics = vec![info];
    Ok(Trace(TraceData::new(profile, None)))
}
