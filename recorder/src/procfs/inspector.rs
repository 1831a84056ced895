//! The questions that the process table and the sources ask of `/proc`, as a trait that tests can script.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rangemap::RangeSet;

use super::memory::{self, Mapping, RangeResidency};
use super::process;
use super::smaps::{self, PageShares, SharesRequest};
use super::stat::Stat;
use super::status::{MemoryStatus, Status};
use crate::clock::thread_cpu_ns;
use crate::os::pidfd;
use crate::os::process::robust_list;

/// One reading of the shares of several processes.
pub struct Sweep {
    /// In the order of the requests.
    pub shares: Vec<io::Result<PageShares>>,
    pub cpu_ns: u64,
}

/// Answers questions about live processes. None of them is asked for each event.
pub trait Inspector {
    /// The recorder's id for the process that is `inner_pid` in the PID namespace with this inode.
    fn local_pid(&self, namespace: u64, inner_pid: u32) -> Option<u32>;
    /// The recorder's id for the thread that is `inner_tid` in a nested PID namespace.
    fn local_tid(&self, pid: u32, inner_tid: u32) -> Option<u32>;
    fn parent(&self, pid: u32) -> Option<u32>;
    fn is_gone(&self, pid: u32) -> bool;
    /// A descriptor through which [`Self::exit_status`] can ask after the process has been reaped.
    fn open_pidfd(&self, pid: u32) -> Option<OwnedFd>;
    /// How a process that is gone has ended, if the kernel still tells.
    fn exit_status(&self, pid: u32, pidfd: Option<BorrowedFd>) -> Option<ExitStatus>;
    fn command_line(&self, pid: u32) -> Option<Vec<u8>>;
    /// It differs after each exec.
    fn program_nonce(&self, pid: u32) -> Option<[u64; 2]>;
    fn threads(&self, pid: u32) -> Vec<u32>;
    fn thread_name(&self, pid: u32, tid: u32) -> Option<Vec<u8>>;
    /// An address in the descriptor of each thread, as far as the kernel tells.
    fn thread_descriptors(&self, pid: u32) -> Vec<u64>;
    /// Empty if they cannot be read.
    fn mappings(&self, pid: u32) -> Vec<Mapping>;
    /// The end of the binary that is loaded at `start`, with its zeroed data.
    fn module_end(&self, pid: u32, start: u64) -> Option<u64>;
    fn memory(&self, pid: u32) -> Option<MemoryStatus>;
    fn residency(&self, pid: u32, ranges: &RangeSet<u64>) -> Option<RangeResidency>;
    /// Returns at once, since a sweep walks all page tables of the processes.
    fn begin_sweep(&self, requests: Vec<SharesRequest>) -> Receiver<Sweep>;
}

/// The real `/proc`.
pub struct Procfs {
    own_namespace: Option<u64>,
}

impl Procfs {
    pub fn new() -> Self {
        Self { own_namespace: process::own_pid_namespace() }
    }
}

impl Inspector for Procfs {
    fn local_pid(&self, namespace: u64, inner_pid: u32) -> Option<u32> {
        if Some(namespace) == self.own_namespace {
            return Some(inner_pid);
        }
        process::find_nested_process(namespace, inner_pid)
    }

    fn local_tid(&self, pid: u32, inner_tid: u32) -> Option<u32> {
        process::find_nested_thread(pid, inner_tid)
    }

    fn parent(&self, pid: u32) -> Option<u32> {
        Stat::of(pid)?.parent()
    }

    fn is_gone(&self, pid: u32) -> bool {
        process::is_gone(pid)
    }

    fn open_pidfd(&self, pid: u32) -> Option<OwnedFd> {
        pidfd::open(pid)
    }

    fn exit_status(&self, pid: u32, pidfd: Option<BorrowedFd>) -> Option<ExitStatus> {
        let if_reaped = || pidfd::exit_status(pidfd?);
        // The parent may reap the process between the first two looks.
        if_reaped().or_else(|| Stat::of(pid)?.exit_status()).or_else(if_reaped)
    }

    fn command_line(&self, pid: u32) -> Option<Vec<u8>> {
        process::command_line(pid)
    }

    fn program_nonce(&self, pid: u32) -> Option<[u64; 2]> {
        process::program_nonce(pid)
    }

    fn threads(&self, pid: u32) -> Vec<u32> {
        process::threads(pid)
    }

    fn thread_name(&self, pid: u32, tid: u32) -> Option<Vec<u8>> {
        process::thread_name(pid, tid)
    }

    fn thread_descriptors(&self, pid: u32) -> Vec<u64> {
        process::threads(pid).into_iter().filter_map(robust_list).collect()
    }

    fn mappings(&self, pid: u32) -> Vec<Mapping> {
        memory::mappings(process::living_thread(pid).unwrap_or(pid)).unwrap_or_default()
    }

    fn module_end(&self, pid: u32, start: u64) -> Option<u64> {
        memory::module_end(process::living_thread(pid)?, start)
    }

    fn memory(&self, pid: u32) -> Option<MemoryStatus> {
        Status::of(pid)?.memory().or_else(|| Status::of(process::living_thread(pid)?)?.memory())
    }

    fn residency(&self, pid: u32, ranges: &RangeSet<u64>) -> Option<RangeResidency> {
        memory::residency(process::living_thread(pid)?, ranges)
    }

    fn begin_sweep(&self, mut requests: Vec<SharesRequest>) -> Receiver<Sweep> {
        let (sender, receiver) = mpsc::channel();
        // If no thread can be had, the closed channel says so.
        let _ = thread::Builder::new().spawn(move || {
            for request in &mut requests {
                request.pid = process::living_thread(request.pid).unwrap_or(request.pid);
            }
            let shares = smaps::read_shares(&requests);
            sender.send(Sweep { shares, cpu_ns: thread_cpu_ns() }).is_ok()
        });
        receiver
    }
}
