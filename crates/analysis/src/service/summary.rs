//! The summary of a view, in the form of a trace's.

use std::collections::{BTreeMap, BTreeSet};

use memtrace_model::diagnostic::{self, DiagnosticKind};
use memtrace_model::service::ServiceRange;
use memtrace_model::summary::{Diagnostic, EventTotal, Fact, Heap, Summary};
use memtrace_model::units::{bytes, counted};

use super::columns::{self, Merge};
use super::events::{events, missing_segments};
use super::spans::{self, format_time};
use super::tiers::Coverage;
use super::view::View;
use super::{sums, timeline};

pub const FORMAT: &str = "service";
const MAX_SNAPSHOTS: usize = 500;

/// Without findings, which `judge` adds. It needs no dictionaries.
pub fn summary(view: &View) -> Summary {
    let metrics = sums::metrics(view);
    let total_of = |name: &str| {
        let value_of = |member| Some(sums::scaled(view.total(member, name)?.value, view.area_scale(member)));
        view.members().filter_map(value_of).reduce(|a, b| a + b)
    };
    let count_of = |name| total_of(name).map(|total| total.clamp(0, u64::MAX.into()) as u64);
    let is_event = |name: &str| ![columns::GROWTH, columns::ALLOCATED, columns::ALLOCATIONS].contains(&name);
    let of_events = metrics.iter().filter(|(column, _)| column.merge() == Merge::Sum && is_event(&column.name));
    let events_totals = of_events.map(|(column, _)| EventTotal {
        name: column.name.clone(),
        metric: column.name.clone(),
        samples: view.members().filter_map(|member| Some(view.total(member, &column.name)?.samples)).sum(),
        period: total_of(&column.name).unwrap_or(0),
    });
    let peaks = timeline::peaks(view);
    let heap = peaks.heap.map(|(peak_bytes, time_ns)| Heap {
        allocations: count_of(columns::ALLOCATIONS),
        allocated_bytes: count_of(columns::ALLOCATED),
        peak_bytes,
        peak_ns: Some(time_ns),
        ..Heap::default()
    });
    let spans_of = |members: &mut dyn Iterator<Item = _>| {
        spans::union(members.flat_map(|member| view.digest(member).spans.clone()))
    };
    let range = ServiceRange {
        name: view.scope.name.clone(),
        project: view.scope.project.clone(),
        since: format_time(view.scope.range.start),
        until: format_time(view.scope.range.end),
        instance_seconds: view
            .instances
            .iter()
            .map(|instance| spans::seconds_of(&spans_of(&mut instance.members.iter().copied())))
            .sum(),
        recorded_seconds: spans::seconds_of(&spans_of(&mut view.members())),
        mean_live_bytes: total_of(columns::LIVE)
            .map(|area| (area as f64 / spans::seconds_of(&view.times_with(columns::LIVE))).round() as u64),
        labels: view.labels.clone(),
        events: events(view),
    };
    let mut summary = Summary {
        format: FORMAT.into(),
        complete: true,
        duration_ns: view.length_ns(),
        estimated: view.sample_bytes() > 0,
        heap,
        events: events_totals.collect(),
        command: Some(view.scope.name.clone()),
        header: facts(view, &range),
        metrics: metrics.iter().map(|(_, info)| info.clone()).collect(),
        timed: true,
        peak_rss_bytes: peaks.resident,
        processes: view.instances.len() as u64,
        service: Some(range),
        ..Summary::default()
    };
    add_snapshots(view, &mut summary);
    add_diagnostics(view, &mut summary);
    summary
}

