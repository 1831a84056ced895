//! Notices the ends of threads and programs in an attached process, whose threads hold no robust mutexes.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use memtrace_shm::Pool;

use super::processes::{Process, Processes};
use super::reader::Reader;
use super::records::Lane;
use super::transcript::Transcript;
use crate::procfs;

const INTERVAL_NS: u64 = 20_000_000;
/// Threads that are looked for in one go; the others have their turn later.
const THREADS_AT_ONCE: usize = 256;

pub struct Watch {
    pid: u32,
    next_ns: u64,
    turn: usize,
}

/// Whether the pool has left the process's memory.
fn has_called_exec(pid: u32, pool: &Pool) -> bool {
    let mut token = 0u64;
    let here = libc::iovec { iov_base: (&raw mut token).cast(), iov_len: 8 };
    let there = libc::iovec { iov_base: pool.control.attached_at.load(Relaxed) as *mut _, iov_len: 8 };
    // SAFETY: it writes within `token`, which is the pool's first word.
    match unsafe { libc::process_vm_readv(pid as i32, &here, 1, &there, 1, 0) } {
        8 => token != pool.control.token.load(Relaxed),
        _ => std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT),
    }
}

/// Lists the threads by the ids that the process itself knows.
fn thread_folder(process: &Process) -> Option<PathBuf> {
    let local = process.local_pid?;
    let root = if local == process.pid { String::new() } else { format!("/proc/{local}/root") };
    let folder = PathBuf::from(format!("{root}/proc/{}", process.pid));
    let namespace = folder.join("ns/pid").read_link().ok()?;
    (namespace == std::fs::read_link(format!("/proc/{local}/ns/pid")).ok()?).then(|| folder.join("task"))
}

impl Watch {
    pub fn new(pid: u32) -> Self {
        Self { pid, next_ns: 0, turn: 0 }
    }

    pub fn check(
        &mut self,
        pool: &Pool,
        lanes: &mut [(Reader, Lane)],
        processes: &mut Processes,
        transcript: &mut Transcript,
    ) {
        if transcript.clock.now_ns() < self.next_ns {
            return;
        }
        self.next_ns = transcript.clock.now_ns() + INTERVAL_NS;
        for process in processes.iter_mut().filter(|process| !process.is_gone) {
            let Some(pid) = process.local_pid else { continue };
            let is_replaced = has_called_exec(pid, pool);
            process.is_gone = is_replaced || procfs::is_gone(pid);
            if is_replaced && pid == self.pid {
                let message = "the process called exec, and the heap of its new program is not recorded; attach again";
                transcript.diagnose("unseen_process", message.into(), true);
            }
        }
        self.turn = (self.turn + 1) % lanes.len().div_ceil(THREADS_AT_ONCE).max(1);
        let mut known = None;
        for (reader, lane) in lanes.iter_mut().skip(self.turn * THREADS_AT_ONCE).take(THREADS_AT_ONCE) {
            if known.as_ref().is_none_or(|(process, _)| *process != lane.process) {
                known = Some((lane.process, thread_folder(&processes[lane.process])));
            }
            if let Some((_, Some(folder))) = &known {
                lane.is_dead |= folder.join(reader.ring.tid.load(Relaxed).to_string()).try_exists().is_ok_and(|it| !it);
            }
        }
    }
}
