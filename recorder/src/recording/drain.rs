//! Moves what the sources have into the trace, one round at a time.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use memtrace_format::Record;
use memtrace_model::diagnostic::{self, DiagnosticKind};
use memtrace_model::units::{counted, duration};
use memtrace_shm::Pool;
use rustc_hash::FxHashSet;

use crate::clock::Clock;
use crate::injection::release_stray_thread;
use crate::os::process::WaitEvent;
use crate::processes::ProcessTable;
use crate::procfs::{Inspector, MemoryCgroup};
use crate::requests::RequestServer;
use crate::snapshots::{SnapshotSource, Triggers};
use crate::sources::merge::merge;
use crate::sources::oom::OomWatch;
use crate::sources::perf::PerfSource;
use crate::sources::ptrace::PtraceSource;
use crate::sources::rings::{RING_WORDS, RingSource};
use crate::sources::rss::RssSource;
use crate::sources::socket::SocketSource;
use crate::trace::{FinishedTrace, Sink, Trace, TraceWriter};

/// A file that is still being written is at most this far behind.
const FLUSH_INTERVAL_NS: u64 = 500_000_000;
/// The shares of a perf buffer from which the drain counts as busy, and as behind.
const BUSY_PERF_SHARE: f64 = 0.05;
const BEHIND_PERF_SHARE: f64 = 0.25;
const BUSY_RING_WORDS: u64 = RING_WORDS / 32;
/// With more stacks than this, the next segment begins without them, since recursion makes new ones without end.
const MAX_KEPT_STACKS: usize = 100_000;
/// With the round itself, this keeps coarse times within a millisecond.
const MAX_PAUSE_FOR_COARSE_TIMES: Duration = Duration::from_micros(700);
const SNAPSHOT_POLL_INTERVAL: Duration = Duration::from_micros(500);

/// How much a round has found, which decides the pause before the next.
#[derive(Debug, PartialEq)]
pub enum Load {
    Idle,
    /// There were events, but so few that the buffers would last for many rounds.
    Light,
    Busy,
    /// A buffer was filling up, so a thread may soon have to wait, or perf lose records.
    Behind,
}

/// The sources that read the kernel's view of the program. They are set up before the recording begins.
#[derive(Default)]
pub struct KernelSources {
    pub perf: Option<PerfSource>,
    pub ptrace: Option<PtraceSource>,
}

/// What a drain reads from.
pub struct Inputs {
    pub pool: &'static Pool,
    pub socket: SocketSource,
    pub kernel: KernelSources,
    pub clock: Clock,
    pub inspector: Rc<dyn Inspector>,
}

/// How a recording has ended.
#[derive(Default)]
pub struct Ending {
    /// The status of a launched program that has ended.
    pub status: Option<ExitStatus>,
    /// The flag whose limit has closed the trace, if one has.
    pub limit_flag: Option<&'static str>,
}

pub struct Outcome {
    pub trace: FinishedTrace,
    /// The processes whose heap was still being recorded.
    pub running_pids: Vec<u32>,
}

pub struct Drain {
    rings: RingSource,
    socket: SocketSource,
    rss: RssSource,
    oom: OomWatch,
    snapshots: SnapshotSource,
    requests: RequestServer,
    kernel: KernelSources,
    clock: Clock,
    processes: ProcessTable,
    trace: Trace,
    last_flush_ns: u64,
}

impl Drain {
    /// Begins the trace. `command` has NUL between its arguments.
    pub fn new(inputs: Inputs, sink: Box<dyn Sink>, command: Vec<u8>) -> Self {
        let Inputs { pool, socket, kernel, clock, inspector } = inputs;
        let mut writer = TraceWriter::begin(sink, command, pool.control.sample_bytes.load(Relaxed));
        if let Some(perf) = &kernel.perf {
            perf.begin(&mut writer);
        }
        if let Some(ptrace) = &kernel.ptrace {
            ptrace.begin(&mut writer);
        }
        Self {
            rings: RingSource::new(pool),
            socket,
            rss: RssSource::new(Rc::clone(&inspector)),
            oom: OomWatch::default(),
            snapshots: SnapshotSource::default(),
            requests: RequestServer::default(),
            kernel,
            clock,
            processes: ProcessTable::new(inspector),
            trace: Trace::new(writer),
            last_flush_ns: 0,
        }
    }

    pub fn set_snapshot_triggers(&mut self, triggers: Triggers) {
        self.snapshots = SnapshotSource::new(triggers);
    }

    pub fn set_request_server(&mut self, server: RequestServer) {
        self.trace.blind_spots.patches.planner = server.planner.clone();
        self.requests = server;
    }

    pub fn remove_python_maps_at_end(&mut self) {
        self.trace.generated_code.removes_python_maps = true;
    }

    /// A program has been launched with the preload library, and should join.
    pub fn expect_program(&mut self, pid: u32, program: &[u8]) {
        self.trace.blind_spots.programs.expect(pid, program);
    }

