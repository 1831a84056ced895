//! Plays a program's events straight into the builder, on a clock of its own, so that a long run takes milliseconds.
//!
//! A stack is written as in a folded file, from the outermost frame on: `main;load:12;libc!strdup`. A number after a
//! colon is a line of `app.c`, and `libc!` puts a frame into the C library. A frame such as `0x4010` has no name.

use std::ops::Range;

use fastrand::Rng;
use memtrace_format::{ThreadState, sample_weight};
use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::summary::{Ending, Exit};
use memtrace_model::timeline::Rss;
use rustc_hash::FxHashMap;

use crate::build::{AddressReuse, Builder, EventId, Metadata, RssBreakdown};
use crate::profile::{HeapDetail, Module, NamedFrame, ProcessId, StackId, ThreadId};
use crate::{NoFiles, ReadMode, Trace, pipeline};

pub const MILLISECOND: u64 = 1_000_000;
const PID: u32 = 100;
const PAGE_BYTES: u64 = 4096;

/// What the recorder was asked for.
#[derive(Clone, Copy, Default)]
pub struct Recording {
    /// The mean distance between heap samples, or 0 to record every block.
    pub sample_bytes: u64,
    pub has_cpu_and_waits: bool,
    /// Only questions about a range need it, and it takes most of a short script's time.
    pub has_history: bool,
}

impl Recording {
    fn mode(self) -> ReadMode<'static> {
        if self.has_history { ReadMode::History } else { ReadMode::Totals }
    }
}

/// A heap block that the script has allocated.
pub struct Block {
    /// `None` if sampling passed it by.
    recorded_address: Option<u64>,
}

/// A process and its one thread.
#[derive(Clone, Copy)]
pub struct Process {
    id: ProcessId,
    thread: ThreadId,
    pid: u32,
}

impl Process {
    fn start(builder: &mut Builder, pid: u32, name: &str) -> Self {
        let id = builder.add_process(pid, name.into());
        Self { id, thread: builder.add_thread(id, pid, name.into()), pid }
    }
}

/// A program, as memtrace's recorder would describe it.
pub struct Script {
    builder: Builder,
    recording: Recording,
    /// The process that events are about.
    process: Process,
    last_pid: u32,
    /// False until the recorder attaches.
    is_recording: bool,
    is_recorded_from_start: bool,
    cpu_event: Option<EventId>,
    stacks: FxHashMap<String, StackId>,
    /// Addresses are never used twice, and blocks lie in the order of their allocation.
    next_address: u64,
    /// By stack: the sum of its blocks' chances of being sampled since the last that was. Taking a block whenever this
    /// reaches 1 gives the recorder's rate without its randomness.
    sampling_chances: FxHashMap<StackId, f64>,
    /// If set, it decides which blocks are sampled instead.
    sampling_rng: Option<Rng>,
    now_ns: u64,
}

impl Script {
    pub fn new(recording: Recording) -> Self {
        let mut builder = pipeline::start(recording.mode()).unwrap();
        let contents = &mut builder.metadata.contents;
        contents.heap = HeapDetail::Blocks;
        contents.has_block_lifetimes = true;
        contents.has_mappings = true;
        contents.has_threads = true;
        contents.records_exit = true;
        if recording.sample_bytes > 0 {
            builder.declare_heap_sampling(recording.sample_bytes);
        }
        let cpu_event = recording.has_cpu_and_waits.then(|| {
            builder.declare_thread_states();
            builder.declare_event("cpu-clock", Metric::CpuTime.name(), Metric::CpuTime.spec().unit)
        });
        Self {
            process: Process::start(&mut builder, PID, "app"),
            builder,
            recording,
            last_pid: PID,
            is_recording: true,
            is_recorded_from_start: true,
            cpu_event,
            stacks: FxHashMap::default(),
            next_address: 1 << 20,
            sampling_chances: FxHashMap::default(),
            sampling_rng: None,
            now_ns: 0,
        }
    }

    /// For what an importer or the recorder says about the trace as a whole.
    pub fn metadata(&mut self) -> &mut Metadata {
        &mut self.builder.metadata
    }

    /// Samples each block by chance, as the recorder does.
    pub fn sample_randomly(&mut self, rng: Rng) {
        self.sampling_rng = Some(rng);
    }

    /// Keeps allocations out of the trace until [`Self::attach`].
    pub fn start_unrecorded(&mut self) {
        self.is_recording = false;
        self.is_recorded_from_start = false;
    }

    /// Begins to record. The frees of older blocks are recorded too, unless the heap is sampled.
    pub fn attach(&mut self) {
        self.is_recording = true;
        self.metadata().diagnose(diagnostic::ATTACHED, "the program was already running");
    }

    pub fn alloc(&mut self, stack: &str, size: u64) -> Block {
        let address = self.next_address;
        self.next_address += size.max(1).next_multiple_of(16);
        if !self.is_recording {
            return Block { recorded_address: (self.recording.sample_bytes == 0).then_some(address) };
        }
        let stack = self.stack(stack);
        if !self.is_sampled(stack, size) {
            return Block { recorded_address: None };
        }
        self.builder.alloc(self.process.thread, stack, address, size, AddressReuse::FreesOldBlock);
        Block { recorded_address: Some(address) }
    }

    pub fn free(&mut self, blocks: impl IntoIterator<Item = Block>) {
        for address in blocks.into_iter().filter_map(|block| block.recorded_address) {
            if self.is_recording {
                self.builder.free(self.process.thread, address);
            }
        }
    }

