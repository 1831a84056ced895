//! The questions that the process table and the sources ask of `/proc`, as a trait that tests can script.

use rangemap::RangeSet;

use super::memory::{self, Mapping, RangeResidency};
use super::process;
use super::status::{Rss, Status};

/// Answers questions about live processes. None of them is asked for each event.
pub trait Inspector {
    /// The recorder's id for the process that is `inner_pid` in the PID namespace with this inode.
    fn local_pid(&self, namespace: u64, inner_pid: u32) -> Option<u32>;
    /// The recorder's id for the thread that is `inner_tid` in a nested PID namespace.
    fn local_tid(&self, pid: u32, inner_tid: u32) -> Option<u32>;
    fn is_gone(&self, pid: u32) -> bool;
    fn command_line(&self, pid: u32) -> Option<Vec<u8>>;
    fn threads(&self, pid: u32) -> Vec<u32>;
    fn thread_name(&self, pid: u32, tid: u32) -> Option<Vec<u8>>;
    /// Empty if they cannot be read.
    fn mappings(&self, pid: u32) -> Vec<Mapping>;
    fn rss(&self, pid: u32) -> Option<Rss>;
    fn residency(&self, pid: u32, ranges: &RangeSet<u64>) -> Option<RangeResidency>;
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

    fn is_gone(&self, pid: u32) -> bool {
        process::is_gone(pid)
    }

    fn command_line(&self, pid: u32) -> Option<Vec<u8>> {
        process::command_line(pid)
    }

    fn threads(&self, pid: u32) -> Vec<u32> {
        process::threads(pid)
    }

    fn thread_name(&self, pid: u32, tid: u32) -> Option<Vec<u8>> {
        process::thread_name(pid, tid)
    }

    fn mappings(&self, pid: u32) -> Vec<Mapping> {
        memory::mappings(pid).unwrap_or_default()
    }

    fn rss(&self, pid: u32) -> Option<Rss> {
        Status::of(pid)?.rss()
    }

    fn residency(&self, pid: u32, ranges: &RangeSet<u64>) -> Option<RangeResidency> {
        memory::residency(pid, ranges)
    }
}
