//! What `memtrace report --json` prints. `docs/api.md` describes the fields.

use serde::{Deserialize, Serialize};

use crate::diagnostic::{ATTACHED, Data, DiagnosticKind, Effect};
use crate::finding::{Finding, GrowthVerdict, Unjudged};
use crate::names::file_name;
use crate::service::ServiceRange;
use crate::snapshot::{SnapshotInfo, SnapshotTotals};
use crate::units::{DUMP_SUFFIX, Unit, duration};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Summary {
    pub format: String,
    /// False when data is known to be missing.
    pub complete: bool,
    pub diagnostics: Vec<Diagnostic>,
    pub duration_ns: u64,
    /// Only for a part of a trace: from the first start of its processes to their last end, cut to its range, on the
    /// trace's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Vec<u64>>))]
    pub selected_span: Option<(u64, u64)>,
    pub exit: Option<Exit>,
    /// Whether the heap figures come from samples.
    pub estimated: bool,
    pub heap: Option<Heap>,
    pub events: Vec<EventTotal>,
    /// Whether the file has only sums of its events. Their `samples` then count its entries.
    #[serde(default)]
    pub events_are_sums: bool,
    pub flow: Option<Flow>,
    /// The snapshots of the pointers between blocks, in order of time.
    #[serde(default)]
    pub snapshots: Vec<SnapshotInfo>,
    /// `None` if there are none.
    pub snapshot_totals: Option<SnapshotTotals>,
    /// About the whole trace, whatever the selection.
    pub findings: Vec<Finding>,
    /// `None` for a trace without a heap.
    #[serde(default)]
    pub growth: Option<GrowthVerdict>,
    /// For a heap without a finding of growth: that nothing grows, or why that cannot be told.
    pub growth_note: Option<String>,
    /// The kinds of finding that the trace could not have shown. `None` from a release that does not tell.
    pub unjudged: Option<Vec<Unjudged>>,

    pub command: Option<String>,
    /// Facts about the recording, such as its host, in the order in which to show them.
    pub header: Vec<Fact>,
    /// The metrics that this trace can answer; the first is the default.
    pub metrics: Vec<MetricInfo>,
    /// Whether events have times, so that ranges can be selected.
    pub timed: bool,
    /// Set if those times count something other than nanoseconds.
    pub clock: Option<Clock>,
    /// Summed over processes, so a page counts once for each process that has it.
    pub peak_rss_bytes: Option<u64>,
    /// As `peak_rss_bytes`, but the processes that share a page each count their share of it.
    pub peak_pss_bytes: Option<u64>,
    pub processes: u64,
    pub threads: u64,
    pub modules: Vec<ModuleStatus>,
    /// Only for a service, whose `processes` are its instances.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceRange>,
}

impl Summary {
    /// The end of the timeline, on the trace's own clock.
    pub fn length(&self) -> u64 {
        self.clock.as_ref().map_or(self.duration_ns, |clock| clock.length)
    }

    /// [`Self::length`] with the unit of the trace's clock.
    pub fn describe_length(&self) -> String {
        match &self.clock {
            Some(clock) => format!("{}{}", clock.length, clock.suffix),
            None => duration(self.duration_ns),
        }
    }

    /// Whether events have times in nanoseconds, as opposed to no times or a count of something else.
    pub fn has_real_times(&self) -> bool {
        self.timed && self.clock.is_none()
    }

    /// Whether its times are the numbers of heap dumps.
    pub fn counts_dumps(&self) -> bool {
        self.clock.as_ref().is_some_and(|clock| clock.suffix == DUMP_SUFFIX)
    }

    /// Whether PSS goes before RSS, which counts the pages that several processes share many times.
    pub fn leads_with_pss(&self) -> bool {
        self.processes > 1 && self.peak_pss_bytes.is_some()
    }

    /// Whether it has control flow that lies on its timeline, and so has a call chart and can be cut to a range.
    pub fn has_timed_flow(&self) -> bool {
        self.flow.as_ref().is_some_and(|flow| flow.span.is_some())
    }

    /// Says why its figures cannot be compared with another run's, as the end of a sentence about the trace.
    pub fn flaw(&self) -> Option<String> {
        if self.complete { self.describe_unsuccessful_exit() } else { Some("is incomplete".into()) }
    }

    /// Says how the program ended, unless that was with status 0, as the end of a sentence about the trace.
    pub fn describe_unsuccessful_exit(&self) -> Option<String> {
        match self.exit? {
            Exit::Signal(signal) => Some(format!("is of a program that died of signal {signal}")),
            Exit::Code(0) => None,
            Exit::Code(code) => Some(format!("is of a program that failed with status {code}")),
        }
    }

    /// Whether what is missing from the trace may bear on this data. A loss that this release cannot place bears on all.
    pub fn may_lack(&self, data: Data) -> bool {
        if self.complete {
            return false;
        }
        let kinds = self.diagnostics.iter().map(|diagnostic| DiagnosticKind::with_code(&diagnostic.code));
        let Some(kinds) = kinds.collect::<Option<Vec<_>>>() else { return true };
        kinds.iter().any(|kind| kind.lost_data().contains(&data)) || !kinds.iter().any(|kind| kind.loses_data())
    }

    /// The message of its first diagnostic of this kind.
    pub fn message_of(&self, kind: DiagnosticKind) -> Option<&str> {
        let found = self.diagnostics.iter().find(|diagnostic| diagnostic.code == kind.code);
        found.map(|diagnostic| diagnostic.message.as_str())
    }

    /// Says why the trace covers only a part of the program's run, if it does.
    pub fn partial_run(&self) -> Option<&Diagnostic> {
        let effect_of = |diagnostic: &Diagnostic| DiagnosticKind::with_code(&diagnostic.code).map(|kind| kind.effect);
        self.diagnostics.iter().find(|diagnostic| effect_of(diagnostic) == Some(Effect::PartialRun))
    }

