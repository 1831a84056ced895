//! The file as it is being told: its clock, its tables, and the totals for the summary.

use std::time::SystemTime;

use memtrace_format::{ProcessId, Record, StackId, ThreadId};
use rustc_hash::FxHashSet;

use super::Outcome;
use super::binaries::Binaries;
use super::blind_spots::BlindSpots;
use super::roster::Roster;
use super::stacks::{FrameKey, Stacks};
use crate::clock::Clock;
use crate::output::Output;
use crate::procfs;

/// Events keep their exact order, but share a time with those this close before them. A time for each would double
/// the file.
const TIME_STEP_NS: u64 = 50_000;

#[derive(Default)]
pub struct Totals {
    pub has_heap: bool,
    /// As recorded, so of samples if the heap is sampled.
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// 0 if every block is recorded.
    pub sample_bytes: u64,
    pub cpu_samples: Option<u64>,
    pub waits: Option<u64>,
    pub steps: Option<u64>,
    pub packet_bytes: Option<u64>,
    pub pids: FxHashSet<u32>,
    pub duration_ns: u64,
    pub peak_rss: Option<u64>,
}

pub struct Transcript {
    pub output: Output,
    pub clock: Clock,
    pub stacks: Stacks,
    pub binaries: Binaries,
    pub blind_spots: BlindSpots,
    pub roster: Roster,
    pub totals: Totals,
    diagnostics: Vec<(String, bool)>,
    next_time_stamp: u64,
    last_process: ProcessId,
    last_thread: ThreadId,
}

impl Transcript {
    pub fn begin(mut output: Output, clock: Clock, command: Vec<u8>) -> Self {
        let unix_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        output.encoder.record(&Record::Start {
            command,
            host: procfs::host_name().unwrap_or_default().into(),
            unix_ns,
        });
        output.flush();
        Self {
            output,
            clock,
            stacks: Stacks::new(),
            binaries: Binaries::default(),
            blind_spots: BlindSpots::new(),
            roster: Roster::default(),
            totals: Totals::default(),
            diagnostics: Vec::new(),
            next_time_stamp: 0,
            last_process: ProcessId(0),
            last_thread: ThreadId(0),
        }
    }

    /// Dates the events that follow.
    #[inline(always)]
    pub fn advance_to(&mut self, stamp: u64) {
        if stamp >= self.next_time_stamp {
            self.output.encoder.advance_to(self.clock.ns_of(stamp) / 1000);
            self.next_time_stamp = stamp.saturating_add(self.clock.ticks_in(TIME_STEP_NS));
            self.flush_if_full();
        }
    }

    pub fn advance_to_monotonic(&mut self, ns: u64) {
        self.output.encoder.advance_to(self.clock.ns_of_monotonic(ns) / 1000);
        self.flush_if_full();
    }

    /// Dates the events that follow with the clock's last tick, and returns that.
    pub fn advance_to_tick(&mut self) -> u64 {
        self.output.encoder.advance_to(self.clock.now_ns() / 1000);
        self.flush_if_full();
        self.clock.now_ns()
    }

    #[inline]
    pub fn flush_if_full(&mut self) {
        if self.output.encoder.is_full() {
            self.output.flush();
        }
    }

    #[inline(always)]
    pub fn child(&mut self, parent: StackId, frame: FrameKey) -> StackId {
        self.stacks.child(parent, frame, &mut self.output.encoder)
    }

    #[inline(always)]
    pub fn alloc(&mut self, thread: ThreadId, address: u64, size: u64, stack: StackId) {
        self.totals.allocations += 1;
        self.totals.allocated_bytes = self.totals.allocated_bytes.saturating_add(size);
        self.output.encoder.switch_to(thread);
        self.output.encoder.alloc(address, size, stack);
    }

    #[inline(always)]
    pub fn free(&mut self, thread: ThreadId, address: u64) {
        self.output.encoder.switch_to(thread);
        self.output.encoder.free(address);
    }

    pub fn record(&mut self, record: Record) {
        self.output.encoder.record(&record);
    }

    pub fn record_by(&mut self, thread: ThreadId, record: Record) {
        self.output.encoder.switch_to(thread);
        self.record(record);
    }

    /// Until a process has joined, nothing is known of the heap, not even that it is empty.
    pub fn declare_heap(&mut self) {
        if !std::mem::replace(&mut self.totals.has_heap, true) {
            self.record(Record::Heap { sample_bytes: self.totals.sample_bytes });
        }
    }

    pub fn define_process(&mut self, pid: u32, parent: ProcessId, command: Vec<u8>) -> ProcessId {
        self.record(Record::Process { pid, parent, command });
        self.last_process.0 += 1;
        self.last_process
    }

    pub fn define_thread(&mut self, process: ProcessId, tid: u32, name: Vec<u8>) -> ThreadId {
        self.record(Record::Thread { process, tid, name });
        self.last_thread.0 += 1;
        self.last_thread
    }

    /// For the file alone: the user was told before the start.
    pub fn note_said(&mut self, code: &str, message: String) {
        self.record(Record::Diagnostic { code: code.into(), message: message.into(), data_missing: false });
    }

    pub fn diagnose(&mut self, code: &str, message: String, data_missing: bool) {
        if !self.diagnostics.iter().any(|(said, _)| *said == message) {
            self.record(Record::Diagnostic { code: code.into(), message: message.clone().into(), data_missing });
            self.diagnostics.push((message, data_missing));
        }
    }

    pub fn finish(mut self, running: Vec<u32>) -> Outcome {
        for message in self.binaries.finish_copies() {
            self.diagnose("binary_not_kept", message, false);
        }
        self.record_functions();
        for (code, message) in self.blind_spots.finish() {
            self.diagnose(code, message, true);
        }
        self.totals.duration_ns = self.clock.now_ns();
        let (totals, diagnostics) = (self.totals, self.diagnostics);
        Outcome { totals, diagnostics, modules: self.binaries.into_list(), file_bytes: self.output.finish(), running }
    }
}
