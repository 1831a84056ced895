//! What importers call.

use std::ops::Range;

use memtrace_format::{Event, REPORTED_BLOCK, ThreadState};
use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::summary::Flow;
use memtrace_model::timeline::Rss;
use memtrace_model::units::{Unit, bytes, counted};

use super::activity::ThreadActivity;
use super::costs::CostRecorder;
use super::events::{EventId, EventTable};
use super::flow;
use super::heap::{AddressReuse, HeapTracker, UpcomingBlock};
use super::mappings::MappingTracker;
use super::metadata::{Metadata, TraceOrigin};
use super::pinned_pages::PinnedPageScanner;
use super::processes::ProcessTable;
use super::rss::{RssBreakdown, RssTracker};
use super::sites::SiteTable;
use super::summary;
use crate::error::{Error, Result};
use crate::findings::{FindingInputs, ProcessFigures};
use crate::profile::{CodeTables, Contents, ProcessId, Profile, SiteId, Slice, StackId, ThreadId, Track};
use crate::raw_snapshots::{RawSnapshots, RecordedBlock};
use crate::store::history::HistoryWriter;

/// Far above real traces (a compiler has a few million), and low enough to refuse a file that is made to be endless.
const MAX_STACKS: usize = 100_000_000;
const MAX_PAGE_BYTES: u64 = 64 << 10;

/// Its methods panic on the id of a process, thread or stack that was never defined, so importers check their input.
#[derive(Default)]
pub struct Builder {
    pub metadata: Metadata,
    pub tables: CodeTables,
    pub processes: ProcessTable,
    pub costs: CostRecorder,
    pub snapshots: RawSnapshots,
    sites: SiteTable,
    heap: HeapTracker,
    mappings: MappingTracker,
    rss: RssTracker,
    pinned_pages: PinnedPageScanner,
    events: EventTable,
    activity: ThreadActivity,
    flow: Option<Flow>,
}

/// A profile without symbols and findings, and what it takes to add them.
pub struct BuiltProfile {
    /// Its `code` is still empty.
    pub profile: Profile,
    pub tables: CodeTables,
    pub finding_inputs: FindingInputs,
    pub snapshots: RawSnapshots,
    pub history: Option<HistoryWriter>,
    pub origin: TraceOrigin,
}

impl Builder {
    pub fn new(history: Option<HistoryWriter>) -> Self {
        Self { costs: CostRecorder::new(history), ..Self::default() }
    }

    /// Sets the time of the events that follow. Time never goes back.
    pub fn advance_to(&mut self, time_ns: u64) {
        self.advance_levels_to(time_ns);
        self.advance_clock_to(time_ns);
    }

    /// Advances only the clock of the history, which queries use.
    #[inline]
    pub fn advance_clock_to(&mut self, time: u64) {
        let time = time.min(i64::MAX as u64);
        if time > self.costs.time_ns() {
            self.costs.advance_to(time, self.heap.block_count(), |visit| self.heap.for_each_block(visit));
        }
    }

    /// Advances only the clock of the levels, which findings use. The two clocks differ only for heap dumps, whose history
    /// need not count time.
    #[inline]
    pub fn advance_levels_to(&mut self, time_ns: u64) {
        let time_ns = time_ns.min(i64::MAX as u64);
        if time_ns >= self.costs.levels().next_step_end_ns() {
            self.close_steps_before(time_ns);
        }
        self.costs.advance_levels_to(time_ns);
    }

    #[cold]
    fn close_steps_before(&mut self, time_ns: u64) {
        while time_ns >= self.costs.levels().next_step_end_ns() {
            if let Some(process) = self.costs.levels().next_process() {
                self.learn_sites();
                let anonymous_rss = self.rss.levels_of(process).sample().anonymous as i64;
                self.costs.close_process_step(ProcessFigures { anonymous_rss, ..self.heap.figures_of(process) });
            } else {
                let end_ns = self.costs.levels().next_step_end_ns();
                self.rss.close_step(&self.heap, &mut self.sites, &mut self.costs);
                self.costs.close_trace_step(self.rss.levels());
                self.pinned_pages.scan_if_due(end_ns, &self.heap, &mut self.costs);
            }
        }
    }

