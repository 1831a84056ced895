//! The table of metrics that memtrace knows by name.
//!
//! Reports, trends, the catalogue and the viewer take all that they know of a metric from its row here. The analysis
//! crate computes the values. A trace may also have metrics of its own, such as a perf event, which have no row.

use serde::Serialize;

use crate::summary::{MetricInfo, Summary};
use crate::units::Unit;

/// Indexes [`METRICS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    PeakBytes,
    LeakedBytes,
    LiveBytes,
    GrowthBytes,
    AllocatedBytes,
    Allocations,
    Temporary,
    MappedBytes,
    PinnedBytes,
    HeldBytes,
    HeldGrowth,
    UnreachableBytes,
    SnapshotBytes,
    DuplicateBytes,
    ZeroBytes,
    FlowTime,
    Instructions,
    Calls,
    CpuTime,
    WaitTime,
    TouchedBytes,
    Samples,
    PeakRss,
    PeakPss,
    Duration,
}

/// The kind of measurement that a metric comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Calls of the allocator. These figures are estimates if the heap was sampled.
    Heap,
    /// Mappings and resident pages.
    Pages,
    /// Snapshots of the pointers between blocks.
    Snapshot,
    Flow,
    Cpu,
    Waits,
    /// Samples of page faults.
    PageFaults,
    /// The counts of a folded stacks file.
    Samples,
    /// The run as a whole. These figures have no stacks, and serve only `check` and trends.
    Run,
}

impl Source {
    /// The option of `memtrace-record` that turns the source on, if it is off by default.
    pub fn recorder_flag(self) -> Option<&'static str> {
        match self {
            Self::Snapshot => Some("--snapshot"),
            Self::Flow => Some("--flow"),
            Self::Cpu => Some("--cpu"),
            Self::Waits => Some("--waits"),
            Self::PageFaults => Some("--page-faults"),
            Self::Heap | Self::Pages | Self::Samples | Self::Run => None,
        }
    }
}

/// How a metric's values combine over time and over hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregation {
    /// A count or a time, which adds up over both.
    Sum,
    /// The state at the end of a range, which adds up over hosts but not over time.
    Level,
    /// The difference of two levels. It adds up over both, but may be negative, so a share of it means nothing.
    Change,
    /// The highest level, which adds up over neither.
    Peak,
    /// The state at a moment that the analysis chose. No two traces share that moment, so it is not compared.
    Moment,
}

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct MetricSpec {
    pub metric: Metric,
    /// As the command line, the API and links write it.
    pub name: &'static str,
    /// What the stacks are weighed by, for menus and table headings.
    pub label: &'static str,
    /// What the total is called, as a headline figure or in a trend.
    pub title: &'static str,
    pub unit: Unit,
    pub source: Source,
    pub aggregation: Aggregation,
    /// Reads the total off a summary. The server keeps trends, also for each function, of the metrics that have this.
    pub total: Option<fn(&Summary) -> Option<u64>>,
}

