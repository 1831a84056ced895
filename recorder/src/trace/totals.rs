//! The figures for the summary that the recorder prints.

use rustc_hash::FxHashSet;

/// A figure is `None` if its kind of event was not recorded.
#[derive(Default)]
pub struct Totals {
    pub has_heap: bool,
    /// The mean number of bytes between two recorded blocks, or 0 if every block is recorded.
    pub sample_bytes: u64,
    /// The blocks as they were recorded, so only the samples if the heap is sampled.
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub cpu_samples: Option<u64>,
    pub waits: Option<u64>,
    /// Single-stepped instructions.
    pub steps: Option<u64>,
    /// Bytes of Intel PT packets.
    pub packet_bytes: Option<u64>,
    /// A process counts once, however many programs it runs.
    pub pids: FxHashSet<u32>,
    pub duration_ns: u64,
    pub peak_rss: Option<u64>,
}
