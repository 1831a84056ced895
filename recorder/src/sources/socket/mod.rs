//! The datagram socket, for processes that cannot reach the pool: static programs that report their own blocks,
//! programs that have changed their user and ask to be admitted, and programs that have no room to map it.
//!
//! One queue serves all senders, so its order is the true one. "Reports from the program" in `docs/format.md` specifies
//! the datagrams.

mod datagram;
mod reporter;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result};
use memtrace_shm::SessionInfo;
use rustc_hash::FxHashMap;

use crate::os::shared_memory;
use crate::processes::ProcessTable;
use crate::trace::Trace;
use datagram::{Datagram, Hello};
use reporter::Reporter;

/// A limit, so that a busy sender cannot keep the rings waiting. The kernel queues far fewer datagrams, so those of a
/// process that has ended are always read in one round.
const MAX_DATAGRAMS_PER_ROUND: usize = 4096;
const MAX_DATAGRAM_BYTES: usize = 8192;

pub struct SocketSource {
    socket: UnixDatagram,
    session_info: SessionInfo,
    /// By process id.
    reporters: FxHashMap<u32, Reporter>,
    buffer: Vec<u8>,
}

impl AsFd for SocketSource {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl SocketSource {
    pub fn open(session_info: SessionInfo) -> Result<Self> {
        let address = SocketAddr::from_abstract_name(session_info.socket_name())?;
        let socket = UnixDatagram::bind_addr(&address).context("cannot open a Unix socket")?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, session_info, reporters: FxHashMap::default(), buffer: vec![0; MAX_DATAGRAM_BYTES] })
    }

    /// Takes the queued datagrams, and returns whether there were any.
    pub fn receive(&mut self, processes: &mut ProcessTable, trace: &mut Trace) -> bool {
        // A process that was gone before the queue is emptied has nothing left in it afterwards.
        let gone = self.reporters.iter().filter(|(_, reporter)| reporter.is_gone(processes));
        let gone_pids: Vec<u32> = gone.map(|(&pid, _)| pid).collect();

        let mut buffer = std::mem::take(&mut self.buffer);
        let mut has_received = false;
        for _ in 0..MAX_DATAGRAMS_PER_ROUND {
            let Ok(length) = self.socket.recv(&mut buffer) else { break };
            has_received = true;
            if let Some(datagram) = Datagram::parse(&buffer[..length], self.session_info.token) {
                self.take(datagram, processes, trace);
            }
        }
        self.buffer = buffer;
        for pid in gone_pids {
            self.end_reporter(pid, processes, trace);
        }
        has_received
    }

    fn take(&mut self, datagram: Datagram, processes: &mut ProcessTable, trace: &mut Trace) {
        match datagram {
            Datagram::AdmitUser { uid } => shared_memory::admit_user(self.session_info.segment, uid),
            Datagram::NoAddressSpace { pid } => trace.blind_spots.programs.note_no_address_space(pid),
            Datagram::Hello { pid, hello } => self.begin_reporter(pid, hello, processes, trace),
            Datagram::Report { pid, report } => {
                if let Some(reporter) = self.reporters.get_mut(&pid) {
                    reporter.take(&report, processes, trace);
                }
            }
        }
    }

    fn begin_reporter(&mut self, pid: u32, hello: Hello, processes: &mut ProcessTable, trace: &mut Trace) {
        // Any other hello from a known process means an exec.
        let nonce = processes.inspector().program_nonce(pid);
        if !self.reporters.get(&pid).is_some_and(|known| known.is_repeated(&hello, nonce)) {
            if let Some(known) = self.reporters.get(&pid) {
                known.set_replaced(processes);
            }
            self.end_reporter(pid, processes, trace);
            self.reporters.insert(pid, Reporter::begin(pid, hello, nonce, processes, trace));
        }
    }

    fn end_reporter(&mut self, pid: u32, processes: &mut ProcessTable, trace: &mut Trace) {
        if let Some(reporter) = self.reporters.remove(&pid) {
            reporter.end(processes, &mut trace.writer);
        }
    }
}
