use memtrace_model::api::{Query, given};
use memtrace_model::summary::{CPU_METRIC, FLOW_METRICS, MetricInfo, WAIT_METRIC};
use memtrace_model::units::{Unit, duration};

use crate::ledger::Series;
use crate::profile::{HeapDetail, Profile};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    Peak,
    Leaked,
    Live,
    Growth,
    AllocatedBytes,
    Allocations,
    Temporary,
    Mapped,
    Pinned,
    Flow(Series),
    /// The weights of the summary's event at this index.
    Event(usize),
    SampleCount(usize),
}

const HEAP: [(Metric, &str, &str, Unit, HeapDetail); 7] = [
    (Metric::Peak, "peak_bytes", "Live at the peak", Unit::Bytes, HeapDetail::Snapshots),
    (Metric::Leaked, "leaked_bytes", "Allocated and not freed", Unit::Bytes, HeapDetail::Snapshots),
    (Metric::Live, "live_bytes", "Live at the end", Unit::Bytes, HeapDetail::Snapshots),
    (Metric::Growth, "growth_bytes", "Net growth", Unit::Bytes, HeapDetail::Snapshots),
    (Metric::AllocatedBytes, "allocated_bytes", "Bytes allocated", Unit::Bytes, HeapDetail::Events),
    (Metric::Allocations, "allocations", "Allocations", Unit::Count, HeapDetail::Events),
    (Metric::Temporary, "temporary", "Temporary allocations", Unit::Count, HeapDetail::Events),
];

/// The default comes first.
pub fn available(profile: &Profile) -> Vec<(Metric, MetricInfo)> {
    let info = |name: &str, label: &str, unit| MetricInfo {
        name: name.into(),
        label: label.into(),
        unit,
        folds: !FLOW_METRICS.contains(&name),
    };
    let heap = HEAP.into_iter().filter(|(.., needs)| profile.contents.heap >= *needs);
    let mut all: Vec<_> = heap.map(|(metric, name, label, unit, _)| (metric, info(name, label, unit))).collect();
    if profile.summary.estimated {
        // Samples do not show what their thread did in between.
        all.retain(|(metric, _)| *metric != Metric::Temporary);
        all.iter_mut().for_each(|(_, info)| info.label.push_str(", estimated"));
    }
    if profile.contents.has_mappings {
        all.push((Metric::Mapped, info("mapped_bytes", "Mapped directly", Unit::Bytes)));
    }
    if let Some(time_ns) = profile.contents.pinned_ns {
        all.push((
            Metric::Pinned,
            info("pinned_bytes", &format!("Pages pinned at {}", duration(time_ns)), Unit::Bytes),
        ));
    }
    if let Some(flow) = &profile.summary.flow {
        all.extend(
            flow.time_ns
                .map(|_| (Metric::Flow(Series::FLOW_TIME), info("flow_ns", "Time in traced calls", Unit::Nanoseconds))),
        );
        all.push((Metric::Flow(Series::INSTRUCTIONS), info("instructions", "Instructions", Unit::Count)));
        all.push((Metric::Flow(Series::CALLS), info("calls", "Calls", Unit::Count)));
    }
    let mut events: Vec<_> = profile.contents.event_metrics.iter().cloned().enumerate().collect();
    events.sort_by_key(|(index, info)| {
        (
            profile.summary.events[*index].samples == 0,
            profile.contents.preferred_event != Some(*index),
            info.name != CPU_METRIC,
        )
    });
    all.extend(events.into_iter().map(|(index, info)| (Metric::Event(index), info)));
    all
}

pub fn choose(profile: &Profile, query: &Query) -> Result<(Metric, MetricInfo)> {
    let all = available(profile);
    let Some(name) = given(&query.metric) else {
        return all.into_iter().next().ok_or_else(|| Error::Query("this trace holds no measurements".into()));
    };
    // An event that is offered as `cpu_ns` also answers to its own name.
    let event = profile.summary.events.iter().position(|event| event.name == name).map(Metric::Event);
    let found =
        all.iter().find(|(_, info)| info.name == name).or(all.iter().find(|(metric, _)| Some(*metric) == event));
    found.cloned().ok_or_else(|| {
        let names: Vec<_> = all.iter().map(|(_, info)| info.name.as_str()).collect();
        let remedy = match name {
            CPU_METRIC => ". Record with --cpu",
            WAIT_METRIC => ". Record with --waits",
            _ if FLOW_METRICS.contains(&name) => ". Record with --flow",
            _ => "",
        };
        Error::Query(format!("this trace has no metric {name:?}; it has: {}{remedy}", names.join(", ")))
    })
}
