//! The one model that every format is read into.
//!
//! Each cost is an [`Entry`] on a [`Site`], which is one stack of one thread, and [`Totals`] are the entries' sums.
//! Ids are indexes, and row 0 of each table stands for "none".

mod code;
mod code_tables;
mod columns;
mod contents;
mod entry;
mod gauges;
mod metrics;
mod origin;
mod rss;
mod site;
mod slice;
mod totals;

use memtrace_model::summary::{ProcessInfo, Summary};
use rustc_hash::FxHashSet;

pub use code::{Code, Location, Module, SourceFrame, Stack};
pub use code_tables::{CodeTables, NamedFrame, TRUNCATED};
pub use columns::{add_wrapping, get_or_grow, wrapping_sum};
pub use contents::{Contents, HeapDetail};
pub use entry::{Entry, EntryKind, LiveBlock};
pub use gauges::Gauges;
pub use memtrace_format::{LocationId, ModuleId, ProcessId, StackId, ThreadId};
pub use metrics::{Column, HeapField, Measure, Series, TraceMetric, available_metrics};
pub use origin::is_recorder_frame;
pub use rss::{RssLevels, RssPart};
pub use site::{Attribution, Site, SiteId, Thread};
pub use slice::{Slice, Track};
pub use totals::{HeapCounts, SeriesSum, Totals};

/// All that is known of a trace without its history.
#[derive(Default)]
pub struct Profile {
    pub summary: Summary,
    pub contents: Contents,
    pub code: Code,
    /// Their lists of threads are empty, since each of `threads` names its process.
    pub processes: Vec<ProcessInfo>,
    pub threads: Vec<Thread>,
    pub sites: Vec<Site>,
    /// The totals at the end of the trace.
    pub totals: Totals,
    /// By site: its live bytes at the peak.
    pub at_peak: Vec<i64>,
    /// By site: the frame that its heap blocks are attributed to. Empty if there is no heap.
    pub attributions: Vec<Attribution>,
}

impl Profile {
    pub fn thread_of(&self, site: usize) -> &Thread {
        &self.threads[self.sites[site].thread.0 as usize]
    }

    pub fn process_of(&self, thread: &Thread) -> &ProcessInfo {
        &self.processes[thread.process.0 as usize]
    }

    /// The id of the function that a site's stack ends in, leaving out any that are inlined into it.
    pub fn leaf_function(&self, site: SiteId) -> u32 {
        let stack = self.sites[site.0 as usize].stack;
        self.code.frames_of(stack.0 as usize).first().map_or(0, |frame| frame.function)
    }

    /// By site: the state after `step` has seen its stack's frames, from the root inwards.
    ///
    /// A parent has a lower id than its children, so one pass over the stacks visits each frame once.
    pub fn fold_stacks<T: Copy + Default>(&self, step: impl Fn(T, &SourceFrame) -> T) -> Vec<T> {
        let mut states = vec![T::default(); self.code.stacks.len()];
        for (id, stack) in self.code.stacks.iter().enumerate().skip(1) {
            states[id] = self.code.frames_of(id).iter().fold(states[stack.parent.0 as usize], &step);
        }
        self.sites.iter().map(|site| states[site.stack.0 as usize]).collect()
    }

    /// The numbers of distinct process ids and thread ids. An exec makes a new image, but no new process.
    pub fn count_processes_and_threads(&self, is_selected: impl Fn(ThreadId) -> bool) -> (u64, u64) {
        if !self.contents.has_threads {
            return (0, 0);
        }
        let selected = (0..).zip(&self.threads).skip(1).filter(|(id, _)| is_selected(ThreadId(*id)));
        let threads: FxHashSet<_> = selected.map(|(_, thread)| (self.process_of(thread).pid, thread.tid)).collect();
        let processes: FxHashSet<_> = threads.iter().map(|(pid, _)| pid).collect();
        (processes.len() as u64, threads.len() as u64)
    }

    /// An estimate from the lengths of the large tables. A location's share includes its names.
    pub fn memory_bytes(&self) -> usize {
        self.code.stacks.len() * 8 + self.sites.len() * 88 + self.code.locations.len() * 300
    }
}
