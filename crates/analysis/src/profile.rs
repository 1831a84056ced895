//! The one model that every format is read into. Ids are indexes, and entry 0 of each table stands for "none".

use std::os::unix::ffi::OsStrExt;

use memtrace_model::stacks::Function;
use memtrace_model::summary::{MetricInfo, ProcessInfo, Summary};
use serde::{Deserialize, Serialize};

pub use memtrace_format::{LocationId, ModuleId, ProcessId, StackId, ThreadId};

use crate::ledger::Totals;

/// What costs are booked on: one stack of one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SiteId(pub u32);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Site {
    pub thread: ThreadId,
    pub stack: StackId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: std::path::PathBuf,
    /// `None` if the format has no ids, so that only the path can find the file.
    pub id: Option<String>,
    /// Its locations are offsets in the file instead of the ELF file's virtual addresses.
    pub uses_file_offsets: bool,
    /// The summed sizes of its segments, which tell most builds apart where there is no id.
    pub loaded_bytes: Option<u64>,
    pub is_kernel: bool,
    /// The tool that wrote the file has looked up its names already.
    pub is_symbolized: bool,
}

impl Module {
    pub fn at(path: &[u8]) -> Self {
        Self { path: std::ffi::OsStr::from_bytes(path).into(), ..Self::default() }
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// A code address, and the source positions that it stands for.
#[derive(Clone, Default)]
pub struct Location {
    pub module: ModuleId,
    pub address: u64,
    /// The real function first, then those inlined into it. Empty until symbols are looked up.
    pub frames: Vec<SourceFrame>,
    /// It stands for a whole function, and so for none that is inlined at its start.
    pub is_function: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

/// The user's frame that answers for a site's cost.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub frame: SourceFrame,
    /// The wrapper that it called, or 0.
    pub through: u32,
}

/// Its parent has a lower id.
#[derive(Clone, Copy, Default)]
pub struct Stack {
    pub parent: StackId,
    pub location: LocationId,
}

#[derive(Clone, Default)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
}

/// How much a format knows about the heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum HeapDetail {
    #[default]
    None,
    /// Live bytes at some moments.
    Snapshots,
    /// Every allocation and free, but not which block a free ends.
    Events,
    Blocks,
}

/// What a trace can answer besides its summary.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    pub heap: HeapDetail,
    pub has_mappings: bool,
    pub has_threads: bool,
    /// One for each of the summary's events.
    pub event_metrics: Vec<MetricInfo>,
    /// The event that the file names as its default.
    pub preferred_event: Option<usize>,
    /// The event that stands for blocked time. Its entries are slices, and not in the ledger's history.
    pub waits: Option<usize>,
    /// When pinned pages were counted.
    pub pinned_ns: Option<u64>,
}

#[derive(Default)]
pub struct Profile {
    pub summary: Summary,
    pub contents: Contents,
    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    pub files: Vec<String>,
    pub locations: Vec<Location>,
    pub stacks: Vec<Stack>,
    /// Without their threads.
    pub processes: Vec<ProcessInfo>,
    pub threads: Vec<Thread>,
    pub sites: Vec<Site>,
    /// At the end of the trace.
    pub totals: Totals,
    /// By site: its live bytes at the peak.
    pub at_peak: Vec<i64>,
    /// By site, if there is a heap.
    pub owners: Vec<Owner>,
}

impl Profile {
    /// Outermost first.
    pub fn frames_of(&self, stack: usize) -> &[SourceFrame] {
        if stack == 0 { &[] } else { &self.locations[self.stacks[stack].location.0 as usize].frames }
    }

    pub fn function_of(&self, frame: &SourceFrame) -> &Function {
        &self.functions[frame.function as usize]
    }

    /// By site: the state after `step` has seen its stack's frames, from the root inwards.
    pub fn fold_stacks<T: Copy + Default>(&self, step: impl Fn(T, &SourceFrame) -> T) -> Vec<T> {
        let mut states = vec![T::default(); self.stacks.len()];
        for (id, stack) in self.stacks.iter().enumerate().skip(1) {
            states[id] = self.frames_of(id).iter().fold(states[stack.parent.0 as usize], &step);
        }
        self.sites.iter().map(|site| states[site.stack.0 as usize]).collect()
    }
}