    /// These processes were running already. Each comes after its parent, and the first has the drain's first pool.
    pub fn attach(&mut self, pids: &[u32]) {
        self.processes.set_attached();
        if let Some(perf) = &mut self.kernel.perf {
            for &pid in pids {
                perf.attach(pid, &mut self.processes, &mut self.trace);
            }
        }
        self.rings.attach(pids[0], &mut self.trace);
    }

    /// Has kills for lack of memory named as such, in the cgroup of this process.
    pub fn watch_for_oom_kills(&mut self, pid: u32) {
        if let Some(cgroup) = MemoryCgroup::of(pid) {
            self.oom.watch(pid, cgroup);
        }
    }

    /// One more process has been attached to, and writes into this pool.
    pub fn add_pool(&mut self, pid: u32, pool: &'static Pool) {
        self.rings.add_pool(Some(pid), pool);
    }

    /// Makes perf follow a running process, unless perf is off or follows it already.
    pub fn follow_with_perf(&mut self, pid: u32) -> Result<()> {
        if let Some(perf) = self.kernel.perf.as_mut().filter(|_| !self.processes.has_kernel_view(pid)) {
            perf.session.follow_process(pid)?;
            perf.attach(pid, &mut self.processes, &mut self.trace);
        }
        Ok(())
    }

    /// The processes whose end has not been noticed.
    pub fn pids(&self) -> FxHashSet<u32> {
        self.processes.pids().collect()
    }

    pub fn report(&mut self, kind: DiagnosticKind, message: String) {
        self.trace.report(kind, message);
    }

    pub fn report_unhooked(&mut self, pids: Vec<u32>, message: String) {
        self.trace.report_unhooked(pids, message);
    }

    /// Writes all that has happened up to now. The order of its steps matters, as [`merge`]'s module explains.
    pub fn round(&mut self) -> Load {
        let Self { rings, kernel, clock, processes, trace, .. } = self;
        let horizon = clock.tick();
        let ring_words = rings.refresh(horizon, clock, processes, trace);
        let perf_share = kernel.perf.as_mut().map_or(0.0, |perf| perf.refresh(clock, &mut trace.writer));
        processes.end_finished_heaps(&mut trace.writer);
        merge(horizon, rings, kernel.perf.as_mut(), &mut self.rss, clock, processes, trace);
        for pool in processes.requests.drain(..).filter_map(|request| self.requests.serve(request)) {
            rings.add_pool(None, pool);
        }

        let now_ns = clock.now_ns();
        // A trace ends when its program does, however late the recorder hears of that.
        if !processes.has_ended_at_known_time() || trace.blind_spots.programs.is_any_awaited() {
            trace.writer.advance_to(now_ns);
        }
        let has_datagrams = self.socket.receive(processes, trace);
        self.rss.sample_if_due(now_ns, self.snapshots.has_copies(), processes, trace);
        self.snapshots.advance(trace);
        self.oom.check(processes.take_killed_pids(), now_ns, trace);
        if now_ns - self.last_flush_ns >= FLUSH_INTERVAL_NS {
            trace.flush();
            self.last_flush_ns = now_ns;
        }

        if ring_words >= RING_WORDS / 2 || perf_share > BEHIND_PERF_SHARE {
            Load::Behind
        } else if ring_words >= BUSY_RING_WORDS
            || has_datagrams
            || self.snapshots.has_jobs()
            || perf_share >= BUSY_PERF_SHARE
        {
            Load::Busy
        } else if ring_words > 0 {
            Load::Light
        } else {
            Load::Idle
        }
    }

    /// Whether a busy thread has written nothing since the last round began.
    pub fn has_stalled_writer(&self) -> bool {
        self.rings.has_stalled_writer()
    }

    /// Announces the pause before the next round. Beside samples and control flow, times must stay fine.
    pub fn announce_pause(&self, pause: Duration) {
        let has_other_times = self.kernel.perf.is_some() || self.kernel.ptrace.is_some();
        self.rings.allow_coarse_times(pause <= MAX_PAUSE_FOR_COARSE_TIMES && !has_other_times, &self.clock);
    }

    /// Begins the next snapshot, if one is due.
    pub fn begin_due_snapshot(&mut self) {
        self.snapshots.gather_requests(self.clock.now_ns(), &self.rings, &self.processes);
        self.begin_next_snapshot();
    }

    /// Begins a snapshot of each process that still runs, if the user has asked for that.
    pub fn begin_last_snapshots(&mut self) {
        if self.snapshots.triggers.at_end {
            self.processes.heaps().filter_map(|(id, _)| id).for_each(|process| self.snapshots.request(process));
            while self.snapshots.has_requests() {
                self.round();
                self.begin_next_snapshot();
                std::thread::sleep(SNAPSHOT_POLL_INTERVAL);
            }
        }
    }

    fn begin_next_snapshot(&mut self) {
        let Some(turn) = self.snapshots.stop_next(self.clock.now_ns(), &self.processes, &mut self.trace) else {
            return;
        };
        self.round();
        let Self { snapshots, kernel, clock, processes, trace, .. } = self;
        let is_last_exit = turn.is_exit() && processes.pids().collect::<FxHashSet<_>>().len() == 1;
        trace.writer.is_time_held |= is_last_exit && !trace.blind_spots.programs.is_any_awaited();
        let copy_pid = snapshots.begin(turn, clock.now_ns(), processes, trace);
        if let Some(perf) = &mut kernel.perf {
            perf.ignored_pids.extend(copy_pid);
        }
    }

