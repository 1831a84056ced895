//! Notices the ends of threads and programs in an attached process.
//!
//! Its threads hold no robust mutexes, because those could not be taken back at the detach. So `/proc` is polled.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use memtrace_model::diagnostic;
use memtrace_shm::Pool;
use rustix::io::Errno;

use super::open_ring::OpenRing;
use crate::processes::{HeapView, ProcessTable};
use crate::trace::Trace;
use crate::{os, procfs};

const INTERVAL_NS: u64 = 20_000_000;
/// The number of threads that one poll looks for. The others have their turn later.
const BATCH_SIZE: usize = 256;

pub struct ExitPoller {
    pool: &'static Pool,
    attached_pid: u32,
    next_poll_ns: u64,
    batch: usize,
}

impl ExitPoller {
    pub fn new(pool: &'static Pool, attached_pid: u32) -> Self {
        Self { pool, attached_pid, next_poll_ns: 0, batch: 0 }
    }

    pub fn poll(&mut self, now_ns: u64, rings: &mut [OpenRing], processes: &mut ProcessTable, trace: &mut Trace) {
        if now_ns >= self.next_poll_ns {
            self.next_poll_ns = now_ns + INTERVAL_NS;
            self.poll_processes(processes, trace);
            self.poll_threads(rings, processes);
        }
    }

    fn poll_processes(&self, processes: &mut ProcessTable, trace: &mut Trace) {
        processes.for_each_heap(|_, heap| {
            let Some(pid) = heap.local_pid.filter(|_| !heap.liveness.is_gone) else { return };
            let has_called_exec = self.has_lost_pool(pid);
            heap.liveness.is_gone = has_called_exec || procfs::is_gone(pid);
            if has_called_exec && pid == self.attached_pid {
                trace.report(
                    diagnostic::UNSEEN_PROCESS,
                    "the process called exec, and the heap of its new program is not recorded; attach again",
                );
            }
        });
    }

    /// Whether the pool has left the process's memory. Its first word is the token.
    fn has_lost_pool(&self, pid: u32) -> bool {
        let control = &self.pool.control;
        match os::process::read_word(pid, control.attached_at.load(Relaxed)) {
            Ok(word) => word != control.token.load(Relaxed),
            Err(error) => Errno::from_io_error(&error) == Some(Errno::FAULT),
        }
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

fn task_folder(heap: &HeapView) -> Option<PathBuf> {
    procfs::inner_task_folder(heap.local_pid?, heap.inner_pid)
}
