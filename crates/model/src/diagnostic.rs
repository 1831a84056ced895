//! The table of everything that a trace can say about its own quality.
//!
//! The recorder and the importers choose a row and write the message. Reports, `check` and the viewer learn from the
//! row how much it matters. Codes appear in `.mtrace` files and in the API, so a released one never changes.

/// The kinds of data that a trace can lose apart from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Blocks and direct mappings.
    Heap,
    /// RSS and PSS, which the kernel counts whatever the allocator.
    Resident,
    /// How long the program ran, and how it ended.
    Lifetime,
    /// Samples of CPU time and of other events.
    Samples,
    Waits,
    Flow,
    PageFaults,
}

const ALL_DATA: &[Data] =
    &[Data::Heap, Data::Resident, Data::Lifetime, Data::Samples, Data::Waits, Data::Flow, Data::PageFaults];
/// The recorder sees a program end even if it sees nothing else of it.
const ALL_BUT_LIFETIME: &[Data] =
    &[Data::Heap, Data::Resident, Data::Samples, Data::Waits, Data::Flow, Data::PageFaults];

/// What a diagnostic means for the figures of its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The figures are right, and this is worth knowing about them.
    Note,
    /// The figures are right, but cover only a part of the program's run.
    PartialRun,
    /// Some of this data is known to be missing, so the trace is incomplete. Figures from other data are right.
    DataLoss(&'static [Data]),
}

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiagnosticKind {
    pub code: &'static str,
    pub effect: Effect,
    /// Whether the viewer shows it above the charts even for a complete trace, because it explains what they show.
    pub is_prominent: bool,
    /// Whether it holds for the rest of a continuous recording, and not only for the segment in which it arose.
    pub is_lasting: bool,
}

impl DiagnosticKind {
    const fn new(code: &'static str, effect: Effect) -> Self {
        Self { code, effect, is_prominent: false, is_lasting: false }
    }

    const fn prominent(self) -> Self {
        Self { is_prominent: true, ..self }
    }

    const fn lasting(self) -> Self {
        Self { is_lasting: true, ..self }
    }

    /// The first row with this code. A trace from a newer recorder may have codes that this release does not know.
    pub fn with_code(code: &str) -> Option<Self> {
        DIAGNOSTICS.iter().copied().find(|kind| kind.code == code)
    }

    pub fn loses_data(self) -> bool {
        !self.lost_data().is_empty()
    }

    pub fn lost_data(self) -> &'static [Data] {
        match self.effect {
            Effect::DataLoss(data) => data,
            Effect::Note | Effect::PartialRun => &[],
        }
    }
}

