//! Reads the rings in which the threads of recorded processes publish their heap events.

mod decoder;
mod deferred_lookups;
mod gaps;
mod growing_run;
mod hashed_stack;
mod hashed_thread;
mod open_ring;
mod poller;
mod reader;
mod scan_threads;
mod scanner;
mod stack;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use memtrace_format::ProcessId;
use memtrace_model::diagnostic;
use memtrace_model::units::{count, counted};
use memtrace_shm::{Control, ExitSnapshots, PAGE_WORDS, Pool, Ring};

use crate::clock::Clock;
use crate::cores::worker_limit;
use crate::processes::ProcessTable;
use crate::trace::{TIME_STEP_NS, Trace};
use gaps::Gaps;
use open_ring::OpenRing;
use poller::ExitPoller;
use scanner::Scan;

pub use reader::{RING_WORDS, first_order_at};

/// How often the processes are looked up whose threads may end without a mark on their rings.
const LIVENESS_POLL_INTERVAL_NS: u64 = 100_000_000;
/// One pass of the merge takes about this much for each thread that may scan, which is 512 KiB. A stack that is new stays
/// unknown to the scan until the next pass, so a larger one would leave more records to the drain.
const PASS_PAGES_PER_WORKER: usize = 128;

pub struct RingSource {
    /// A launched program and all that it starts share one pool, but for those in sandboxes, which share a second. Each
    /// process that is attached to brings another.
    pools: Vec<&'static Pool>,
    rings: Vec<OpenRing>,
    /// Only attached processes need one.
    poller: Option<ExitPoller>,
    gaps: Gaps,
    next_liveness_poll_ns: u64,
}

impl RingSource {
    pub fn new(pool: &'static Pool) -> Self {
        Self { pools: vec![pool], rings: Vec::new(), poller: None, gaps: Gaps::default(), next_liveness_poll_ns: 0 }
    }

    /// Prepares for a process that was running already.
    pub fn attach(&mut self, pid: u32, trace: &mut Trace) {
        self.poller = Some(ExitPoller::new(pid));
        if self.pools[0].control.attached_at.load(Relaxed) != 0 {
            trace.report(
                diagnostic::ATTACHED,
                "the recording began while the process ran: earlier blocks are unknown, and no heap figure counts them",
            );
        }
    }

    pub fn add_pool(&mut self, attached_pid: Option<u32>, pool: &'static Pool) {
        self.pools.push(pool);
        if let Some((poller, attached_pid)) = self.poller.as_mut().zip(attached_pid) {
            poller.add_attached(attached_pid);
        }
    }

    /// Finds new and ended threads, and makes all that is published readable. It comes after the clock's tick and
    /// before the merge. Returns the number of unread words in the fullest ring.
    pub fn refresh(&mut self, horizon: u64, clock: &Clock, processes: &mut ProcessTable, trace: &mut Trace) -> u64 {
        // Where stamps come from a word in each pool, the tick has advanced only the first pool's.
        for pool in self.pools[1..].iter().filter(|pool| !pool.control.uses_hardware_counter.load(Relaxed)) {
            pool.control.clock.next_stamp(horizon);
        }
        self.gaps.close(&self.pools, clock);
        self.rings.retain(|ring| !ring.is_closed());
        self.open_new_rings(processes);
        if let Some(poller) = &mut self.poller {
            poller.poll(clock.now_ns(), &self.pools, &mut self.rings, processes, trace);
        }
        // Ends are noticed before the heads are read, so that an ended thread's ring is read to its true end.
        for ring in &mut self.rings {
            ring.check_writer(processes);
        }
        let is_poll_due = clock.now_ns() >= self.next_liveness_poll_ns;
        if is_poll_due {
            self.next_liveness_poll_ns = clock.now_ns() + LIVENESS_POLL_INTERVAL_NS;
        }
        processes
            .check_liveness(|heap| heap.liveness.living_writers == 0 || (is_poll_due && heap.liveness.needs_polling));
        // A process that was just found gone may have started a thread since the first look.
        self.open_new_rings(processes);
        self.rings.iter_mut().map(OpenRing::refresh).max().unwrap_or(0)
    }

    /// Whether a thread that was busy before the last refresh has written nothing since.
    pub fn has_stalled_writer(&self) -> bool {
        self.rings.iter().any(OpenRing::is_stalled)
    }

    fn open_new_rings(&mut self, processes: &mut ProcessTable) {
        for (pool_index, &pool) in self.pools.iter().enumerate() {
            pool.rings_new.drain(|number| self.rings.push(OpenRing::open(pool, pool_index, number, processes)));
        }
    }

    /// The stamps before `horizon`, in order, that cut a large backlog into passes of equal size.
    pub(super) fn pass_ends(&self, horizon: u64) -> Vec<u64> {
        let pass_pages = if cfg!(test) { 2 } else { PASS_PAGES_PER_WORKER * worker_limit() };
        if self.rings.iter().map(OpenRing::unread_words).sum::<u64>() <= (pass_pages * PAGE_WORDS) as u64 {
            return Vec::new();
        }
        let mut stamps: Vec<_> = self.rings.iter().flat_map(OpenRing::unread_page_stamps).collect();
        stamps.retain(|&stamp| stamp < horizon);
        stamps.sort_unstable();
        stamps.into_iter().step_by(pass_pages).skip(1).collect()
    }