/// Gives the summary of `whole` the figures of a part of its range. Times still count from the start of the whole.
pub fn narrow(of_whole: Summary, whole: &View, part: &View) -> Summary {
    let Summary { mut heap, events, mut snapshots, snapshot_totals, peak_rss_bytes, processes, service, .. } =
        summary(part);
    let offset_ns = whole.offset_ns(part.scope.range.start);
    let times =
        heap.iter_mut().flat_map(|heap| &mut heap.peak_ns).chain(snapshots.iter_mut().map(|found| &mut found.time_ns));
    times.for_each(|time_ns| *time_ns += offset_ns);
    let service = of_whole.service.clone().zip(service).map(|(whole, part)| {
        let ServiceRange { instance_seconds, recorded_seconds, mean_live_bytes, .. } = part;
        ServiceRange { instance_seconds, recorded_seconds, mean_live_bytes, ..whole }
    });
    Summary { heap, events, snapshots, snapshot_totals, peak_rss_bytes, processes, service, ..of_whole }
}

fn facts(view: &View, range: &ServiceRange) -> Vec<Fact> {
    let filters = view
        .scope
        .labels
        .iter()
        .map(|filter| format!("{}{}={}", filter.key, if filter.is_negated { "!" } else { "" }, filter.value));
    let facts = [
        ("since", range.since.clone()),
        ("until", range.until.clone()),
        ("labels", filters.collect::<Vec<_>>().join(" ")),
        ("program", view.instances.last().map(|instance| instance.info.command.clone()).unwrap_or_default()),
    ];
    facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| Fact { name: name.into(), value })
        .collect()
}

fn add_snapshots(view: &View, summary: &mut Summary) {
    for instance in &view.instances {
        let marks = instance.members.iter().filter_map(|&member| view.digest(member).snapshot);
        summary.snapshots.extend(marks.map(|mark| mark.info(instance.info.pid, view.offset_ns(mark.time_us))));
    }
    summary.snapshots.sort_by_key(|snapshot| snapshot.time_ns);
    let stride = summary.snapshots.len().div_ceil(MAX_SNAPSHOTS).max(1);
    summary.snapshots = summary.snapshots.iter().rev().step_by(stride).rev().cloned().collect();
    summary.snapshot_totals = sums::snapshot_totals(view);
}

pub(super) fn diagnose(summary: &mut Summary, code: &str, message: String) {
    summary.complete &= DiagnosticKind::with_code(code).is_some_and(|kind| !kind.loses_data());
    summary.diagnostics.push(Diagnostic { code: code.into(), message });
}

fn add_diagnostics(view: &View, summary: &mut Summary) {
    if summary.estimated {
        let message =
            format!("heap figures are estimates, from one sample per {} allocated", bytes(view.sample_bytes()));
        diagnose(summary, diagnostic::ESTIMATED.code, message);
    }
    if view.members().any(|member| view.blocks[member.block].coverage == Coverage::Rounded) {
        let message = "only roll-ups are left of this range's ends, so the figures are those of whole hours or days";
        diagnose(summary, diagnostic::ROLLED_UP.code, message.into());
    }
    let missing: Vec<_> =
        view.instances.iter().map(|instance| missing_segments(view, instance)).filter(|&count| count > 0).collect();
    if !missing.is_empty() {
        let (segments, instances) =
            (counted(missing.iter().sum(), "segment"), counted(missing.len() as u64, "instance"));
        let message =
            format!("{segments} of {instances} were dropped, or have not arrived; the timeline marks the gaps");
        diagnose(summary, diagnostic::MISSING_SEGMENTS.code, message);
    }
    let mut by_code = BTreeMap::<&str, (String, BTreeSet<&str>)>::new();
    for instance in &view.instances {
        for note in instance.members.iter().flat_map(|&member| &view.digest(member).notes) {
            let first = || (format!("{}: {}", instance.info.host(), note.message), BTreeSet::new());
            by_code.entry(&note.code).or_insert_with(first).1.insert(&instance.info.id);
        }
    }
    for (code, (message, instances)) in by_code {
        let others = (instances.len() > 1)
            .then(|| format!(" (likewise in {})", counted(instances.len() as u64 - 1, "other instance")));
        diagnose(summary, code, message + &others.unwrap_or_default());
    }
}