/// Defines a constant for each row, and [`DIAGNOSTICS`] as the list of them all.
macro_rules! diagnostics {
    ($($(#[$doc:meta])+ $name:ident = $code:literal, $effect:ident $(($data:expr))? $(, $option:ident)*;)*) => {
        $($(#[$doc])+ pub const $name: DiagnosticKind = DiagnosticKind::new($code, Effect::$effect$(($data))?)$(.$option())*;)*

        /// Every row of the table.
        pub const DIAGNOSTICS: &[DiagnosticKind] = &[$($name),*];
    };
}

diagnostics! {
    // The extent of the recording.

    /// The recording began while the program ran, so earlier blocks are unknown.
    ATTACHED = "attached", PartialRun, prominent, lasting;
    /// A descendant of an attached process had ended before its turn came.
    ENDED_BEFORE_ATTACH = "ended_before_attach", Note;
    /// `--duration` or `--max-size` closed the trace.
    LIMIT_REACHED = "limit_reached", PartialRun;
    /// Some processes were still running when the trace was closed.
    STILL_RUNNING = "still_running", PartialRun;
    /// The trace has some segments of a continuous recording, and not all.
    SEGMENTS = "segments", PartialRun;
    /// Segments are missing between those that are there.
    MISSING_SEGMENTS = "missing_segments", DataLoss(ALL_DATA);
    /// Only roll-ups are left of a service's range, so its ends are rounded to hours or days.
    ROLLED_UP = "rolled_up", Note, prominent;
    /// The kernel killed a process for lack of memory.
    OOM_KILLED = "oom_killed", Note, prominent;

    // The file.

    /// The file ends too early.
    TRUNCATED = "truncated", DataLoss(ALL_DATA);
    /// A part of the file fails its checksum or cannot be decoded.
    DAMAGED = "damaged", DataLoss(ALL_DATA);
    /// Another tool's file is whole and has only zeros, which it also has if the tool could not see the program.
    NOTHING_MEASURED = "nothing_measured", DataLoss(ALL_DATA);
    /// Lines of a text format were not understood.
    SKIPPED_LINES = "skipped_lines", Note;
    /// Records of a binary format were not understood.
    SKIPPED_RECORDS = "skipped_records", Note;
    /// perf's own messages follow the records.
    TRAILING_TEXT = "trailing_text", Note;
    /// Values with a fraction were rounded.
    ROUNDED = "rounded", Note;
    /// Folded stacks have two values each.
    TWO_COLUMNS = "two_columns", Note, prominent;
    /// The times of samples go back, so the timeline is wrong.
    UNORDERED_TIMES = "unordered_times", Note, prominent;
    /// Samples have one id, so threads cannot be grouped into processes.
    THREADS_AS_PROCESSES = "threads_as_processes", Note;
    /// A profile refers to strings or locations that it does not define.
    UNDEFINED_NAMES = "undefined_names", DataLoss(ALL_DATA);

    // The heap.

    /// Events were dropped before they reached the file.
    LOST_EVENTS = "lost_events", DataLoss(ALL_BUT_LIFETIME);
    /// The program has an allocator whose calls were not recorded.
    UNSEEN_ALLOCATOR = "unseen_allocator", DataLoss(&[Data::Heap]);
    /// A process of the tree ran without being recorded.
    UNSEEN_PROCESS = "unseen_process", DataLoss(ALL_BUT_LIFETIME);
    /// An address was allocated again without a recorded free.
    MISSED_FREES = "missed_frees", DataLoss(&[Data::Heap]);
    /// A heaptrack file frees blocks that it never allocated.
    UNMATCHED_FREES = "unmatched_frees", DataLoss(&[Data::Heap]);
    /// RSS was not sampled for a while, but the kernel's high-water marks confirm its peak.
    RSS_PAUSED = "rss_paused", Note, prominent;
    /// RSS was not sampled for a while, and its peak may have been higher then.
    RSS_MISSED = "rss_missed", DataLoss(&[Data::Resident]);
    /// A process's shares of its pages could not be read, so PSS counts them in full.
    PSS_UNREADABLE = "pss_unreadable", Note, prominent, lasting;
    /// The heap was sampled, so its figures are estimates.
    ESTIMATED = "estimated", Note;
    /// The sampled heap has blocks that the program reported. They would not end with a pool, but none was seen.
    SAMPLED_REPORTS = "sampled_reports", Note;
    /// The sampled heap has reported blocks within pools, so both count, and the ends of the blocks may be missing.
    SAMPLED_POOLS = "sampled_pools", DataLoss(&[Data::Heap]);
    /// The format keeps only snapshots, so the true peak may be higher.
    SNAPSHOTS = "snapshots", Note;
    /// The heap is known only at the moments of an allocator's dumps.
    HEAP_DUMPS = "heap_dumps", Note, prominent;
    /// The highest snapshot has no stacks.
    PEAK_WITHOUT_STACKS = "peak_without_stacks", Note, prominent;

    // Snapshots of the pointers between blocks.

    /// A snapshot could not be taken.
    NO_SNAPSHOT = "no_snapshot", Note, prominent;
    /// Most of a process's memory is no part of the heap that its snapshot has walked.
    OUTSIDE_HEAP = "outside_heap", Note, prominent;

    // Stacks and their names.

    /// `--check-stacks` found no difference from the system unwinder.
    STACKS_AGREE = "stacks_agree", Note;
    /// `--check-stacks` found stacks that differ from the system unwinder's.
    STACKS_DIFFER = "stacks_differ", Note;
    /// Many stacks could not be followed to their root.
    TRUNCATED_STACKS = "truncated_stacks", Note;
    /// Samples were recorded without their callers.
    NO_CALL_GRAPH = "no_call_graph", Note;
    /// The format has the costs of calls, and no stacks.
    CALLS_WITHOUT_STACKS = "calls_without_stacks", Note, prominent;
    /// The recorder could not keep a copy of a binary that may vanish.
    BINARY_NOT_KEPT = "binary_not_kept", Note, lasting;
    /// The file at a module's path is another build than the recorded one.
    BINARY_CHANGED = "binary_changed", Note, prominent;
    /// No file was found for a module.
    MISSING_SYMBOLS = "missing_symbols", Note;
    /// A module's file names only its exported functions.
    STRIPPED = "stripped", Note;
    /// A file with a module's debug information cannot be read, in whole or in part.
    DAMAGED_SYMBOLS = "damaged_symbols", Note, prominent;
    /// A `.dwo` or dwz file that a module refers to was not found.
    MISSING_SPLIT_DWARF = "missing_split_dwarf", Note, prominent;
    /// A module's `.dwo` or `.dwp` file is from another build.
    STALE_SPLIT_DWARF = "stale_split_dwarf", Note, prominent;
    /// The trace has no build id with which to check a module's file.
    UNVERIFIED_SYMBOLS = "unverified_symbols", Note, prominent;

    // CPU samples and waits.

    /// perf dropped CPU samples.
    LOST_SAMPLES = "lost_samples", DataLoss(&[Data::Samples]);
    /// perf dropped samples of page faults.
    LOST_PAGE_FAULTS = "lost_page_faults", DataLoss(&[Data::PageFaults]);
    /// A Python interpreter has only native frames, in all stacks or in those of samples.
    NO_PYTHON_FRAMES = "no_python_frames", Note, prominent;
    /// A process has generated code, and no perf map that names it.
    UNNAMED_GENERATED_CODE = "unnamed_generated_code", Note, prominent;
    /// Page faults in the kernel, or the sizes of huge pages, are not known.
    PARTIAL_PAGE_FAULTS = "partial_page_faults", Note, prominent, lasting;
    /// perf dropped the stacks of waits.
    LOST_WAIT_STACKS = "lost_wait_stacks", DataLoss(&[Data::Waits]);
    /// perf dropped context switches or mappings. Only switches say whose packets are there, and whose are missing.
    LOST_SWITCHES = "lost_switches", DataLoss(&[Data::Samples, Data::Waits, Data::Flow]);
    /// The kernel paused the recorder's sampling, and that CPU time is missing.
    THROTTLED = "throttled", DataLoss(&[Data::Samples]);
    /// The kernel paused sampling in an imported perf.data file. Its totals are still those that perf reports.
    THROTTLED_IMPORT = "throttled", Note;
    /// Samples were taken by frequency without their periods, so their weights are uncertain.
    UNKNOWN_PERIODS = "unknown_periods", Note, prominent;
    /// Locked memory is short, so the copies of stacks are shorter than usual.
    SMALL_BUFFERS = "small_buffers", Note, lasting;
    /// The recorder was not permitted to sample the kernel.
    USER_TIME_ONLY = "user_time_only", Note, prominent, lasting;
    /// The recorder was not permitted to take the stacks of waits.
    NO_WAIT_STACKS = "no_wait_stacks", Note, prominent, lasting;

    // Control flow.

    /// No instruction could be followed.
    NO_FLOW = "no_flow", DataLoss(&[Data::Flow]);
    /// Control flow is missing in some places.
    FLOW_GAP = "flow_gap", DataLoss(&[Data::Flow]);
    /// `--flow-function` did not find its function, or it never ran.
    FLOW_FUNCTION = "flow_function", DataLoss(&[Data::Flow]);
    /// Stepping stopped at `--flow-limit`.
    STEP_LIMIT = "step_limit", DataLoss(&[Data::Flow]);
    /// The recorder lost control of a thread that it was stepping, or of Intel PT.
    TRACE_FAILED = "trace_failed", DataLoss(&[Data::Flow]);
    /// Locked memory is short or the CPUs are many, so a snapshot holds less than was asked for.
    SMALL_FLOW_BUFFER = "small_flow_buffer", Note;
    /// Some CPUs' buffers reach further back than others.
    FLOW_OVERWRITTEN = "flow_overwritten", Note, prominent;
    /// The kernel's own control flow is left out.
    KERNEL_FLOW = "kernel_flow", Note;
    /// The file has a hardware trace of another kind than Intel PT.
    HARDWARE_TRACE = "hardware_trace", Note;
    /// The packets come from a buffer that may have overwritten its start.
    WRAPPED = "wrapped", Note;
    /// The packets have too few timestamps to time short calls.
    COARSE_TIMES = "coarse_times", Note, prominent;
    /// The packets have no timestamps, so the clock counts instructions.
    UNTIMED_FLOW = "untimed_flow", Note;
    /// The processor's base frequency is not known.
    UNCERTAIN_TIMES = "uncertain_times", Note;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_leads_back_to_its_row() {
        for kind in DIAGNOSTICS.iter().filter(|kind| **kind != THROTTLED_IMPORT) {
            assert_eq!(DiagnosticKind::with_code(kind.code), Some(*kind));
        }
        assert_eq!(DiagnosticKind::with_code("from_a_later_release"), None);
    }
}
