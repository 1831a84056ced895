//! The one model that every format is read into.
//!
//! Each cost is an [`Entry`] on a [`Site`], which is one stack of one thread, and [`Totals`] are the entries' sums.
//! Ids are indexes, and row 0 of each table stands for "none".

mod call_graph;
mod code;
mod code_tables;
mod columns;
mod contents;
mod entry;
mod gauges;
mod mapped_moment;
mod metrics;
mod origin;
mod plumbing;
mod process_key;
mod process_peaks;
mod rss;
mod scope;
pub mod scripts;
mod site;
mod slice;
mod snapshot;
mod source_file;
mod static_libc;
mod totals;

use memtrace_model::snapshot::SnapshotTotals;
use memtrace_model::summary::{Ending, ProcessInfo, Summary};
use rustc_hash::FxHashSet;

pub use call_graph::{Call, CallGraph};
pub use code::{Code, Location, Module, SourceFrame, Stack};
pub use code_tables::{CodeTables, Definition, NamedFrame, TRUNCATED};
pub use columns::{add_wrapping, get_or_grow, wrapping_sum};
pub use contents::{Contents, HeapDetail};
pub use entry::{BlockChange, Entry, EntryKind, LiveBlock};
pub use gauges::{Gauges, ResidentBytes};
pub use mapped_moment::{EarlierMoment, MappedMomentFinder, MomentKind};
pub use memtrace_format::{LocationId, ModuleId, ProcessId, StackId, ThreadId};
pub use metrics::{Column, HeapField, Measure, Series, SnapshotField, TraceMetric, available_metrics};
pub use origin::{classify, is_recorder_frame};
pub use plumbing::is_plumbing;
pub use process_key::ProcessKey;
pub use process_peaks::ProcessPeaks;
pub use rss::{RssLevels, RssPart};
pub use site::{Attribution, Site, SiteId, Thread};
pub use slice::{Slice, Track};
pub use snapshot::{HolderRow, LostLink, Share, SiteFigures, Snapshot, Snapshots};
pub use totals::{HeapCounts, SeriesSum, Totals};

/// All that is known of a trace without its history.
#[derive(Default)]
pub struct Profile {
    pub summary: Summary,
    pub contents: Contents,
    pub code: Code,
    /// A query adds their figures and their lists of threads.
    pub processes: Vec<ProcessInfo>,
    /// By process.
    pub process_peaks: Vec<ProcessPeaks>,
    pub threads: Vec<Thread>,
    pub sites: Vec<Site>,
    /// The totals at the end of the trace.
    pub totals: Totals,
    /// By site: its live bytes at the peak.
    pub at_peak: Vec<i64>,
    /// By site: its live bytes before the trace began. An index does not keep them, since its history has them.
    pub at_opening: Vec<i64>,
    /// By site: the frame that its heap blocks are attributed to. Empty if there is no heap.
    pub attributions: Vec<Attribution>,
    pub snapshots: Snapshots,
}

impl Profile {
    /// Lists in the summary the metrics that the profile has so far.
    pub fn update_metrics(&mut self) {
        let metrics = available_metrics(&self.contents, &self.summary);
        self.summary.metrics = metrics.into_iter().map(|metric| metric.info).collect();
    }

    pub fn thread_of(&self, site: usize) -> &Thread {
        &self.threads[self.sites[site].thread.0 as usize]
    }

    pub fn process_of(&self, thread: &Thread) -> &ProcessInfo {
        &self.processes[thread.process.0 as usize]
    }

    /// The `process` filter that selects the process of this image and no other: its bare id, unless that was reused.
    pub fn process_filter(&self, image: ProcessId) -> String {
        let keys = ProcessKey::of_all(&self.processes);
        let key = keys[image.0 as usize];
        let is_reused = keys.iter().any(|other| other.pid == key.pid && *other != key);
        if is_reused { key.to_string() } else { key.pid.to_string() }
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

    /// The numbers of processes and threads. An exec makes a new image, but no new process; a reused id does.
    pub fn count_processes_and_threads(&self, is_selected: impl Fn(ThreadId) -> bool) -> (u64, u64) {
        if !self.contents.has_threads {
            return (0, 0);
        }
        let selected = (0..).zip(&self.threads).skip(1).filter(|(id, _)| is_selected(ThreadId(*id)));
        let keys = ProcessKey::of_all(&self.processes);
        let threads: FxHashSet<_> = selected.map(|(_, thread)| (keys[thread.process.0 as usize], thread.tid)).collect();
        let processes: FxHashSet<_> = threads.iter().map(|(process, _)| process).collect();
        (processes.len() as u64, threads.len() as u64)
    }

    /// The sums over some sites in each process's last chosen snapshot. `None` if none is chosen.
    pub fn snapshot_totals(
        &self,
        is_chosen: impl Fn(&Snapshot) -> bool,
        has_site: impl Fn(usize) -> bool,
    ) -> Option<SnapshotTotals> {
        let latest: Vec<_> = self.snapshots.first_and_last(is_chosen).into_iter().map(|(_, last)| last).collect();
        let sum = |figure: fn(&SiteFigures) -> u64| {
            let sites = latest.iter().flat_map(|snapshot| &snapshot.sites).filter(|site| has_site(site.site as usize));
            sites.map(figure).fold(0, u64::saturating_add)
        };
        let free_bytes = latest.iter().try_fold(0, |sum: u64, last| Some(sum.saturating_add(last.info.free_bytes?)));
        let covered: FxHashSet<_> = latest.iter().map(|snapshot| snapshot.process).collect();
        let unfreed_sites =
            (0..self.sites.len()).filter(|&site| has_site(site) && self.totals.heap_of(site).leaked > 0);
        // A program that calls exec has no need to free.
        let is_lacking = |&process: &u32| {
            !covered.contains(&process) && self.processes[process as usize].ending != Some(Ending::Replaced)
        };
        let lacking: FxHashSet<_> =
            unfreed_sites.map(|site| self.thread_of(site).process.0).filter(is_lacking).collect();
        let has_exited_since =
            |last: &&&Snapshot| last.is_mid_run && self.processes[last.process as usize].ending == Some(Ending::Exited);
        (!latest.is_empty()).then(|| SnapshotTotals {
            bytes: sum(|site| site.bytes),
            unreachable_bytes: sum(SiteFigures::unreachable_bytes),
            // Duplicates, like free bytes, are known only where glibc's heap was walked.
            duplicate_bytes: free_bytes.map(|_| sum(|site| site.duplicate_bytes)),
            zero_bytes: Some(sum(|site| site.zero_bytes)),
            free_bytes,
            processes_without: lacking.len() as u64,
            processes_exited_since: latest.iter().filter(has_exited_since).count() as u64,
        })
    }

    /// An estimate from the lengths of the large tables.
    pub fn memory_bytes(&self) -> usize {
        self.code.stacks.len() * 8 + self.sites.len() * 88 + self.code_bytes() + self.snapshots.memory_bytes()
    }

    /// An estimate for a query that copies the totals, builds a tree of all stacks, and makes a row of each function.
    pub fn query_bytes(&self) -> usize {
        self.code.stacks.len() * 64 + self.sites.len() * 88 + 2 * self.code_bytes()
    }

    fn code_bytes(&self) -> usize {
        let name_bytes: usize = self.code.functions.iter().map(|function| function.name.len()).sum();
        self.code.locations.len() * 250 + name_bytes
    }
}
