//! The snapshots of a recording: those that wait for their turn, and those that are being taken.

use std::collections::VecDeque;

use anyhow::{Error, anyhow};
use memtrace_format::ProcessId;
use memtrace_model::diagnostic;
use memtrace_snapshot::{Image, KnownBlocks};
use rustc_hash::FxHashSet;

use super::job::{Frozen, Job, WaitingExit};
use super::triggers::Triggers;
use crate::injection::StopError;
use crate::os::signals::repeat_sigchld;
use crate::processes::{HeapView, ProcessTable};
use crate::procfs;
use crate::sources::rings::RingSource;
use crate::trace::Trace;

const MAX_JOBS: usize = 2;
/// The pause before the next try grows by this much with each, so that all take about two seconds.
const RETRY_STEP_NS: u64 = 10_000_000;
const MAX_TRIES: u64 = 20;
/// An exiting program is kept waiting for less.
const MAX_TRIES_AT_EXIT: u64 = 3;

struct Request {
    process: ProcessId,
    exit: Option<WaitingExit>,
    tries: u64,
    not_before_ns: u64,
}

/// A process that has been stopped for a request.
pub struct Turn(Request, Frozen);

impl Turn {
    pub fn is_exit(&self) -> bool {
        self.0.exit.is_some()
    }
}

#[derive(Default)]
pub struct SnapshotSource {
    pub triggers: Triggers,
    requests: VecDeque<Request>,
    jobs: Vec<Job>,
    /// Each is reported for the first process that has it.
    reported_causes: FxHashSet<String>,
}

fn heap_of(processes: &ProcessTable, process: ProcessId) -> Option<&HeapView> {
    processes.heaps().find(|(id, _)| *id == Some(process)).map(|(_, heap)| heap)
}

/// What the trace knows of a process.
fn image_of(heap: &HeapView, is_sampled: bool) -> Image {
    let known_blocks = match heap {
        _ if is_sampled => KnownBlocks::Partial,
        HeapView { is_recorded_from_start: true, .. } => KnownBlocks::All,
        HeapView { has_recorded_ancestors: true, .. } => KnownBlocks::Own,
        _ => KnownBlocks::Partial,
    };
    // A mapping that a child seems to have inherited may be a later one of its parent's, in whose place it has a heap.
    let mut own_mappings = heap.memory.anonymous_mappings().clone();
    heap.memory.allocator_mappings.iter().for_each(|pages| own_mappings.remove(pages.clone()));
    own_mappings.extend(heap.memory.arenas.own_mappings().iter().map(|(pages, _)| pages.clone()));
    Image {
        known_blocks,
        recorder_memory: heap.recorder_memory.clone(),
        allocator_memory: heap.memory.allocator_mappings.clone(),
        python_base_type: heap.python_base_type,
        has_unwalked_allocator: heap.has_linked_in_allocator,
        memory_without_blocks: if heap.reports_blocks { Default::default() } else { own_mappings },
        // Python's allocator maps its arenas, and its objects have many pointers to static ones.
        may_have_static_arena: heap.reports_blocks || (heap.has_linked_in_allocator && heap.python_base_type.is_none()),
        ..Image::default()
    }
}

