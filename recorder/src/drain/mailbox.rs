//! The datagram socket, for processes that cannot reach the pool: static programs that report their own blocks, and
//! programs that run as another user. One queue serves all senders, so its order is the true one.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::{Context, Result};
use memtrace_binaries::open_regular_file;
use memtrace_format::{StackId, sample_weight};
use memtrace_shm::{Message, REPORTED_BLOCK, SessionInfo};
use object::{Object, ObjectSegment, ReadCache};
use rustc_hash::{FxHashMap, FxHashSet};

use super::processes::{Doubt, Handle, Processes};
use super::stacks::{FrameKey, Placement};
use super::transcript::Transcript;
use crate::procfs;
use crate::segment::Segment;

/// Token, message, process id, thread id, address, size.
const HEADER_WORDS: usize = 6;
/// So that a chatty sender cannot keep the rings waiting. The kernel queues far fewer, so a dead one is never cut short.
const MAX_PER_ROUND: usize = 4096;
const START_BYTES: u64 = 48;

#[derive(PartialEq)]
struct Hello {
    entry: u64,
    is_fork: bool,
    path: Vec<u8>,
}

struct Reporter {
    hello: Hello,
    process: Handle,
    program: Range<u64>,
    placement: Placement,
    /// The live blocks that were picked, if the heap is sampled.
    picked: FxHashSet<u64>,
}

pub struct Mailbox {
    socket: UnixDatagram,
    token: u64,
    reporters: FxHashMap<u32, Reporter>,
}

impl Mailbox {
    pub fn open(session_info: SessionInfo) -> Result<Self> {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(session_info.socket_name())?);
        let socket = socket.context("cannot open a Unix socket")?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, token: session_info.token, reporters: FxHashMap::default() })
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Returns whether anything came.
    pub fn deliver(&mut self, segment: &Segment, processes: &mut Processes, transcript: &mut Transcript) -> bool {
        // Whoever was gone before the queue is emptied has nothing left in it.
        let gone: Vec<u32> =
            self.reporters.iter().filter(|(_, it)| processes[it.process].is_gone).map(|it| *it.0).collect();
        let mut buffer = [0; 8192];
        let mut received = 0;
        while let Some(length) = (received < MAX_PER_ROUND).then(|| self.socket.recv(&mut buffer).ok()).flatten() {
            received += 1;
            let words: Vec<u64> = buffer[..length].as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
            match words[..] {
                [token, ..] if token != self.token => {}
                [_, Message::ADMIT_USER, user] => segment.admit(user as u32),
                [_, Message::HELLO, pid, _, entry, parent, ..] => {
                    let hello = Hello { entry, is_fork: parent != 0, path: buffer[HEADER_WORDS * 8..length].into() };
                    self.greet(pid as u32, hello, processes, transcript);
                }
                [_, message, pid, tid, address, size, ref frames @ ..] => {
                    if let Some(reporter) = self.reporters.get_mut(&(pid as u32)) {
                        reporter.take([message, tid, address, size], frames, processes, transcript);
                    }
                }
                _ => {}
            }
        }
        gone.into_iter().for_each(|pid| self.dismiss(pid, processes, transcript));
        received > 0
    }

    fn greet(&mut self, pid: u32, hello: Hello, processes: &mut Processes, transcript: &mut Transcript) {
        // Several threads may each greet first. Otherwise a known id means an exec.
        if self.reporters.get(&pid).is_some_and(|known| known.hello == hello) {
            return;
        }
        self.dismiss(pid, processes, transcript);
        let Hello { entry, is_fork, ref path } = hello;
        let path = path.as_slice();
        let handle = processes.without_ring(pid);
        // The mailbox stands in for a ring, and keeps the process open until its last datagram is read.
        processes[handle].open_rings += 1;
        let command = procfs::command_line(pid).unwrap_or_else(|| path.into());
        processes.announce(handle, if is_fork { u32::MAX } else { 0 }, command, transcript);

        let (mut program, mut placement) = (0..0, Placement::default());
        if let Some((build_id, bias, addresses)) = describe(Path::new(std::ffi::OsStr::from_bytes(path)), entry) {
            let module = transcript.module(path, build_id, Some(pid), true);
            processes[handle].modules.push(module);
            placement = transcript.stacks.place(module, addresses.start, bias);
            program = addresses;
        }
        self.reporters
            .insert(pid, Reporter { hello, process: handle, program, placement, picked: FxHashSet::default() });
    }

    fn dismiss(&mut self, pid: u32, processes: &mut Processes, transcript: &mut Transcript) {
        if let Some(Reporter { process, .. }) = self.reporters.remove(&pid) {
            (processes[process].open_rings, processes[process].is_gone) = (0, true);
            processes.end_if_finished(process, transcript);
        }
    }
}