    fn learn_sites(&mut self) {
        let process_of = |site| self.processes.process_of(self.sites.thread_of(site));
        self.costs.levels_mut().learn_sites(self.sites.count(), process_of);
    }

    /// Fails if the trace has grown too large. Importers call this now and then.
    pub fn check_limits(&self) -> Result<()> {
        if self.tables.stack_count().max(self.sites.count()) > MAX_STACKS {
            let limit = counted(MAX_STACKS as u64, "stack");
            return Err(Error::Input(format!("it has over {limit}; record a shorter run")));
        }
        Ok(())
    }

    /// Adds a program image, so an exec calls this too.
    pub fn add_process(&mut self, pid: u32, command: String) -> ProcessId {
        if let Some(ended) = self.processes.take_unreleased() {
            self.release_memory(ended);
        }
        let start_ns = self.costs.time_ns();
        let process = self.processes.add_process(pid, command, start_ns);
        self.costs.levels_mut().add_process(start_ns);
        self.heap.add_process(process);
        process
    }

    /// A process's first thread gives it its name, unless the importer sets one.
    pub fn add_thread(&mut self, process: ProcessId, tid: u32, name: String) -> ThreadId {
        let thread = self.processes.add_thread(process, tid, name);
        self.heap.add_thread(process, thread);
        self.rss.add_thread(process, thread);
        thread
    }

    /// Adds the one process and thread of a format that does not tell them apart.
    pub fn add_sole_thread(&mut self) -> ThreadId {
        let process = self.add_process(0, String::new());
        self.add_thread(process, 0, String::new())
    }

    /// The process exited or called exec, or its recording broke off. Its threads end with it.
    pub fn end_process(&mut self, process: ProcessId) {
        for thread in self.processes.threads_of(process).to_vec() {
            self.set_thread_state(thread, ThreadState::Ended, StackId(0));
        }
        self.learn_sites();
        self.costs.end_levels(process);
        if let Some(ended) = self.processes.end_process(process, self.costs.time_ns()) {
            self.release_memory(ended);
        }
    }

    /// Says that the process is about to end only because segments are missing. Its blocks then do not stay leaked, since
    /// the next segment brings those that are still live.
    pub fn mark_interrupted(&mut self, process: ProcessId) {
        self.heap.mark_interrupted(process);
    }

    fn release_memory(&mut self, process: ProcessId) {
        self.costs.levels_mut().limit_memory(process);
        self.rss.release(process, &self.heap.tables()[process.0 as usize], &mut self.sites, &mut self.costs);
        self.heap.release(process, &mut self.costs);
        self.mappings.release(process, &mut self.costs);
    }

    #[inline(always)]
    pub fn site(&mut self, thread: ThreadId, stack: StackId) -> SiteId {
        self.sites.intern(thread, stack)
    }

    /// Says that the blocks to come are samples, this many bytes apart on average.
    pub fn declare_heap_sampling(&mut self, sample_bytes: u64) {
        self.heap.set_sample_bytes(sample_bytes);
        let message = format!("heap figures are estimates, from one sample per {} allocated", bytes(sample_bytes));
        self.metadata.diagnose(diagnostic::ESTIMATED, message);
    }

    /// A size that no machine has is ignored.
    pub fn set_page_size(&mut self, bytes: u64) {
        if bytes.is_power_of_two() && bytes > self.pinned_pages.page_bytes && bytes <= MAX_PAGE_BYTES {
            self.pinned_pages.page_bytes = bytes;
            self.metadata.add_fact("page size", format!("{} KiB", bytes >> 10));
        }
    }

    /// Says that all of the process's allocations should be in the trace, so the free of an unknown block shows that one is
    /// missing.
    pub fn expect_all_allocations(&mut self, process: ProcessId) {
        self.heap.expect_all_allocations(process);
    }

    /// Warms the cache for heap events that `thread` is about to have.
    #[inline(always)]
    pub fn prefetch_blocks(&self, thread: ThreadId, upcoming: &[UpcomingBlock]) {
        self.heap.prefetch(thread, upcoming, &self.sites);
    }