impl SnapshotSource {
    pub fn new(triggers: Triggers) -> Self {
        Self { triggers, ..Self::default() }
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn has_copies(&self) -> bool {
        self.jobs.iter().any(|job| job.copy_pid().is_some())
    }

    /// Adds the requests that have come up, from exiting processes and from the triggers.
    pub fn gather_requests(&mut self, now_ns: u64, rings: &RingSource, processes: &ProcessTable) {
        self.triggers.allow_short_exit_if_due(now_ns, rings.exit_snapshots());
        for (process, ring) in rings.accept_waiting_exits(processes) {
            self.requests.retain(|request| request.process != process);
            self.requests.push_back(Request { process, exit: Some(WaitingExit(ring)), tries: 0, not_before_ns: 0 });
        }
        for process in self.triggers.due_processes(now_ns, processes) {
            if !self.jobs.iter().any(|job| job.process == process) {
                self.request(process);
            }
        }
    }

    pub fn request(&mut self, process: ProcessId) {
        if !self.requests.iter().any(|request| request.process == process) {
            self.requests.push_back(Request { process, exit: None, tries: 0, not_before_ns: 0 });
        }
    }

    /// Stops the next process whose turn it is. The rings must then be read, and [`Self::begin`] called.
    pub fn stop_next(&mut self, now_ns: u64, processes: &ProcessTable, trace: &mut Trace) -> Option<Turn> {
        let is_ready = |request: &Request| {
            request.not_before_ns <= now_ns && self.jobs.iter().all(|job| job.process != request.process)
        };
        let index = self.requests.iter().position(is_ready).filter(|_| self.jobs.len() < MAX_JOBS)?;
        let request = self.requests.remove(index)?;
        let heap = heap_of(processes, request.process)?;
        let pid = heap.local_pid.unwrap_or(heap.inner_pid);
        let frozen = match heap {
            HeapView { number: None, .. } => {
                Err(StopError::Permanent(anyhow!("it runs without the recorder's library")))
            }
            HeapView { local_pid: None, .. } => {
                Err(StopError::Permanent(anyhow!("the recorder's /proc does not show it")))
            }
            _ if heap.liveness.is_in_exec || heap.liveness.is_gone => Err(StopError::Ended),
            _ => Frozen::stop(pid, request.exit.is_some()),
        };
        repeat_sigchld();
        match frozen {
            Ok(frozen) => return Some(Turn(request, frozen)),
            Err(obstacle) => self.put_off(request, pid, obstacle, now_ns, trace),
        }
        None
    }

    /// Returns the id of the copy that it has made, if it has made one.
    pub fn begin(&mut self, turn: Turn, now_ns: u64, processes: &ProcessTable, trace: &mut Trace) -> Option<u32> {
        let Turn(request, frozen) = turn;
        let heap = heap_of(processes, request.process)?;
        let pid = heap.local_pid?;
        if heap.memory.has_pending_frees() {
            // The pointers of a block that is being moved are in neither of its two places.
            self.put_off(
                request,
                pid,
                StopError::Transient(anyhow!("it was always in the middle of a realloc")),
                now_ns,
                trace,
            );
            return None;
        }
        let image = image_of(heap, trace.writer.totals.sample_bytes > 0);
        let job = Job::begin(frozen, request.process, image, request.exit, trace);
        repeat_sigchld();
        let job = job.map_err(|error| self.report(pid, &error, trace)).ok()?;
        let copy_pid = job.copy_pid();
        self.jobs.push(job);
        copy_pid
    }

    /// Writes what the jobs have found, and ends those that are done.
    pub fn advance(&mut self, trace: &mut Trace) {
        let mut failures = Vec::new();
        self.jobs.retain_mut(|job| {
            let Some(outcome) = job.advance(trace) else { return true };
            failures.extend(outcome.err().map(|error| (job.pid, error)));
            repeat_sigchld();
            false
        });
        for (pid, error) in failures {
            self.report(pid, &error, trace);
        }
    }

    /// Lets the processes go that still wait for their turn.
    pub fn drop_requests(&mut self) {
        self.requests.clear();
    }

    fn put_off(&mut self, mut request: Request, pid: u32, obstacle: StopError, now_ns: u64, trace: &mut Trace) {
        request.tries += 1;
        let max_tries = if request.exit.is_some() { MAX_TRIES_AT_EXIT } else { MAX_TRIES };
        match obstacle {
            StopError::Transient(_) if request.tries < max_tries => {
                self.requests
                    .push_back(Request { not_before_ns: now_ns + (request.tries - 1) * RETRY_STEP_NS, ..request });
            }
            StopError::Transient(cause) | StopError::Permanent(cause) => self.report(pid, &cause, trace),
            StopError::Ended => {}
        }
    }

    /// A new segment opens alone, so it must be told of each cause anew.
    pub fn forget_reported_causes(&mut self) {
        self.reported_causes.clear();
    }

    fn report(&mut self, pid: u32, cause: &Error, trace: &mut Trace) {
        let cause = format!("{cause:#}");
        let without_numbers = cause.replace(|character: char| character.is_ascii_hexdigit(), "");
        if !procfs::is_gone(pid) && self.reported_causes.insert(without_numbers) {
            trace.report(diagnostic::NO_SNAPSHOT, format!("a snapshot of process {pid} was not taken: {cause}"));
        }
    }
}