/// In the order of a trace's menu, so the first that a trace has is its default.
pub const METRICS: &[MetricSpec] = &[
    MetricSpec {
        metric: Metric::PeakBytes,
        name: "peak_bytes",
        label: "Live at the peak",
        title: "Peak heap",
        unit: Unit::Bytes,
        source: Source::Heap,
        aggregation: Aggregation::Peak,
        total: Some(|summary| Some(summary.heap.as_ref()?.peak_bytes)),
    },
    MetricSpec {
        metric: Metric::LeakedBytes,
        name: "leaked_bytes",
        label: "Allocated and not freed",
        title: "Not freed",
        unit: Unit::Bytes,
        source: Source::Heap,
        aggregation: Aggregation::Level,
        total: Some(|summary| summary.heap.as_ref()?.leaked_bytes),
    },
    MetricSpec {
        metric: Metric::LiveBytes,
        name: "live_bytes",
        label: "Live at the end",
        title: "Live heap",
        unit: Unit::Bytes,
        source: Source::Heap,
        aggregation: Aggregation::Level,
        total: None,
    },
    MetricSpec {
        metric: Metric::GrowthBytes,
        name: "growth_bytes",
        label: "Net growth",
        title: "Net growth",
        unit: Unit::Bytes,
        source: Source::Heap,
        aggregation: Aggregation::Change,
        total: None,
    },
    MetricSpec {
        metric: Metric::AllocatedBytes,
        name: "allocated_bytes",
        label: "Bytes allocated",
        title: "Bytes allocated",
        unit: Unit::Bytes,
        source: Source::Heap,
        aggregation: Aggregation::Sum,
        total: Some(|summary| summary.heap.as_ref()?.allocated_bytes),
    },
    MetricSpec {
        metric: Metric::Allocations,
        name: "allocations",
        label: "Allocations",
        title: "Allocations",
        unit: Unit::Count,
        source: Source::Heap,
        aggregation: Aggregation::Sum,
        total: Some(|summary| summary.heap.as_ref()?.allocations),
    },
    MetricSpec {
        metric: Metric::Temporary,
        name: "temporary",
        label: "Temporary allocations",
        title: "Temporary",
        unit: Unit::Count,
        source: Source::Heap,
        aggregation: Aggregation::Sum,
        total: Some(|summary| summary.heap.as_ref()?.temporary),
    },
    MetricSpec {
        metric: Metric::MappedBytes,
        name: "mapped_bytes",
        label: "Mapped directly",
        title: "Mapped directly",
        unit: Unit::Bytes,
        source: Source::Pages,
        aggregation: Aggregation::Level,
        total: None,
    },
    MetricSpec {
        metric: Metric::PinnedBytes,
        name: "pinned_bytes",
        label: "Pages pinned",
        title: "Pages pinned",
        unit: Unit::Bytes,
        source: Source::Pages,
        aggregation: Aggregation::Moment,
        total: None,
    },
    MetricSpec {
        metric: Metric::HeldBytes,
        name: "held_bytes",
        label: "Held, by holder",
        title: "Held",
        unit: Unit::Bytes,
        source: Source::Snapshot,
        aggregation: Aggregation::Level,
        total: None,
    },
    MetricSpec {
        metric: Metric::HeldGrowth,
        name: "held_growth_bytes",
        label: "Growth, by holder",
        title: "Growth by holder",
        unit: Unit::Bytes,
        source: Source::Snapshot,
        aggregation: Aggregation::Change,
        total: None,
    },
    MetricSpec {
        metric: Metric::UnreachableBytes,
        name: "unreachable_bytes",
        label: "Unreachable",
        title: "Unreachable",
        unit: Unit::Bytes,
        source: Source::Snapshot,
        aggregation: Aggregation::Level,
        total: Some(|summary| Some(summary.snapshot_totals.as_ref()?.unreachable_bytes)),
    },
    MetricSpec {
        metric: Metric::SnapshotBytes,
        name: "snapshot_bytes",
        label: "Live in the snapshot",
        title: "In the snapshot",
        unit: Unit::Bytes,
        source: Source::Snapshot,
        aggregation: Aggregation::Level,
        total: None,
    },
    MetricSpec {
        metric: Metric::DuplicateBytes,
        name: "duplicate_bytes",
        label: "Copies of other blocks",
        title: "Duplicates",
        unit: Unit::Bytes,
        source: Source::Snapshot,
        aggregation: Aggregation::Level,
        total: None,
    },
    MetricSpec {
        metric: Metric::ZeroBytes,
        name: "zero_bytes",
        label: "Zero or untouched",
        title: "Zeros",
        unit: Unit::Bytes,
        source: Source::Snapshot,
        aggregation: Aggregation::Level,
        total: None,
    },
    MetricSpec {
        metric: Metric::FlowTime,
        name: "flow_ns",
        label: "Time in traced calls",
        title: "Traced time",
        unit: Unit::Nanoseconds,
        source: Source::Flow,
        aggregation: Aggregation::Sum,
        total: None,
    },
    MetricSpec {
        metric: Metric::Instructions,
        name: "instructions",
        label: "Instructions",
        title: "Instructions",
        unit: Unit::Count,
        source: Source::Flow,
        aggregation: Aggregation::Sum,
        total: Some(|summary| match &summary.flow {
            Some(flow) => Some(flow.instructions),
            // perf has an event of the same name.
            None => event_total(summary, Metric::Instructions),
        }),
    },
    MetricSpec {
        metric: Metric::Calls,
        name: "calls",
        label: "Calls",
        title: "Calls",
        unit: Unit::Count,
        source: Source::Flow,
        aggregation: Aggregation::Sum,
        total: Some(|summary| Some(summary.flow.as_ref()?.calls)),
    },
    MetricSpec {
        metric: Metric::CpuTime,
        name: "cpu_ns",
        label: "CPU time",
        title: "CPU time",
        unit: Unit::Nanoseconds,
        source: Source::Cpu,
        aggregation: Aggregation::Sum,
        total: Some(|summary| event_total(summary, Metric::CpuTime)),
    },
    MetricSpec {
        metric: Metric::WaitTime,
        name: "wait_ns",
        label: "Time blocked",
        title: "Time blocked",
        unit: Unit::Nanoseconds,
        source: Source::Waits,
        aggregation: Aggregation::Sum,
        total: Some(|summary| event_total(summary, Metric::WaitTime)),
    },
    MetricSpec {
        metric: Metric::TouchedBytes,
        name: "touched_bytes",
        label: "Pages first touched, estimated",
        title: "Pages first touched",
        unit: Unit::Bytes,
        source: Source::PageFaults,
        aggregation: Aggregation::Sum,
        total: Some(|summary| event_total(summary, Metric::TouchedBytes)),
    },
    MetricSpec {
        metric: Metric::Samples,
        name: "samples",
        label: "samples",
        title: "Samples",
        unit: Unit::Count,
        source: Source::Samples,
        aggregation: Aggregation::Sum,
        total: Some(|summary| event_total(summary, Metric::Samples)),
    },
    MetricSpec {
        metric: Metric::PeakRss,
        name: "peak_rss_bytes",
        label: "Peak RSS",
        title: "Peak RSS",
        unit: Unit::Bytes,
        source: Source::Run,
        aggregation: Aggregation::Peak,
        total: Some(|summary| summary.peak_rss_bytes),
    },
    MetricSpec {
        metric: Metric::PeakPss,
        name: "peak_pss_bytes",
        label: "Peak PSS",
        title: "Peak PSS",
        unit: Unit::Bytes,
        source: Source::Run,
        aggregation: Aggregation::Peak,
        total: Some(|summary| summary.peak_pss_bytes),
    },
    MetricSpec {
        metric: Metric::Duration,
        name: "duration_ns",
        label: "Duration",
        title: "Duration",
        unit: Unit::Nanoseconds,
        source: Source::Run,
        aggregation: Aggregation::Sum,
        total: Some(|summary| Some(summary.duration_ns).filter(|&time| time > 0)),
    },
];