    /// Takes a stretch of plain allocations, frees and changes of `thread` from the start of `events`, and returns its
    /// length, which may be 0. That has the effect of taking them one by one, in half the time.
    #[inline(always)]
    pub fn take_plain_events(&mut self, thread: &mut ThreadId, events: &[Event]) -> usize {
        self.heap.take_plain_events(thread, events, self.tables.stack_count(), &mut self.sites, &mut self.costs)
    }

    #[inline(always)]
    pub fn alloc(&mut self, thread: ThreadId, stack: StackId, address: u64, size: u64, reuse: AddressReuse) {
        let site = self.sites.intern(thread, stack);
        self.heap.alloc(thread, site, address, size, reuse, &mut self.costs);
    }

    /// A block that was allocated before the trace or its segment began. It is live, and no allocation.
    #[inline(never)]
    pub fn carry(&mut self, thread: ThreadId, stack: StackId, address: u64, size: u64) {
        let site = self.sites.intern(thread, stack);
        self.heap.carry(thread, site, address, size, &mut self.costs);
    }

    #[inline(always)]
    pub fn free(&mut self, thread: ThreadId, address: u64) {
        self.heap.free(thread, address, &mut self.costs);
    }

    /// A heap call that neither made nor ended a block. The thread's last block is then no temporary one.
    pub fn failed_alloc(&mut self, thread: ThreadId) {
        self.heap.forget_last_block(thread);
    }

    /// A direct mapping, which replaces whatever it overlaps.
    pub fn map(&mut self, thread: ThreadId, stack: StackId, pages: Range<u64>) {
        if !pages.is_empty() {
            let site = self.sites.intern(thread, stack);
            self.mappings.map(self.processes.process_of(thread), site, pages, &mut self.costs);
        }
    }

    pub fn unmap(&mut self, thread: ThreadId, pages: Range<u64>) {
        if !pages.is_empty() {
            self.heap.unmap(thread, pages.clone(), &mut self.costs);
            self.mappings.unmap(self.processes.process_of(thread), pages, &mut self.costs);
        }
    }

    pub fn set_rss(&mut self, process: ProcessId, rss: Rss) {
        self.rss.set_sample(process, rss, &mut self.sites, &mut self.costs);
    }

    /// Says how much of the last breakdown's direct mappings is from the stack that mapped `address`.
    pub fn add_resident_mappings(&mut self, process: ProcessId, address: u64, bytes: u64) {
        if let Some(site) = self.mappings.site_at(process, address) {
            self.rss.add_resident_mappings(process, site, bytes);
        }
    }

    pub fn set_pss(&mut self, process: ProcessId, bytes: u64) {
        self.rss.set_pss(process, bytes, &mut self.sites, &mut self.costs);
    }

    /// Says that `child` began as a copy of `parent`.
    pub fn fork(&mut self, child: ProcessId, parent: ProcessId) {
        self.costs.levels_mut().processes[child.0 as usize].has_older_blocks = true;
        self.rss.fork(child, parent, self.heap.tables());
    }

    pub fn set_rss_breakdown(&mut self, process: ProcessId, breakdown: RssBreakdown) {
        self.rss.set_breakdown(process, breakdown, &mut self.sites, &mut self.costs);
    }

    /// Notes the process's live blocks, for the snapshot whose lists will follow. With `is_partly_recorded`, the blocks
    /// that only those lists have count too, without a stack.
    pub fn begin_snapshot(&mut self, process: ProcessId, is_partly_recorded: bool, is_mid_run: bool) {
        let thread = self.processes.threads_of(process).first().copied().filter(|_| is_partly_recorded);
        let unrecorded_site = thread.map(|thread| self.sites.intern(thread, StackId(0)));
        self.metadata.contents.has_unrecorded_blocks |= is_partly_recorded;
        let mut blocks = Vec::new();
        self.heap.for_each_in_memory(process, |address, block| {
            blocks.push(RecordedBlock { address: address & !REPORTED_BLOCK, size: block.size, site: block.site });
        });
        self.snapshots.begin(process, self.costs.time_ns(), is_mid_run, unrecorded_site, blocks);
    }

