//! Samples each process's resident memory. The same visits notice when a process rewrites its command line.

mod breakdown;
mod recorder_share;
mod title;

use std::rc::Rc;

use memtrace_format::{ProcessId, Record};
use rustc_hash::FxHashMap;

use crate::clock::thread_cpu_ns;
use crate::processes::{HeapView, ProcessTable};
use crate::procfs::Inspector;
use crate::trace::TraceWriter;
use breakdown::{BreakdownSampler, RssBreakdown};
use recorder_share::{RecorderShare, RssSample};
use title::TitleWatcher;

const INTERVAL_NS: u64 = 10_000_000;
/// With many processes, samples thin out so that the pause after each is at least this many times its cost.
const MIN_PAUSE_PER_COST: u64 = 25;

/// What is remembered of one process from one sample to the next.
#[derive(Default)]
struct History {
    last_sample: Option<RssSample>,
    recorder_share: RecorderShare,
    breakdown: BreakdownSampler,
    title: TitleWatcher,
}

pub struct RssSource {
    inspector: Rc<dyn Inspector>,
    histories: FxHashMap<ProcessId, History>,
    next_sample_ns: u64,
    /// A breakdown costs more than a sample, so it has a pause of its own.
    next_breakdown_ns: u64,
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
        Self { inspector, histories: FxHashMap::default(), next_sample_ns: 0, next_breakdown_ns: 0 }
    }

    pub fn sample_if_due(&mut self, now_ns: u64, processes: &mut ProcessTable, writer: &mut TraceWriter) {
        if now_ns < self.next_sample_ns {
            return;
        }
        // The cost is CPU time, since one long wait for a process's memory lock says nothing about the next sample.
        let began_ns = thread_cpu_ns();
        self.forget_ended(processes);
        let mut total = None;
        for_each_running(processes, |process, heap| {
            if let Some(bytes) = self.sample(process, heap, now_ns, writer) {
                *total.get_or_insert(0) += bytes;
            }
        });
        let Some(total) = total else { return };
        writer.totals.peak_rss = writer.totals.peak_rss.max(Some(total));
        // Memory changes fastest early on, and a short program would otherwise get a single sample.
        let interval_ns = INTERVAL_NS.min(now_ns / 4);
        self.next_sample_ns = now_ns + interval_ns.max((thread_cpu_ns() - began_ns) * MIN_PAUSE_PER_COST);

        if now_ns >= self.next_breakdown_ns {
            let began_ns = thread_cpu_ns();
            for_each_running(processes, |process, heap| {
                if let Some(RssBreakdown { allocator, mappings, other }) = self.break_down(process, heap) {
                    writer.write(Record::RssBreakdown { process, allocator, mappings, other });
                }
            });
            self.next_breakdown_ns = now_ns + (thread_cpu_ns() - began_ns) * MIN_PAUSE_PER_COST;
        }
    }

    fn forget_ended(&mut self, processes: &ProcessTable) {
        let ids = || processes.heaps().filter_map(|(id, _)| id);
        let has_any_ended = ids().filter(|id| self.histories.contains_key(id)).count() < self.histories.len();
        if has_any_ended {
            let mut previous = std::mem::take(&mut self.histories);
            self.histories = ids().filter_map(|id| previous.remove_entry(&id)).collect();
        }
    }

    /// Writes what has changed, and returns the program's resident bytes.
    fn sample(
        &mut self,
        process: ProcessId,
        heap: &mut HeapView,
        now_ns: u64,
        writer: &mut TraceWriter,
    ) -> Option<u64> {
        let pid = heap.local_pid?;
        let Some(total) = self.inspector.rss(pid) else {
            // This is also how the end of a raw clone is noticed, for which the kernel marks no robust mutex.
            heap.liveness.is_gone = self.inspector.is_gone(pid);
            return None;
        };
        let history = self.histories.entry(process).or_default();
        let measure = || self.inspector.residency(pid, &heap.recorder_memory);
        let sample = history.recorder_share.split(total, now_ns, measure);
        if history.last_sample.replace(sample) != Some(sample) {
            let RssSample { program, recorder } = sample;
            writer.write(Record::Rss { process, anonymous: program.anonymous, file: program.file, recorder });
        }
        if let Some(command) = history.title.check(&heap.title, now_ns, || self.inspector.command_line(pid)) {
            heap.title.clone_from(&command);
            writer.write(Record::ProcessTitle { process, command });
        }
        Some(sample.program.total())
    }

    fn break_down(&mut self, process: ProcessId, heap: &HeapView) -> Option<RssBreakdown> {
        let history = self.histories.get_mut(&process)?;
        history.breakdown.sample_if_due(history.last_sample?.program.anonymous, heap, &*self.inspector)
    }
}