/// All metrics, in the order of headline figures and of the trend's menu. A new metric comes last unless it is listed.
pub fn in_display_order() -> impl Iterator<Item = Metric> {
    use Metric::*;
    const FIRST: [Metric; 12] = [
        PeakBytes,
        LeakedBytes,
        UnreachableBytes,
        Allocations,
        AllocatedBytes,
        Temporary,
        PeakRss,
        PeakPss,
        Duration,
        CpuTime,
        WaitTime,
        Calls,
    ];
    FIRST.into_iter().chain(Metric::all().filter(|metric| !FIRST.contains(metric)))
}

fn event_total(summary: &Summary, metric: Metric) -> Option<u64> {
    summary.events.iter().find(|event| event.metric == metric.name())?.period.try_into().ok()
}

impl Metric {
    pub fn all() -> impl Iterator<Item = Self> {
        METRICS.iter().map(|spec| spec.metric)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|metric| metric.name() == name)
    }

    pub const fn spec(self) -> &'static MetricSpec {
        &METRICS[self as usize]
    }

    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    pub const fn source(self) -> Source {
        self.spec().source
    }

    /// Whether its cost can be split by stack and function.
    pub fn has_stacks(self) -> bool {
        self.source() != Source::Run
    }

    /// Whether its stacks are chains of holders, and not of calls.
    pub fn is_by_holder(self) -> bool {
        matches!(self, Self::HeldBytes | Self::HeldGrowth)
    }

    /// Whether the server keeps its totals over commits.
    pub fn has_trend(self) -> bool {
        self.spec().total.is_some()
    }

    /// `None` if the trace did not measure it, or the summary does not hold it.
    pub fn total(self, summary: &Summary) -> Option<u64> {
        self.spec().total?(summary)
    }

    /// As a summary lists it. For memory and waits the runtime's frames are folded, since who called malloc or took a
    /// lock matters more than how that works. Time in memcpy is worth seeing as such.
    pub fn info(self) -> MetricInfo {
        let MetricSpec { name, label, unit, source, .. } = *self.spec();
        let folds =
            matches!(source, Source::Heap | Source::Pages | Source::Snapshot | Source::Waits | Source::PageFaults);
        MetricInfo { name: name.into(), label: label.into(), unit, folds, is_at_peak: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::summary::{EventTotal, Heap};

    #[test]
    fn each_row_is_found_by_its_metric_and_by_its_name() {
        for (index, spec) in METRICS.iter().enumerate() {
            assert_eq!(spec.metric as usize, index, "{} is out of order", spec.name);
            assert_eq!(Metric::named(spec.name), Some(spec.metric));
        }
    }

    #[test]
    fn a_total_that_was_not_measured_is_missing() {
        let summary = Summary {
            heap: Some(Heap { peak_bytes: 7, allocations: Some(0), ..Heap::default() }),
            events: vec![EventTotal { name: "cpu-clock".into(), metric: "cpu_ns".into(), samples: 1, period: 9 }],
            ..Summary::default()
        };
        let totals: Vec<_> =
            Metric::all().filter_map(|metric| Some((metric.name(), metric.total(&summary)?))).collect();
        assert_eq!(totals, [("peak_bytes", 7), ("allocations", 0), ("cpu_ns", 9)]);
    }
}
