//! A `/proc` whose answers the test sets.

use std::cell::{Cell, RefCell, RefMut};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver};

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use crate::procfs::{Inspector, Mapping, MemoryStatus, PageShares, RangeResidency, Rss, SharesRequest, Sweep};

pub const OWN_NAMESPACE: u64 = 1;
pub const NESTED_NAMESPACE: u64 = 2;
/// The recorder knows the processes and threads of the nested namespace by ids that are this much higher.
pub const NESTED_OFFSET: u32 = 500;

#[derive(Default)]
pub struct FakeProcess {
    pub parent: Option<u32>,
    pub is_gone: bool,
    pub exit_status: Option<ExitStatus>,
    pub command: Option<&'static str>,
    pub program_nonce: Option<[u64; 2]>,
    pub threads: Vec<(u32, &'static str)>,
    pub rss: Option<Rss>,
    /// Its highest RSS, if that is above `rss`.
    pub high_water_mark: u64,
    /// Its share of `rss`, if that is not all of it.
    pub pss: Option<Rss>,
    pub hides_shares: bool,
    /// In the format of `/proc/PID/maps`. Every page of them is anonymous and resident.
    pub maps: &'static str,
    /// The pages of `maps` that are not its alone, since it shares them or has only read them.
    pub uncertain: RangeSet<u64>,
}

/// A process that the test has not described is alive, and nothing can be read of it.
#[derive(Default)]
pub struct FakeProc {
    processes: RefCell<FxHashMap<u32, FakeProcess>>,
    have_all_ended: Cell<bool>,
}

impl FakeProc {
    pub fn process(&self, pid: u32) -> RefMut<'_, FakeProcess> {
        RefMut::map(self.processes.borrow_mut(), |processes| processes.entry(pid).or_default())
    }

    pub fn end_all(&self) {
        self.have_all_ended.set(true);
    }
}

impl Inspector for FakeProc {
    fn local_pid(&self, namespace: u64, inner_pid: u32) -> Option<u32> {
        match namespace {
            OWN_NAMESPACE => Some(inner_pid),
            NESTED_NAMESPACE => Some(inner_pid + NESTED_OFFSET),
            _ => None,
        }
    }

    fn local_tid(&self, _: u32, inner_tid: u32) -> Option<u32> {
        Some(inner_tid.wrapping_add(NESTED_OFFSET))
    }

    fn parent(&self, pid: u32) -> Option<u32> {
        self.process(pid).parent
    }

    fn is_gone(&self, pid: u32) -> bool {
        self.have_all_ended.get() || self.process(pid).is_gone
    }

    fn open_pidfd(&self, _: u32) -> Option<OwnedFd> {
        None
    }

    fn exit_status(&self, pid: u32, _: Option<BorrowedFd>) -> Option<ExitStatus> {
        self.process(pid).exit_status
    }

    fn command_line(&self, pid: u32) -> Option<Vec<u8>> {
        self.process(pid).command.map(Vec::from)
    }

    fn program_nonce(&self, pid: u32) -> Option<[u64; 2]> {
        self.process(pid).program_nonce
    }

    fn threads(&self, pid: u32) -> Vec<u32> {
        self.process(pid).threads.iter().map(|(tid, _)| *tid).collect()
    }

    fn thread_name(&self, pid: u32, tid: u32) -> Option<Vec<u8>> {
        self.process(pid).threads.iter().find(|(known, _)| *known == tid).map(|(_, name)| Vec::from(*name))
    }

    fn thread_descriptors(&self, _: u32) -> Vec<u64> {
        Vec::new()
    }

    fn mappings(&self, pid: u32) -> Vec<Mapping> {
        self.process(pid).maps.lines().filter_map(|line| Mapping::parse(line.as_bytes())).collect()
    }

    fn module_end(&self, _: u32, _: u64) -> Option<u64> {
        None
    }

    fn memory(&self, pid: u32) -> Option<MemoryStatus> {
        let process = self.process(pid);
        let rss = process.rss?;
        Some(MemoryStatus { rss, shared: 0, high_water_mark: process.high_water_mark.max(rss.total()) })
    }

    fn begin_sweep(&self, requests: Vec<SharesRequest>) -> Receiver<Sweep> {
        let shares_of = |request: &SharesRequest| {
            let process = self.process(request.pid);
            if process.hides_shares {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let resident = process.rss.ok_or(io::ErrorKind::NotFound)?;
            Ok(PageShares { resident, proportional: process.pss.unwrap_or(resident) })
        };
        let (sender, receiver) = mpsc::channel();
        sender.send(Sweep { shares: requests.iter().map(shares_of).collect(), cpu_ns: 0 }).unwrap();
        receiver
    }

    fn residency(&self, pid: u32, ranges: &RangeSet<u64>) -> Option<RangeResidency> {
        let all: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let uncertain = ranges.intersection(&self.process(pid).uncertain).map(|range| range.end - range.start).sum();
        Some(RangeResidency { anonymous: all - uncertain, uncertain, file: 0 })
    }
}
