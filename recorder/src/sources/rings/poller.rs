//! Notices the ends of threads and programs in attached processes.
//!
//! Their threads hold no robust mutexes, because those could not be taken back at the detach. So `/proc` is polled.

use std::path::PathBuf;

use memtrace_shm::Pool;
use rustc_hash::FxHashSet;
use rustix::io::Errno;

use super::open_ring::OpenRing;
use crate::clock::thread_cpu_ns;
use crate::preload::pool::has_token_in;
use crate::processes::{HeapView, ProcessTable};
use crate::procfs;
use crate::trace::Trace;

const INTERVAL_NS: u64 = 20_000_000;
/// With many processes, polls thin out so that the pause after each is at least this many times its cost.
const MIN_PAUSE_PER_COST: u64 = 25;
/// The number of threads that one poll looks for. The others have their turn later.
const BATCH_SIZE: usize = 256;

pub struct ExitPoller {
    /// The processes that were given hooks, unlike those that have inherited them.
    attached_pids: FxHashSet<u32>,
    next_poll_ns: u64,
    batch: usize,
}

impl ExitPoller {
    pub fn new(attached_pid: u32) -> Self {
        Self { attached_pids: FxHashSet::from_iter([attached_pid]), next_poll_ns: 0, batch: 0 }
    }

    pub fn add_attached(&mut self, pid: u32) {
        self.attached_pids.insert(pid);
    }

    pub fn poll(
        &mut self,
        now_ns: u64,
        pools: &[&Pool],
        rings: &mut [OpenRing],
        processes: &mut ProcessTable,
        trace: &mut Trace,
    ) {
        if now_ns >= self.next_poll_ns {
            let began_ns = thread_cpu_ns();
            self.poll_processes(pools, processes, trace);
            self.poll_threads(rings, processes);
            self.next_poll_ns = now_ns + INTERVAL_NS.max((thread_cpu_ns() - began_ns) * MIN_PAUSE_PER_COST);
        }
    }

    fn poll_processes(&self, pools: &[&Pool], processes: &mut ProcessTable, trace: &mut Trace) {
        processes.for_each_heap(|_, heap| {
            let Some(pid) = heap.local_pid.filter(|_| !heap.liveness.is_gone) else { return };
            let has_called_exec = heap.number.is_some_and(|number| has_lost_pool(pools[number.pool_index], pid));
            heap.ending.is_replaced = has_called_exec;
            heap.liveness.is_gone = has_called_exec || procfs::is_gone(pid);
            if has_called_exec && self.attached_pids.contains(&pid) {
                trace.report_unhooked(
                    vec![pid],
                    format!("process {pid} called exec, and the heap of its new program is not recorded; attach again"),
                );
            }
        });
    }

    fn poll_threads(&mut self, rings: &mut [OpenRing], processes: &mut ProcessTable) {
        self.batch = (self.batch + 1) % rings.len().div_ceil(BATCH_SIZE).max(1);
        let Some(batch) = rings.chunks_mut(BATCH_SIZE).nth(self.batch) else { return };
        for siblings in batch.chunk_by_mut(|first, second| first.process() == second.process()) {
            let Some(folder) = task_folder(processes.heap(siblings[0].process())) else { continue };
            for ring in siblings {
                if folder.join(ring.tid().to_string()).try_exists().is_ok_and(|exists| !exists) {
                    ring.set_writer_ended(processes);
                }
            }
        }
    }
}

/// Whether the pool has left the process's memory.
fn has_lost_pool(pool: &Pool, pid: u32) -> bool {
    match has_token_in(pool, pid) {
        Ok(has_token) => !has_token,
        Err(error) => Errno::from_io_error(&error) == Some(Errno::FAULT),
    }
}

fn task_folder(heap: &HeapView) -> Option<PathBuf> {
    procfs::inner_task_folder(heap.local_pid?, heap.inner_pid)
}
