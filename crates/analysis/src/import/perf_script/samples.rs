//! Adds the samples to the trace, each under its thread and its event.

use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::units::Unit;
use rustc_hash::FxHashMap;

use super::fields::{SampleLine, is_tracepoint};
use crate::build::{Builder, EventId};
use crate::error::Result;
use crate::import::lines::Line;
use crate::import::perf_samples::is_made_up_time;
use crate::profile::{ProcessId, StackId, ThreadId};

const MAX_EVENTS: usize = 1000;
const MAX_THREADS: usize = 1_000_000;
/// perf sorts its samples, but not always across the rounds in which it read them.
const TOLERATED_DISORDER_NS: u64 = 1_000_000_000;

/// A sample whose frames are still to come.
pub struct OpenSample {
    thread: ThreadId,
    event: EventId,
    weight: u64,
}

#[derive(Default)]
pub struct Samples {
    /// By the name, and by whether the sample has a period.
    events: FxHashMap<(String, bool), EventId>,
    processes: FxHashMap<u32, ProcessId>,
    threads: FxHashMap<(ProcessId, u32), ThreadId>,
    first_time_ns: Option<u64>,
    has_pids: bool,
}

impl Samples {
    pub fn open(&mut self, sample: &SampleLine, line: &Line, builder: &mut Builder) -> Result<OpenSample> {
        if self.events.len() > MAX_EVENTS || self.threads.len() > MAX_THREADS {
            return Err(line.error("there are over 1,000 events or a million threads"));
        }
        if let Some(time_ns) = sample.time_ns.filter(|&time_ns| !is_made_up_time(time_ns)) {
            let first_ns = *self.first_time_ns.get_or_insert(time_ns);
            if time_ns.saturating_add(TOLERATED_DISORDER_NS) < first_ns.saturating_add(builder.costs.time_ns()) {
                let message = "times go back, as in joined files, so the totals are right and the timeline is not";
                builder.metadata.diagnose(diagnostic::UNORDERED_TIMES, message);
            }
            builder.advance_to(time_ns.saturating_sub(first_ns));
        }
        let event = self.event_of(sample, builder);
        Ok(OpenSample { thread: self.thread_of(sample, builder), event, weight: sample.period.unwrap_or(1) })
    }

    fn event_of(&mut self, sample: &SampleLine, builder: &mut Builder) -> EventId {
        let name = sample.event.unwrap_or(Metric::Samples.name());
        *self.events.entry((name.into(), sample.period.is_some())).or_insert_with(|| {
            let is_clock = matches!(name.split([':', '/']).next(), Some("cpu-clock" | "task-clock"));
            match (sample.period, sample.event) {
                (Some(_), Some(_)) if is_clock => {
                    builder.declare_event(name, Metric::CpuTime.name(), Unit::Nanoseconds)
                }
                (Some(_), None) => builder.declare_event("period", "period", Unit::Count),
                (None, _) if !is_tracepoint(name) => {
                    let message = "the text has no periods, so samples are counted and not weighed; print them with \
                                   `perf script -F +period`";
                    builder.metadata.diagnose(diagnostic::UNKNOWN_PERIODS, message);
                    let metric = sample.event.map_or(name.into(), |event| format!("{event}#samples"));
                    builder.declare_event(name, &metric, Unit::Count)
                }
                _ => builder.declare_event(name, name, Unit::Count),
            }
        })
    }

    /// A thread and its process keep their last names, since an exec changes them.
    fn thread_of(&mut self, sample: &SampleLine, builder: &mut Builder) -> ThreadId {
        builder.metadata.contents.has_threads |= sample.tid.is_some();
        self.has_pids |= sample.pid.is_some();
        let tid = sample.tid.unwrap_or(0);
        let pid = sample.pid.unwrap_or(tid);
        let process = *self.processes.entry(pid).or_insert_with(|| builder.add_process(pid, String::new()));
        let add_thread = || builder.add_thread(process, tid, sample.command.into());
        let thread = *self.threads.entry((process, tid)).or_insert_with(add_thread);
        if let Some(known) = builder.processes.thread_mut(thread) {
            sample.command.clone_into(&mut known.name);
        }
        if let Some(known) = builder.processes.process_mut(process).filter(|_| pid == tid) {
            sample.command.clone_into(&mut known.name);
        }
        thread
    }

    pub fn finish(self, builder: &mut Builder) {
        if !self.has_pids && self.processes.len() > 1 {
            let message = "the text has one id for each sample, so each thread counts as a process; print both with \
                           `perf script -F +pid`";
            builder.metadata.diagnose(diagnostic::THREADS_AS_PROCESSES, message);
        }
    }
}

impl OpenSample {
    pub fn close(self, stack: StackId, builder: &mut Builder) -> Result<()> {
        let site = builder.site(self.thread, stack);
        builder.add_sample(self.event, site, self.weight.into());
        builder.check_limits()
    }
}
