//! Samples each process's resident memory. The same visits notice when a process rewrites its command line.
//!
//! Samples alone would miss a short peak, and all of a short program. So each reading includes the kernel's high-water
//! mark, and a process sends a last reading itself before it exits or calls exec.

mod breakdown;
mod gaps;
mod history;
mod levels;
mod pss;
mod recorder_share;
mod resident;
mod title;

use std::rc::Rc;

use memtrace_format::{ProcessId, Record};
use memtrace_model::diagnostic;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::clock::thread_cpu_ns;
use crate::processes::{HeapView, LastStatus, ProcessHandle, ProcessTable};
use crate::procfs::{Inspector, Rss, SharesRequest};
use crate::trace::{Trace, TraceWriter};
use breakdown::{AnonymousMemory, RssBreakdown};
use gaps::GapTracker;
use history::History;
use levels::RssLevels;
use pss::PssSampler;
use resident::Resident;

const INTERVAL_NS: u64 = 10_000_000;
/// A shorter run may take most of its memory after the last sample.
const MIN_SAMPLED_RUN_NS: u64 = 5 * INTERVAL_NS;
/// With many processes, samples thin out so that the pause after each is this many times its cost.
const PAUSE_PER_COST: u64 = 25;
const CONTINUOUS_PAUSE_PER_COST: u64 = 500;
const SAMPLES_PER_SEGMENT: u64 = 100;
/// Only the samples show how much several processes have at once, so the pause is capped at `LONG_PAUSE_NS`. It is
/// still at least `MIN_PAUSE_PER_COST` times the cost.
const LONG_PAUSE_NS: u64 = 200_000_000;
const MIN_PAUSE_PER_COST: u64 = 3;
/// The rings wait during breakdowns, so those that are still due after this long are left for the next turn.
const MAX_BREAKDOWN_NS: u64 = 2_000_000;
/// The same holds for measuring the recorder's pages.
const MAX_MEASURING_NS: u64 = 10_000_000;

pub struct RssSource {
    inspector: Rc<dyn Inspector>,
    histories: FxHashMap<ProcessId, History>,
    levels: RssLevels,
    gaps: GapTracker,
    /// The smallest share of the recorder's that any process had, which stands in for those that are not measured.
    smallest_share: Option<Rss>,
    next_sample_ns: u64,
    /// A breakdown costs more than a sample, so it has a pause of its own.
    next_breakdown_ns: u64,
    /// The processes that are still to be broken down in this pass over them all.
    awaiting_breakdown: FxHashSet<ProcessId>,
    pss: PssSampler,
    /// Whether any process has sent its high-water mark at its end. Go programs end without passing a hook.
    has_any_last_status: bool,
    interval_ns: u64,
    pause_per_cost: u64,
}

/// Visits the processes that are in the file and still run the program that is recorded there.
fn for_each_running(processes: &mut ProcessTable, mut visit: impl FnMut(ProcessId, &mut HeapView)) {
    processes.for_each_heap(|id, heap| {
        if let Some(id) = id.filter(|_| !heap.liveness.is_gone && !heap.liveness.is_in_exec) {
            visit(id, heap);
        }
    });
}

impl RssSource {
    pub fn new(inspector: Rc<dyn Inspector>) -> Self {
        Self {
            inspector,
            histories: FxHashMap::default(),
            levels: RssLevels::default(),
            gaps: GapTracker::default(),
            smallest_share: None,
            next_sample_ns: 0,
            next_breakdown_ns: 0,
            awaiting_breakdown: FxHashSet::default(),
            pss: PssSampler::default(),
            has_any_last_status: false,
            interval_ns: INTERVAL_NS,
            pause_per_cost: PAUSE_PER_COST,
        }
    }

    pub fn sample_if_due(&mut self, now_ns: u64, has_copies: bool, processes: &mut ProcessTable, trace: &mut Trace) {
        // A process shares its pages with the copy for a snapshot, which would halve its PSS and blur its breakdown.
        if has_copies {
            self.pss.discard_sweep();
        }
        if now_ns < self.next_sample_ns {
            return;
        }
        // The cost is CPU time, since one long wait for a process's memory lock says nothing about the next sample.
        let began_ns = thread_cpu_ns();
        self.forget_ended(processes);
        let mut residents = Vec::new();
        let mut measuring_ns = 0;
        for_each_running(processes, |process, heap| {
            residents.extend(self.sample(process, heap, now_ns, &mut measuring_ns, &mut trace.writer));
        });
        self.gaps.end_interval(now_ns);
        if residents.is_empty() {
            return;
        }
        self.levels.write(&residents, &mut trace.writer);
        self.pss.sample(now_ns, &residents, trace);
        let cost_ns = thread_cpu_ns() - began_ns;
        let pause_ns = (cost_ns * self.pause_per_cost).min(LONG_PAUSE_NS).max(cost_ns * MIN_PAUSE_PER_COST);
        // Memory changes fastest early on, and a short program would otherwise get a single sample.
        self.next_sample_ns = now_ns + self.interval_ns.min(now_ns / 4).max(pause_ns);

        if !has_copies && self.pss.is_sweep_due(now_ns, &residents) {
            self.begin_sweep(processes);
        }
        if !has_copies && now_ns >= self.next_breakdown_ns {
            self.write_breakdowns(now_ns, &residents, processes, &mut trace.writer);
        }
    }