    pub fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    pub fn has_open_snapshot(&self) -> bool {
        self.snapshots.has_jobs()
    }

    pub fn has_waiting_snapshot(&self) -> bool {
        self.snapshots.has_requests()
    }

    pub fn sample_rss_for_segments_of(&mut self, length_ns: u64) {
        self.rss.slow_down_for(length_ns);
    }

    /// Writes what would else be written at the end, begins the next segment, and forgets what has ended.
    pub fn end_segment(&mut self) {
        let Self { rings, rss, oom, snapshots, kernel, processes, trace, .. } = self;
        if let Some(perf) = &mut kernel.perf {
            perf.report_losses(trace);
        }
        rings.report_losses(trace);
        rss.report_gaps(trace);
        oom.report_expired(trace);
        for module in processes.self_reporting_modules() {
            trace.blind_spots.allocators.exempt(module);
        }
        processes.forget_ended();
        snapshots.triggers.forget_ended(processes);
        snapshots.forget_reported_causes();

        let forgets_stacks = trace.stacks.count() > MAX_KEPT_STACKS;
        trace.end_segment(processes.thread_ids(), forgets_stacks);
        if forgets_stacks {
            processes.forget_stacks();
            rings.forget_stacks(processes, trace);
            if let Some(perf) = &mut kernel.perf {
                perf.forget_stacks();
            }
        }
    }

    /// The longest pause between rounds that the buffers can bridge.
    pub fn max_pause(&self) -> Duration {
        self.kernel.perf.as_ref().map_or(Duration::MAX, PerfSource::max_poll_interval)
    }

    /// When this is readable, a sender may be waiting for the next round.
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub fn sink(&self) -> &dyn Sink {
        self.trace.writer.sink()
    }

    pub fn ptrace(&mut self) -> Option<&mut PtraceSource> {
        self.kernel.ptrace.as_mut()
    }

    /// Passes on the ends of children, and the stops and ends of traced threads.
    pub fn take_wait_events(&mut self, events: Vec<WaitEvent>) {
        for event in events {
            if event.status.stopped_signal().is_none() {
                self.processes.set_reaped(event.tid, event.status);
                self.oom.set_reaped(event.tid, event.status);
            }
            match &mut self.kernel.ptrace {
                Some(ptrace) => ptrace.take(event, &mut self.processes, &mut self.trace),
                None => self.requests.take(event).into_iter().for_each(release_stray_thread),
            }
        }
    }

    /// Ends Intel PT, which takes the snapshot. The rest of the recording goes on.
    pub fn end_flow(&mut self) {
        if let Some(perf) = &mut self.kernel.perf {
            perf.end_flow(&self.clock, &mut self.trace.writer);
        }
    }

    /// Takes the last events, and closes the trace.
    pub fn finish(mut self, ending: Ending) -> Outcome {
        if let Some(ptrace) = self.kernel.ptrace.take() {
            ptrace.finish(&mut self.trace);
        }
        self.requests.static_programs = None;
        self.end_flow();
        self.processes.check_liveness(|_| true);
        self.round();
        self.rings.close_pools();
        // This round takes what threads that still run have written before they saw the pool closed.
        self.round();
        self.snapshots.drop_requests();
        while self.snapshots.has_jobs() {
            std::thread::sleep(SNAPSHOT_POLL_INTERVAL);
            self.snapshots.advance(&mut self.trace);
        }

        let Self { rings, mut rss, oom, kernel, clock, processes, mut trace, .. } = self;
        if let Some(mut perf) = kernel.perf {
            perf.report_losses(&mut trace);
        }
        let running: Vec<_> = processes.heaps().map(|(_, heap)| heap.local_pid).collect();
        if let Some(flag) = ending.limit_flag {
            let message = format!("{flag} closed the trace after {}; the program ran on", duration(clock.now_ns()));
            trace.report(diagnostic::LIMIT_REACHED, message);
        } else if !running.is_empty() && !processes.is_attached() {
            let count = counted(running.len() as u64, "process");
            trace
                .report(diagnostic::STILL_RUNNING, format!("{count} had not ended when the recording was interrupted"));
        }
        rings.report_losses(&mut trace);
        rss.report_gaps(&mut trace);
        oom.finish(clock.now_ns(), &mut trace);
        if let Some(record) = ending.status.and_then(exit_record) {
            trace.writer.write(record);
        }
        for module in processes.self_reporting_modules() {
            trace.blind_spots.allocators.exempt(module);
        }
        Outcome { trace: trace.finish(), running_pids: running.into_iter().flatten().collect() }
    }
}

fn exit_record(status: ExitStatus) -> Option<Record> {
    match status.code() {
        Some(code) => Some(Record::Exited { code: code as u32 }),
        None => Some(Record::Killed { signal: status.signal()? as u32 }),
    }
}
