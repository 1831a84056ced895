//! Turns one process's datagrams into the file's events.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memtrace_binaries::open_regular_file;
use memtrace_format::{StackId, sample_weight};
use memtrace_shm::{FrameWord, Message, REPORTED_BLOCK};
use object::{Object, ObjectSegment, ReadCache};
use rustc_hash::FxHashSet;

use super::datagram::{Hello, Report};
use crate::arch::START_FUNCTION_BYTES;
use crate::processes::{Origin, ProcessHandle, ProcessTable};
use crate::trace::{FrameKey, KeyBias, ReportedModule, Trace, TraceWriter};

/// A program's file, as it is loaded in one process.
struct LoadedProgram {
    build_id: Option<String>,
    load_bias: u64,
    addresses: Range<u64>,
}

impl LoadedProgram {
    fn find(hello: &Hello) -> Option<Self> {
        let content = ReadCache::new(open_regular_file(Path::new(OsStr::from_bytes(&hello.path))).ok()?);
        let elf = object::File::parse(&content).ok()?;
        let load_bias = hello.entry.wrapping_sub(elf.entry());
        let start = load_bias.wrapping_add(elf.segments().next()?.address());
        let last_segment = elf.segments().last()?;
        let end = load_bias.wrapping_add(last_segment.address()).wrapping_add(last_segment.size());
        Some(Self { build_id: elf.build_id().ok()?.map(hex::encode), load_bias, addresses: start..end })
    }
}

/// Samples the blocks of a process. It reports them all, so the choice that the preload library would make is made
/// here.
struct BlockSampler {
    /// 0 records every block.
    sample_bytes: u64,
    live_samples: FxHashSet<u64>,
}

impl BlockSampler {
    /// Decides whether a new block is recorded.
    fn pick(&mut self, block: u64, size: u64) -> bool {
        if self.sample_bytes == 0 {
            return true;
        }
        // Each `RandomState` has other keys, so this is a random word.
        let random = RandomState::new().hash_one(0);
        let is_picked = random as f64 * sample_weight(size, self.sample_bytes) < u64::MAX as f64;
        if is_picked {
            self.live_samples.insert(block);
        }
        is_picked
    }

    fn is_recorded(&self, block: u64) -> bool {
        self.sample_bytes == 0 || self.live_samples.contains(&block)
    }
}

/// A process that reports through the socket.
pub struct Reporter {
    hello: Hello,
    nonce: Option<[u64; 2]>,
    process: ProcessHandle,
    /// The program is the only module that is known. This is empty if its file cannot be read.
    program_addresses: Range<u64>,
    program_bias: KeyBias,
    sampler: BlockSampler,
}

impl Reporter {
    pub fn begin(
        pid: u32,
        hello: Hello,
        nonce: Option<[u64; 2]>,
        processes: &mut ProcessTable,
        trace: &mut Trace,
    ) -> Self {
        let process = processes.add_socket_process(pid);
        let heap = processes.heap(process);
        heap.reports_blocks = true;
        // The socket stands in for a ring, and keeps the process open until its last datagram is read.
        heap.liveness.open_channels = 1;

        let origin = if hello.is_fork { Origin::Fork { parent_number: None } } else { Origin::NewProgram };
        if origin == Origin::NewProgram {
            trace.blind_spots.programs.account_for(pid);
        }
        let command = processes.inspector().command_line(pid).unwrap_or_else(|| hello.path.clone());
        processes.announce(process, origin, command, &mut trace.writer);

        let sampler =
            BlockSampler { sample_bytes: trace.writer.totals.sample_bytes, live_samples: FxHashSet::default() };
        let mut reporter =
            Self { hello, nonce, process, program_addresses: 0..0, program_bias: KeyBias::default(), sampler };
        if let Some(LoadedProgram { build_id, load_bias, addresses }) = LoadedProgram::find(&reporter.hello) {
            let path = &reporter.hello.path;
            let module = trace.add_reported_module(ReportedModule { path, build_id, pid: Some(pid), is_program: true });
            processes.heap(process).modules.push(module);
            reporter.program_bias = trace.stacks.place_module(module, addresses.start, load_bias);
            reporter.program_addresses = addresses;
        }
        reporter
    }

