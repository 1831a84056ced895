//! What a trace can answer. Importers declare it, so that no query or finding needs to know the source format.

use memtrace_model::summary::MetricInfo;
use serde::{Deserialize, Serialize};

use super::call_graph::CallGraph;
use super::mapped_moment::EarlierMoment;

/// How much a format knows about the heap, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum HeapDetail {
    #[default]
    None,
    /// Live bytes at some moments, of which few have stacks.
    Snapshots,
    /// Live bytes by stack at some moments while the program ran.
    Dumps,
    /// Live bytes by stack at the peak and at the exit, without times.
    Totals,
    /// Every allocation and free, but not which block a free ends.
    Events,
    /// Every allocation and free, with the block's address.
    Blocks,
}

/// The facts about a trace that its summary does not hold. They are stored in the index.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    pub heap: HeapDetail,
    /// The mean distance between heap samples, or 0 if every block was recorded.
    pub sample_bytes: u64,
    /// Whether a format without single events has each stack's sums of allocations.
    pub has_allocation_totals: bool,
    /// Whether there are enough dumps, spread evenly enough, to judge growth by.
    pub has_dense_dumps: bool,
    /// Only for a format that has the costs of calls instead of stacks.
    pub call_graph: Option<CallGraph>,
    /// Whether frees name their blocks, and the clock ticks often enough to tell how long a block lived.
    pub has_block_lifetimes: bool,
    pub has_mappings: bool,
    /// Whether processes and threads are told apart.
    pub has_threads: bool,
    /// Whether the format says how the program ended. If it does, a trace without an exit is of a running program.
    pub records_exit: bool,
    /// One for each of the summary's events.
    pub event_metrics: Vec<MetricInfo>,
    /// The index of the event that the file names as its default.
    pub preferred_event: Option<usize>,
    /// The index of the event that stands for blocked time. The history has it as slices instead of entries.
    pub waits: Option<usize>,
    /// Whether its snapshots have blocks that were not recorded, and so have no stack.
    pub has_unrecorded_blocks: bool,
    /// Whether some process has several snapshots.
    pub has_snapshot_pairs: bool,
    /// When pinned pages were counted.
    pub pinned_ns: Option<u64>,
    /// When direct mappings are shown by default, unless that is the end.
    pub mapped_moment: Option<EarlierMoment>,
    /// Whether the time 0 has only what was live before the trace began.
    pub has_opening: bool,
    /// For a service: the wall-clock time of the time 0, in microseconds since 1970.
    pub service_start_us: Option<i64>,
}

impl Contents {
    pub fn counts_allocations(&self) -> bool {
        self.heap >= HeapDetail::Events || self.has_allocation_totals
    }
}