    /// Declares a kind of sample. `metric` is the name to query it by, which is made unique.
    pub fn declare_event(&mut self, name: &str, metric: &str, unit: Unit) -> EventId {
        self.events.declare(name, metric, unit)
    }

    /// Says that the event happens in the runtime, so that who called that matters more than how it works.
    pub fn fold_event_by_default(&mut self, event: EventId) {
        self.events.fold_by_default(event);
    }

    pub fn has_samples(&self) -> bool {
        self.events.has_samples()
    }

    pub fn add_sample(&mut self, event: EventId, site: SiteId, weight: i128) {
        let entry = self.events.count_sample(event, site, weight);
        if self.events.is_metric(event, Metric::CpuTime) {
            self.activity.infer_running(self.sites.thread_of(site), entry.amount.max(0) as u64, &mut self.costs);
        }
        self.costs.record(entry);
    }

    /// Says that [`Self::set_thread_state`] will be called, which tells running time better than samples do.
    pub fn declare_thread_states(&mut self) {
        self.activity.declare_waits(&mut self.events);
    }

    /// `stack` is where a thread blocks.
    pub fn set_thread_state(&mut self, thread: ThreadId, state: ThreadState, stack: StackId) {
        self.activity.set_state(thread, state, stack, &mut self.sites, &mut self.events, &mut self.costs);
    }

    /// Starts control flow, which comes after all other events. `totals` say which of its figures are to be counted.
    pub fn begin_flow(&mut self, totals: Flow) {
        self.flow = Some(totals);
        self.events.free_names_of_flow_metrics();
    }

    #[inline]
    pub fn add_flow_slice(&mut self, thread: ThreadId, track: Track, slice: Slice) {
        if let Some(totals) = &mut self.flow {
            flow::record_slice(totals, thread, track, slice, &mut self.costs);
        }
    }

    /// Extends the trace to the end of its control flow.
    pub fn end_flow(&mut self) {
        if let Some((_, end_ns)) = self.flow.as_ref().and_then(|flow| flow.span) {
            self.advance_to(end_ns);
        }
    }

    pub fn finish(mut self) -> Result<BuiltProfile> {
        self.check_limits()?;
        self.activity.end_all(&mut self.sites, &mut self.events, &mut self.costs);
        self.heap.diagnose_missed_events(&mut self.metadata);
        self.learn_sites();
        for process in 0..self.costs.levels().processes.len() {
            self.costs.end_levels(ProcessId(process as u32));
        }

        let origin = std::mem::take(&mut self.metadata.origin);
        let (mut summary, contents) = self.metadata.finish();
        let (event_totals, event_metrics) = self.events.finish();
        summary.events = event_totals;
        summary.flow = self.flow;
        summary.estimated = self.heap.sample_bytes() > 0;
        summary.peak_rss_bytes = self.rss.peak_bytes();
        summary.peak_pss_bytes = self.rss.peak_pss_bytes();
        let contents = Contents {
            sample_bytes: self.heap.sample_bytes(),
            event_metrics,
            waits: self.activity.wait_event().map(EventId::index),
            pinned_ns: self.pinned_pages.scanned_at_ns(),
            mapped_moment: self.mappings.into_default_moment(self.costs.time_ns()),
            ..contents
        };

        let costs = self.costs.finish();
        let (processes, threads) = self.processes.finish();
        let mut profile = Profile {
            summary,
            contents,
            processes,
            process_peaks: self.rss.peaks_by_process(self.heap.tables()),
            threads,
            sites: self.sites.finish(),
            totals: costs.totals,
            at_peak: costs.at_peak,
            at_opening: std::mem::take(&mut self.heap.at_opening),
            ..Profile::default()
        };
        summary::complete(&mut profile, costs.end_ns, costs.peak_ns);
        let finding_inputs = FindingInputs {
            levels: costs.levels,
            rss_gaps: self.rss.into_gaps(),
            held_when_pinned: self.pinned_pages.held_bytes(),
            longest_waits: self.activity.into_longest_waits(),
        };
        Ok(BuiltProfile {
            profile,
            tables: self.tables,
            finding_inputs,
            snapshots: self.snapshots,
            history: costs.history,
            origin,
        })
    }
}