    /// Writes the reading that a process has just sent.
    #[cold]
    pub fn take_last_status(&mut self, handle: ProcessHandle, processes: &mut ProcessTable, writer: &mut TraceWriter) {
        self.forget_ended(processes);
        let Some(LastStatus { memory, is_before_exec }) = processes.rss_updates.last_status.take() else { return };
        let Some(process) = processes.id(handle) else { return };
        let heap = processes.heap(handle);
        let history = self.histories.entry(process).or_default();
        (history.has_last_status, self.has_any_last_status) = (true, true);
        // A child that is forked only to call exec has its parent's pages for a moment, which would double the sum.
        if is_before_exec && !heap.is_recorded_from_start && !history.has_reading() {
            return;
        }
        let resident = [history.read(process, heap, memory, self.smallest_share.unwrap_or_default())];
        self.levels.write(&resident, writer);
        self.pss.follow(&resident, writer);
    }

    /// Takes fewer samples, for a recording that is left on. The high-water marks still give each peak.
    pub fn slow_down_for(&mut self, segment_ns: u64) {
        self.interval_ns = (segment_ns / SAMPLES_PER_SEGMENT).clamp(INTERVAL_NS, LONG_PAUSE_NS);
        self.pause_per_cost = CONTINUOUS_PAUSE_PER_COST;
        self.pss.slowdown = CONTINUOUS_PAUSE_PER_COST / PAUSE_PER_COST;
    }

    /// Reports the times without samples since the last call.
    pub fn report_gaps(&mut self, trace: &mut Trace) {
        self.gaps.take().report(trace);
        let totals = &trace.writer.totals;
        let is_barely_sampled = totals.peak_rss.is_some() && totals.duration_ns < MIN_SAMPLED_RUN_NS;
        if is_barely_sampled && !totals.has_heap && !self.has_any_last_status {
            let message =
                "the program ended after a few samples of RSS, so its peak may have been higher; record a longer run";
            trace.report(diagnostic::RSS_MISSED, message);
        }
    }

    fn begin_sweep(&mut self, processes: &mut ProcessTable) {
        let mut ids = Vec::new();
        let mut requests = Vec::new();
        for_each_running(processes, |process, heap| {
            if let Some(pid) = heap.local_pid {
                ids.push(process);
                requests.push(SharesRequest { pid, recorder_memory: heap.recorder_memory.clone() });
            }
        });
        self.pss.await_sweep(ids, self.inspector.begin_sweep(requests));
    }

    fn write_breakdowns(
        &mut self,
        now_ns: u64,
        residents: &[Resident],
        processes: &mut ProcessTable,
        writer: &mut TraceWriter,
    ) {
        let began_ns = thread_cpu_ns();
        if !residents.iter().any(|resident| self.awaiting_breakdown.contains(&resident.process)) {
            self.awaiting_breakdown = residents.iter().map(|resident| resident.process).collect();
        }
        let mut cost_ns = 0;
        for_each_running(processes, |process, heap| {
            if cost_ns < MAX_BREAKDOWN_NS
                && self.awaiting_breakdown.remove(&process)
                && let Some(breakdown) = self.break_down(now_ns, process, heap)
            {
                breakdown.write(process, writer);
                cost_ns = thread_cpu_ns() - began_ns;
            }
        });
        self.next_breakdown_ns = now_ns + (thread_cpu_ns() - began_ns) * self.pause_per_cost;
    }

    fn forget_ended(&mut self, processes: &mut ProcessTable) {
        for process in processes.rss_updates.ended.drain(..) {
            let history = self.histories.remove(&process).filter(|history| history.has_last_status);
            self.gaps.add_process(history.map(|history| history.peak_bytes));
            self.levels.forget(process);
            self.pss.forget(process);
        }
    }

    /// Reads a process's memory, and writes its title if that has changed. `measuring_ns` is the time that has gone
    /// into measuring the recorder's pages in this turn.
    fn sample(
        &mut self,
        process: ProcessId,
        heap: &mut HeapView,
        now_ns: u64,
        measuring_ns: &mut u64,
        writer: &mut TraceWriter,
    ) -> Option<Resident> {
        let pid = heap.local_pid?;
        let Some(memory) = self.inspector.memory(pid) else {
            // This is also how the end of a raw clone is noticed, for which the kernel marks no robust mutex.
            heap.liveness.is_gone = self.inspector.is_gone(pid);
            return None;
        };
        let other_processes = self.histories.len().saturating_sub(1);
        let history = self.histories.entry(process).or_default();
        // After an exec that has failed, the program goes on.
        history.has_last_status &= heap.ending.has_begun_exit;
        if *measuring_ns < MAX_MEASURING_NS && history.recorder_share.is_due(memory.rss, now_ns, other_processes) {
            let began_ns = thread_cpu_ns();
            let residency = self.inspector.residency(pid, &heap.recorder_memory);
            let share = residency.map(|found| Rss { anonymous: found.anonymous, file: found.file });
            history.recorder_share.set_measured(share, memory, now_ns);
            if share.is_some_and(|share| share.total() > 0) {
                let shares = self.smallest_share.into_iter().chain([history.recorder_share.without_rings()]);
                self.smallest_share = shares.min_by_key(|share| share.total());
            }
            *measuring_ns += thread_cpu_ns() - began_ns;
        }
        let resident = history.read(process, heap, memory, self.smallest_share.unwrap_or_default());
        self.gaps.add_process(Some(history.peak_bytes));
        if let Some(command) = history.title.check(&heap.title, now_ns, || self.inspector.command_line(pid)) {
            heap.title.clone_from(&command);
            writer.write(Record::ProcessTitle { process, command });
        }
        Some(resident)
    }

    fn break_down(&mut self, now_ns: u64, process: ProcessId, heap: &HeapView) -> Option<RssBreakdown> {
        let history = self.histories.get_mut(&process)?;
        let memory = AnonymousMemory {
            bytes: self.levels.of(process)?.anonymous,
            max_shared_bytes: self.pss.max_shared_anonymous(process).unwrap_or(u64::MAX),
        };
        history.breakdown.sample_if_due(now_ns, memory, heap, &*self.inspector)
    }
}