/// The build id, load bias and addresses of a program that has its entry point at `entry`.
fn describe(path: &Path, entry: u64) -> Option<(Option<String>, u64, Range<u64>)> {
    let data = ReadCache::new(open_regular_file(path).ok()?);
    let elf = object::File::parse(&data).ok()?;
    let bias = entry.wrapping_sub(elf.entry());
    let (first, last) = (elf.segments().next()?, elf.segments().last()?);
    let addresses = bias.wrapping_add(first.address())..bias.wrapping_add(last.address()).wrapping_add(last.size());
    Some((elf.build_id().ok()?.map(hex::encode), bias, addresses))
}

impl Reporter {
    fn take(
        &mut self,
        [message, tid, address, size]: [u64; 4],
        frames: &[u64],
        processes: &mut Processes,
        transcript: &mut Transcript,
    ) {
        let (process, tid, block) = (&mut processes[self.process], tid as u32, address | REPORTED_BLOCK);
        if !process.threads.contains_key(&tid) {
            process.threads.entry(tid).or_default().name = procfs::thread_name(process.pid, tid).unwrap_or_default();
        }
        let (thread, range) = (process.thread_id(tid, transcript), block..block.saturating_add(1));
        let sample_bytes = transcript.totals.sample_bytes;
        // Each `RandomState` has other keys.
        let is_picked =
            || (RandomState::new().hash_one(0) as f64) * sample_weight(size, sample_bytes) < u64::MAX as f64;
        match (message, address) {
            (Message::RESIZE_END, 0) => process.settle(thread, false, transcript),
            (_, 0) => {}
            (Message::FREE, _) if sample_bytes != 0 && !self.picked.remove(&block) => {}
            (Message::RESIZE_BEGIN, _) if sample_bytes != 0 && !self.picked.contains(&block) => {}
            (Message::ALLOC | Message::RESIZE_END, _) if sample_bytes != 0 && !is_picked() => {
                process.settle_before(thread, range, true, transcript);
            }
            (Message::FREE, _) => transcript.free(thread, block),
            (Message::RESIZE_BEGIN, _) => process.doubts.push(Doubt { thread, range, is_block: true }),
            (Message::ALLOC | Message::RESIZE_END, _) => {
                let key = |&return_address: &u64| {
                    let placement =
                        if self.program.contains(&return_address) { self.placement } else { Placement::default() };
                    placement.key_of(return_address.wrapping_sub(1) % (1 << 48))
                };
                // The system unwinder ends a whole stack with address 0, or in `_start` if that has no unwind entry.
                let is_in_start = frames.last().is_some_and(|last| last.wrapping_sub(self.hello.entry) < START_BYTES);
                let (known, is_whole) = frames.strip_suffix(&[0]).map_or((frames, is_in_start), |known| (known, true));
                let keys = (!is_whole).then_some(FrameKey::TRUNCATED).into_iter().chain(known.iter().rev().map(key));
                let stack = keys.fold(StackId(0), |parent, frame| transcript.child(parent, frame));
                process.settle_before(thread, range, true, transcript);
                transcript.alloc(thread, block, size, stack);
                self.picked.extend((sample_bytes != 0).then_some(block));
            }
            _ => {}
        }
    }
}