    /// Maps pages directly, and returns them for [`Self::unmap`].
    pub fn map(&mut self, stack: &str, size: u64) -> Range<u64> {
        let stack = self.stack(stack);
        let start = self.next_address.next_multiple_of(PAGE_BYTES);
        self.next_address = start + size;
        self.builder.map(self.process.thread, stack, start..self.next_address);
        start..self.next_address
    }

    pub fn unmap(&mut self, pages: Range<u64>) {
        self.builder.unmap(self.process.thread, pages);
    }

    /// Sets the resident anonymous bytes. The allocator's include the live heap.
    pub fn set_rss(&mut self, breakdown: RssBreakdown) {
        let anonymous = breakdown.allocator + breakdown.direct_mappings + breakdown.other;
        self.builder.set_rss(self.process.id, Rss { anonymous, ..Rss::default() });
        // After an attach the recorder writes no breakdown, since older blocks would pass for free space.
        if self.is_recorded_from_start {
            self.builder.set_rss_breakdown(self.process.id, breakdown);
        }
    }

    /// Lets time pass while the thread is blocked in `stack`.
    pub fn wait(&mut self, stack: &str, length_ns: u64) {
        let stack = self.stack(stack);
        self.builder.set_thread_state(self.process.thread, ThreadState::Blocked, stack);
        self.advance(length_ns);
        self.builder.set_thread_state(self.process.thread, ThreadState::Running, StackId(0));
    }

    /// Lets time pass while the thread runs in `stack`.
    pub fn run(&mut self, stack: &str, length_ns: u64) {
        let stack = self.stack(stack);
        self.advance(length_ns);
        if let Some(event) = self.cpu_event {
            let site = self.builder.site(self.process.thread, stack);
            self.builder.add_sample(event, site, length_ns.into());
        }
    }

    /// Takes a snapshot that finds no pointers.
    pub fn snapshot(&mut self, is_mid_run: bool) {
        self.builder.begin_snapshot(self.process.id, false, is_mid_run);
        self.builder.snapshots.end(self.process.id, None, None).unwrap();
    }

    /// Replaces the program's image, which drops its memory.
    pub fn exec(&mut self) {
        self.end_process(Ending::Replaced);
        self.process = Process::start(&mut self.builder, self.process.pid, "app");
    }

    pub fn process(&self) -> Process {
        self.process
    }

    /// Makes the events that follow those of `process`.
    pub fn switch_to(&mut self, process: Process) {
        self.process = process;
    }

    /// Starts a child of the current process. One from before the attach is not known to be a fork.
    pub fn fork(&mut self, name: &str) -> Process {
        self.last_pid += 1;
        let child = Process::start(&mut self.builder, self.last_pid, name);
        if self.is_recording {
            self.builder.fork(child.id, self.process.id);
        }
        child
    }

    /// Ends the current process.
    pub fn end_process(&mut self, ending: Ending) {
        self.builder.processes.process_mut(self.process.id).unwrap().ending = Some(ending);
        self.builder.end_process(self.process.id);
    }

    /// Ends the trace. Without an exit, the program outlives its recording.
    pub fn finish(mut self, exit: Option<Exit>) -> Trace {
        if let Some(exit) = exit {
            self.builder.metadata.set_exit(exit);
            self.end_process(match exit {
                Exit::Code(_) => Ending::Exited,
                Exit::Signal(signal) => Ending::Killed { signal: Some(signal) },
            });
        }
        Trace(pipeline::finish(self.builder, self.recording.mode(), &mut NoFiles).unwrap())
    }

    /// Ends the trace with a normal exit.
    pub fn exit(self) -> Trace {
        self.finish(Some(Exit::Code(0)))
    }

    /// Lets time pass.
    pub fn advance(&mut self, length_ns: u64) {
        self.now_ns += length_ns;
        self.builder.advance_to(self.now_ns);
    }

    fn is_sampled(&mut self, stack: StackId, size: u64) -> bool {
        let chance = 1.0 / sample_weight(size, self.recording.sample_bytes);
        if let Some(rng) = &mut self.sampling_rng {
            return rng.f64() < chance;
        }
        let sum = self.sampling_chances.entry(stack).or_insert(0.5);
        *sum += chance;
        let is_sampled = *sum >= 1.0;
        if is_sampled {
            *sum -= 1.0;
        }
        is_sampled
    }

    fn stack(&mut self, text: &str) -> StackId {
        if let Some(&known) = self.stacks.get(text) {
            return known;
        }
        let tables = &mut self.builder.tables;
        let mut stack = StackId(0);
        for frame in text.split(';') {
            let (path, frame) = frame.strip_prefix("libc!").map_or(("/app", frame), |name| ("/lib/libc.so.6", name));
            let frame = match frame.rsplit_once(':').and_then(|(function, line)| Some((function, line.parse().ok()?))) {
                Some((function, line)) => NamedFrame { function, file: Some("app.c"), line },
                None => NamedFrame::bare(frame),
            };
            let module = tables.intern_module(Module::at(path.as_bytes()));
            let location = match frame.function.strip_prefix("0x") {
                Some(digits) => tables.intern_location(module, u64::from_str_radix(digits, 16).unwrap(), None),
                None => tables.intern_location(module, 0, [frame]),
            };
            stack = tables.intern_stack(stack, location);
        }
        self.stacks.insert(text.into(), stack);
        stack
    }
}
