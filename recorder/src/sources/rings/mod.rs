//! Reads the rings in which the threads of recorded processes publish their heap events.

mod decoder;
mod open_ring;
mod poller;
mod reader;

use std::sync::atomic::Ordering::Relaxed;

use memtrace_model::diagnostic;
use memtrace_model::units::{count, counted};
use memtrace_shm::Pool;

use crate::clock::Clock;
use crate::processes::ProcessTable;
use crate::trace::Trace;
use open_ring::OpenRing;
use poller::ExitPoller;

pub use reader::{Order, RING_WORDS};

pub struct RingSource {
    pool: &'static Pool,
    rings: Vec<OpenRing>,
    /// Only an attached process needs one.
    poller: Option<ExitPoller>,
}

impl RingSource {
    pub fn new(pool: &'static Pool) -> Self {
        Self { pool, rings: Vec::new(), poller: None }
    }

    /// Prepares for a process that was running already.
    pub fn attach(&mut self, pid: u32, trace: &mut Trace) {
        self.poller = Some(ExitPoller::new(self.pool, pid));
        if self.pool.control.attached_at.load(Relaxed) != 0 {
            trace.report(
                diagnostic::ATTACHED,
                "the recording began while the process ran: earlier blocks are unknown, and no heap figure counts them",
            );
        }
    }

    /// Finds new and ended threads, and makes all that is published readable. It comes after the clock's tick and
    /// before the merge. Returns the number of unread words in the fullest ring.
    pub fn refresh(&mut self, clock: &Clock, processes: &mut ProcessTable, trace: &mut Trace) -> u64 {
        self.rings.retain(|ring| !ring.is_closed());
        self.open_new_rings(processes);
        if let Some(poller) = &mut self.poller {
            poller.poll(clock.now_ns(), &mut self.rings, processes, trace);
        }
        // Ends are noticed before the heads are read, so that an ended thread's ring is read to its true end.
        for ring in &mut self.rings {
            ring.check_writer(processes);
        }
        processes.check_liveness(|heap| heap.liveness.living_writers == 0);
        // A process that was just found gone may have started a thread since the first look.
        self.open_new_rings(processes);
        self.rings.iter_mut().map(OpenRing::refresh).max().unwrap_or(0)
    }

    fn open_new_rings(&mut self, processes: &mut ProcessTable) {
        self.pool.rings_new.drain(|number| self.rings.push(OpenRing::open(self.pool, number, processes)));
    }

    pub(super) fn open_rings(&mut self) -> &mut [OpenRing] {
        &mut self.rings
    }

    /// Tells all writers that nothing more will be read.
    pub fn close_pool(&self) {
        self.pool.control.closed.store(true, Relaxed);
    }

    /// Reports what the preload library has counted in the pool.
    pub fn finish(self, trace: &mut Trace) {
        let control = &self.pool.control;
        if let lost @ 1.. = control.lost_events.load(Relaxed) {
            let cause = "more than 16,384 threads ran at once, or the program was out of address space";
            trace.report(diagnostic::LOST_EVENTS, format!("{} could not be recorded: {cause}", counted(lost, "event")));
        }
        if control.checks_stacks.load(Relaxed) {
            let differing = control.stacks_differing.load(Relaxed);
            let checked = counted(control.stacks_checked.load(Relaxed), "stack");
            let kind = if differing == 0 { diagnostic::STACKS_AGREE } else { diagnostic::STACKS_DIFFER };
            trace.report(kind, format!("{} of {checked} differ from the system unwinder's", count(differing)));
        }
    }
}