    /// Several threads or modules may each send the same hello. So does a program that executes itself, and only its
    /// nonce tells that apart.
    pub fn is_repeated(&self, hello: &Hello, nonce: Option<[u64; 2]>) -> bool {
        self.hello == *hello && self.nonce.zip(nonce).is_none_or(|(old, new)| old == new)
    }

    pub fn is_gone(&self, processes: &mut ProcessTable) -> bool {
        processes.heap(self.process).liveness.is_gone
    }

    /// Another program has spoken with this one's process id.
    pub fn set_replaced(&self, processes: &mut ProcessTable) {
        let heap = processes.heap(self.process);
        heap.ending.is_replaced |= !heap.liveness.is_gone;
    }

    /// The process has ended, or has called exec.
    pub fn end(self, processes: &mut ProcessTable, writer: &mut TraceWriter) {
        let liveness = &mut processes.heap(self.process).liveness;
        liveness.open_channels = 0;
        liveness.is_gone = true;
        processes.end_heap_if_finished(self.process, writer);
    }

    pub fn take(&mut self, report: &Report, processes: &mut ProcessTable, trace: &mut Trace) {
        self.name_new_thread(report.tid, processes);
        let thread = processes.heap_thread_id(self.process, report.tid, &mut trace.writer);
        let memory = &mut processes.heap(self.process).memory;
        let block = report.address | REPORTED_BLOCK;
        match (report.message, report.address) {
            // The resize has failed.
            (Message::RESIZE_END, 0) => memory.cancel(thread),
            (_, 0) => {}
            (Message::FREE, _) if self.sampler.is_recorded(block) => {
                self.sampler.live_samples.remove(&block);
                trace.writer.free(thread, block);
            }
            (Message::RESIZE_BEGIN, _) if self.sampler.is_recorded(block) => memory.begin_free(thread, block),
            (Message::ALLOC | Message::RESIZE_END, _) => {
                memory.settle_before_alloc(thread, block, &mut trace.writer);
                if self.sampler.pick(block, report.size) {
                    let stack = self.stack(&report.return_addresses, trace);
                    trace.writer.alloc(thread, block, report.size, stack);
                }
            }
            _ => {}
        }
    }

    fn name_new_thread(&self, tid: u32, processes: &mut ProcessTable) {
        let inspector = processes.inspector();
        let heap = processes.heap(self.process);
        if let Entry::Vacant(entry) = heap.threads.entry(tid) {
            entry.insert(Default::default()).name = inspector.thread_name(heap.inner_pid, tid).unwrap_or_default();
        }
    }

    fn stack(&self, return_addresses: &[u64], trace: &mut Trace) -> StackId {
        // The system unwinder ends a whole stack with address 0, or in `_start` if that has no unwind entry.
        let (frames, is_complete) = match return_addresses {
            [frames @ .., 0] => (frames, true),
            [.., outermost] => (return_addresses, outermost.wrapping_sub(self.hello.entry) < START_FUNCTION_BYTES),
            [] => (return_addresses, false),
        };
        let mut stack = StackId(0);
        if !is_complete {
            stack = trace.push_frame(stack, FrameKey::TRUNCATED);
        }
        for return_address in frames.iter().rev() {
            let is_in_program = self.program_addresses.contains(return_address);
            let bias = if is_in_program { self.program_bias } else { KeyBias::default() };
            // As in a ring, a frame is an address inside the calling instruction.
            let call_site = FrameWord(return_address.wrapping_sub(1)).address();
            stack = trace.push_frame(stack, bias.key_of(call_site));
        }
        stack
    }
}