    /// Begins a pass of the merge: scans the records that are stamped before `horizon`, and returns the rings that hold the result.
    pub(super) fn scan(&mut self, horizon: u64, clock: &Clock, trace: &mut Trace) -> &mut [OpenRing] {
        let jobs: Vec<_> = self.rings.iter_mut().filter_map(OpenRing::scan_job).collect();
        let lanes = trace.writer.begin_merge(scan_threads::count_for(&jobs));
        let scan = Scan { horizon, run_stamps: clock.stamps_in(TIME_STEP_NS), stacks: &trace.stack_cache };
        scan_threads::scan(jobs, &scan, lanes);
        &mut self.rings
    }

    /// Says whether the next round comes soon enough for a busy thread to reuse its stamps.
    pub fn allow_coarse_times(&self, is_allowed: bool, clock: &Clock) {
        let Pool { control, clock_lease, .. } = self.pools[0];
        // A lease keeps the order only among the writers of one pool.
        if is_allowed && self.pools.len() == 1 && control.uses_hardware_counter.load(Relaxed) {
            let active_writers = self.rings.iter().filter(|ring| ring.is_active()).count();
            clock_lease.permit(clock.stamps_in(TIME_STEP_NS) as u32, active_writers.max(1) as u32);
        } else {
            clock_lease.forbid();
        }
    }

    /// Those of the pools whose processes wait at their exits.
    pub fn exit_snapshots(&self) -> impl Iterator<Item = &'static ExitSnapshots> {
        self.pools_with_exits().map(|pool| &pool.exit_snapshots)
    }

    /// Attached processes never wait, and may have thousands of pools.
    fn pools_with_exits(&self) -> impl Iterator<Item = &'static Pool> {
        self.pools.iter().copied().take_while(|_| self.poller.is_none())
    }

    /// The processes that have begun to wait for a snapshot, each with the ring of its waiting thread.
    pub fn accept_waiting_exits(&self, processes: &ProcessTable) -> Vec<(ProcessId, &'static Ring)> {
        if self.exit_snapshots().filter(|exits| exits.has_new_waiter.swap(false, Acquire)).count() == 0 {
            return Vec::new();
        }
        let open = self.rings.iter().filter(|ring| !ring.is_closed());
        let waiting = open.filter(|ring| ring.shared().exit_state.load(Relaxed) == ExitSnapshots::WAITING);
        let accepted: Vec<_> =
            waiting.filter_map(|ring| Some((processes.id(ring.process())?, ring.shared()))).collect();
        for (_, ring) in &accepted {
            ring.exit_state.store(ExitSnapshots::NOTICED, Relaxed);
        }
        // A short process may wait before the recorder has read its first record, so the next round looks again.
        for pool in self.pools_with_exits() {
            let is_any_waiting = pool.used_rings().any(|ring| ring.exit_state.load(Relaxed) == ExitSnapshots::WAITING);
            pool.exit_snapshots.has_new_waiter.fetch_or(is_any_waiting, Relaxed);
        }
        accepted
    }

    /// Defines the stack that each ring stands at again, since the trace has forgotten all.
    pub fn forget_stacks(&mut self, processes: &mut ProcessTable, trace: &mut Trace) {
        for ring in self.rings.iter_mut().filter(|ring| !ring.is_closed()) {
            ring.forget_stacks(processes, trace);
        }
    }

    /// Tells all writers that nothing more will be read.
    pub fn close_pools(&self) {
        for pool in &self.pools {
            pool.control.closed.store(true, Relaxed);
        }
    }

    /// Reports what the preload library has counted in the pools.
    pub fn report_losses(&self, trace: &mut Trace) {
        let total = |counter: fn(&Control) -> &AtomicU64| {
            self.pools.iter().map(|pool| counter(&pool.control).load(Relaxed)).fold(0, u64::saturating_add)
        };
        if let lost @ 1.. = total(|control| &control.lost_events) {
            let cause = "more than 16,384 threads ran at once, or the program was out of address space";
            trace.report(diagnostic::LOST_EVENTS, format!("{} could not be recorded: {cause}", counted(lost, "event")));
        }
        if let Some(message) = self.gaps.describe(&self.pools) {
            trace.report(diagnostic::LOST_EVENTS, message);
        }
        if self.pools[0].control.checks_stacks.load(Relaxed) {
            let differing = total(|control| &control.stacks_differing);
            let checked = counted(total(|control| &control.stacks_checked), "stack");
            let kind = if differing == 0 { diagnostic::STACKS_AGREE } else { diagnostic::STACKS_DIFFER };
            trace.report(kind, format!("{} of {checked} differ from the system unwinder's", count(differing)));
        }
    }
}