    /// How to record so that each process has a snapshot at its exit. An attached process can have none.
    pub fn exit_snapshot_advice(&self) -> &'static str {
        match self.message_of(ATTACHED) {
            Some(_) => "launch the program under the recorder with --snapshot exit, in place of --pid",
            None => "record with --snapshot exit",
        }
    }

    /// The file name of a module for which `other` has the names or the lines that this trace lacks.
    pub fn module_with_worse_symbols(&self, other: &Self) -> Option<&str> {
        let best = |summary: &Self, name: &str| {
            summary.modules.iter().filter(|module| file_name(&module.path) == name).map(ModuleStatus::detail).max()
        };
        let mut names = self.modules.iter().map(|module| file_name(&module.path));
        names.find(|name| best(other, name) > best(self, name).max(Some(SymbolStatus::Exports)))
    }

    /// The share of code addresses that have a function name.
    pub fn named_share(&self) -> f64 {
        let all: u64 = self.modules.iter().map(|module| module.frames).sum();
        let named: u64 = self.modules.iter().map(|module| module.named_frames).sum();
        if all == 0 { 1.0 } else { named as f64 / all as f64 }
    }

    /// Whether the runtime's frames are folded in this metric's stacks, unless a query says otherwise.
    pub fn folds_by_default(&self, metric: &str) -> bool {
        self.metrics.iter().any(|info| info.name == metric && info.folds)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Clock {
    /// What it counts, such as `instructions`.
    pub name: String,
    /// The unit to write after `from` and `to`.
    pub suffix: String,
    pub length: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Diagnostic {
    pub code: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(u32),
    Signal(u32),
}

/// SIGHUP, SIGINT, SIGQUIT, SIGPIPE and SIGTERM, by which a healthy process is asked to stop.
pub const STOP_SIGNALS: [u32; 5] = [1, 2, 3, 13, 15];

/// Whether the signal asks a process to stop. An unknown signal does not.
pub fn is_request_to_stop(signal: Option<u32>) -> bool {
    signal.is_some_and(|signal| STOP_SIGNALS.contains(&signal))
}

impl Exit {
    /// Whether the program failed, so that it may have done only a part of its work. Being asked to stop is no failure.
    pub fn is_failure(self) -> bool {
        match self {
            Self::Signal(signal) => !STOP_SIGNALS.contains(&signal),
            // A shell reports a signal as 128 more than its number.
            Self::Code(code) => code != 0 && !STOP_SIGNALS.contains(&code.wrapping_sub(128)),
        }
    }
}

/// Counts are `None` where the source format does not have them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Heap {
    pub allocations: Option<u64>,
    pub allocated_bytes: Option<u64>,
    pub temporary: Option<u64>,
    pub peak_bytes: u64,
    pub leaked_bytes: Option<u64>,
    pub peak_ns: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EventTotal {
    pub name: String,
    /// The name to query it by.
    pub metric: String,
    pub samples: u64,
    /// Wide enough for both perf's unsigned and pprof's signed sums.
    #[cfg_attr(feature = "openapi", schema(value_type = f64))]
    pub period: i128,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Flow {
    pub instructions: u64,
    pub calls: u64,
    /// Summed over threads; `None` where the clock counts instructions.
    pub time_ns: Option<u64>,
    /// Places at which flow is missing, in the whole trace.
    pub gaps: u64,
    /// Its start and end on the trace's clock, unless it has no times on that.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Vec<u64>>))]
    pub span: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Fact {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct MetricInfo {
    pub name: String,
    /// In plain words.
    pub label: String,
    pub unit: Unit,
    /// Whether text and the viewer fold the runtime's frames unless told. Who called malloc or took a lock matters
    /// more than how that works; time in memcpy is worth seeing as such.
    #[serde(default)]
    pub folds: bool,
    /// Whether this level was read at its peak and not at an end, because the program gave it back as it shut down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_at_peak: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ModuleStatus {
    pub path: String,
    pub id: Option<String>,
    pub symbols: SymbolStatus,
    /// Distinct code addresses of this module in the trace, and how many of them have a function name.
    pub frames: u64,
    pub named_frames: u64,
}

impl ModuleStatus {
    /// What its frames have. Without its file, that may be the names that the recorder has put into the trace.
    fn detail(&self) -> SymbolStatus {
        match self.symbols {
            SymbolStatus::Missing | SymbolStatus::Mismatch if self.named_frames > 0 => SymbolStatus::Names,
            symbols => symbols,
        }
    }
}

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum SymbolStatus {
    Missing,
    /// The file at the recorded path is another build.
    Mismatch,
    /// Stripped: only exported functions have names.
    Exports,
    /// A symbol table: names without lines or inlined frames.
    Names,
    Lines,
}

/// One program image in one process; a process that calls exec has several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ProcessInfo {
    pub pid: u32,
    pub name: String,
    pub command: String,
    pub start_ns: u64,
    pub end_ns: Option<u64>,
    /// `None` if it was still running, or if the trace does not tell.
    #[serde(default)]
    pub ending: Option<Ending>,
    /// The highest of its own live heap.
    pub peak_bytes: Option<u64>,
    /// Its live heap when it ended, or at the end of the range if that is earlier.
    pub live_bytes: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
    pub peak_pss_bytes: Option<u64>,
    pub threads: Vec<ThreadInfo>,
}

/// How a program image has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited,
    /// The process called exec.
    Replaced,
    Killed {
        signal: Option<u32>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ThreadInfo {
    pub tid: u32,
    pub name: String,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub samples: u64,
    pub cpu_ns: Option<u64>,
    pub wait_ns: Option<u64>,
}
