//! Gathers events into batches, and hands those to a sink.

use std::io;
use std::time::SystemTime;

use memtrace_format::segments::Boundary;
use memtrace_format::{HeapEvent, LocationId, ModuleId, ProcessId, Record, StackId, ThreadId, ThreadState};

use super::batch::{Batch, Step};
use super::run::{Run, RunEvent};
use super::sink::Sink;
use super::totals::Totals;
use crate::clock::Clock;
use crate::procfs;

/// Events keep their exact order, but share a time with those this close before them. A time for each would double
/// the file.
pub const TIME_STEP_NS: u64 = 50_000;
const MAX_PACKET_BYTES_PER_RECORD: usize = 256 << 10;

/// The one way into the file. It numbers what is defined there, and counts what is written.
pub struct TraceWriter {
    batch: Batch,
    /// The rings are being merged, and their runs lie in this batch, so it cannot be handed on.
    is_merging: bool,
    /// The order of the last event of the runs that are open, if any are.
    open_until: Option<u64>,
    time_us: u64,
    sink: Box<dyn Sink>,
    pub totals: Totals,
    /// The first stamp that gets a new time.
    next_timed_stamp: u64,
    /// The program has ended, and only waits for its snapshot. That is no part of its run.
    pub is_time_held: bool,
    last_process: ProcessId,
    last_thread: ThreadId,
    last_location: LocationId,
    last_stack: StackId,
}

impl TraceWriter {
    /// Writes the trace's first record. `command` has NUL between its arguments.
    pub fn begin(sink: Box<dyn Sink>, command: Vec<u8>, sample_bytes: u64) -> Self {
        let mut writer = Self {
            batch: Batch::default(),
            is_merging: false,
            open_until: None,
            time_us: 0,
            sink,
            totals: Totals { sample_bytes, ..Totals::default() },
            next_timed_stamp: 0,
            is_time_held: false,
            last_process: ProcessId(0),
            last_thread: ThreadId(0),
            last_location: LocationId(0),
            last_stack: StackId(0),
        };
        let host = procfs::host_name().unwrap_or_default().into();
        writer.write(Record::Start { command, host, unix_ns: unix_ns() });
        let page_bytes = rustix::param::page_size() as u64;
        writer.write(Record::Machine { architecture: std::env::consts::ARCH.into(), page_bytes });
        writer.flush();
        writer
    }

    /// Dates the events that follow by a ring's stamp.
    #[inline(always)]
    pub fn advance_to_stamp(&mut self, stamp: u64, clock: &Clock) {
        if stamp >= self.next_timed_stamp {
            self.next_timed_stamp = stamp.saturating_add(clock.stamps_in(TIME_STEP_NS));
            self.advance_to(clock.ns_of_stamp(stamp));
        }
    }

    /// Dates the events that follow. Time in the file never goes back.
    #[inline]
    pub fn advance_to(&mut self, time_ns: u64) {
        if !self.is_time_held {
            self.totals.duration_ns = self.totals.duration_ns.max(time_ns);
            if time_ns / 1000 > self.time_us {
                self.time_us = time_ns / 1000;
                self.batch.steps.push(Step::Time { microseconds: self.time_us });
            }
        }
        self.flush_if_full();
    }

    /// Returns `count` lanes for the events of runs. [`Self::end_merge`] must follow.
    pub fn begin_merge(&mut self, count: usize) -> &mut [Vec<RunEvent>] {
        self.is_merging = true;
        self.batch.lanes.resize_with(count.max(self.batch.lanes.len()), Vec::new);
        &mut self.batch.lanes[..count]
    }

    pub fn events_of(&self, run: &Run) -> &[RunEvent] {
        self.batch.events_of(run)
    }

    /// Writes a run, whose events take their places among what follows by their order. The caller counts them.
    pub fn open_run(&mut self, thread: ThreadId, run: Run, last_order: u64) {
        self.open_until = self.open_until.max(Some(last_order));
        self.batch.steps.push(Step::Open(thread, run));
    }

    /// What is written next comes after the events of open runs up to this order.
    #[inline]
    pub fn reach(&mut self, order: u64) {
        if self.open_until.is_some() {
            self.open_until.take_if(|last| *last <= order);
            self.batch.steps.push(Step::Reach { order });
        }
    }

    pub fn end_merge(&mut self) {
        self.reach(u64::MAX);
        self.is_merging = false;
        self.batch.encode_early();
        self.flush_if_full();
    }

    /// The caller counts it.
    #[inline]
    pub fn heap_event(&mut self, thread: ThreadId, event: HeapEvent) {
        self.batch.steps.push(Step::Heap(thread, event));
    }

    #[inline]
    pub fn alloc(&mut self, thread: ThreadId, address: u64, size: u64, stack: StackId) {
        self.totals.count_allocations(1, size);
        self.heap_event(thread, HeapEvent::Alloc { address, size, stack });
    }

    pub fn free(&mut self, thread: ThreadId, address: u64) {
        self.heap_event(thread, HeapEvent::Free { address });
    }

    pub fn write(&mut self, record: Record) {
        self.batch.push_record(&record);
    }

    /// Keeps the place for a record that is made only when the batch is encoded, on a thread that can afford to wait.
    pub fn write_late(&mut self, make: impl Fn() -> Record + Send + 'static) {
        self.batch.push_late_record(make);
    }

    /// Writes a record that is about one thread.
    pub fn write_for(&mut self, thread: ThreadId, record: Record) {
        self.batch.steps.push(Step::Thread(thread));
        self.write(record);
    }

    pub fn define_location(&mut self, module: ModuleId, address: u64) -> LocationId {
        self.batch.steps.push(Step::Location(module, address));
        self.last_location.0 += 1;
        self.last_location
    }

    #[inline]
    pub fn define_stack(&mut self, parent: StackId, location: LocationId) -> StackId {
        self.batch.steps.push(Step::Stack { parent, location });
        self.last_stack.0 += 1;
        self.last_stack
    }

    pub fn define_process(&mut self, pid: u32, parent: ProcessId, command: Vec<u8>) -> ProcessId {
        self.is_time_held = false;
        self.write(Record::Process { pid, parent, command });
        self.last_process.0 += 1;
        self.last_process
    }

    pub fn define_thread(&mut self, process: ProcessId, tid: u32, name: Vec<u8>) -> ThreadId {
        self.write(Record::Thread { process, tid, name });
        self.last_thread.0 += 1;
        self.last_thread
    }

    /// Says once that the trace has heap events. That waits until a process has joined, because before then nothing is
    /// known of the heap, not even that it is empty.
    pub fn declare_heap(&mut self) {
        if !self.totals.has_heap {
            self.totals.has_heap = true;
            self.write(Record::Heap { sample_bytes: self.totals.sample_bytes });
        }
    }

    pub fn declare_cpu_samples(&mut self, period_ns: u64, event: &str) {
        self.totals.cpu_samples = Some(0);
        self.write(Record::Cpu { period_ns, event: event.into() });
    }

    pub fn declare_waits(&mut self) {
        self.totals.waits = Some(0);
        self.write(Record::Waits);
    }

    pub fn declare_page_faults(&mut self, period: u64) {
        self.totals.touched_bytes = Some(0);
        self.write(Record::PageFaults { period });
    }

    pub fn touch(&mut self, thread: ThreadId, stack: StackId, bytes: u64) {
        self.totals.touched_bytes = self.totals.touched_bytes.map(|total| total + bytes);
        self.write_for(thread, Record::Touch { stack, bytes });
    }

    pub fn cpu_sample(&mut self, thread: ThreadId, stack: StackId, weight_ns: u64) {
        self.totals.cpu_samples = self.totals.cpu_samples.map(|count| count + 1);
        self.write_for(thread, Record::Sample { stack, weight_ns });
    }

    pub fn thread_state(&mut self, thread: ThreadId, state: ThreadState, stack: StackId) {
        if state == ThreadState::Blocked {
            self.totals.waits = self.totals.waits.map(|count| count + 1);
        }
        self.write_for(thread, Record::State { state, stack });
    }

    /// Writes Intel PT packets. A loss is written even if no packets follow it.
    pub fn flow_packets(&mut self, stream: u32, follows_loss: bool, packets: &[u8]) {
        *self.totals.packet_bytes.get_or_insert(0) += packets.len() as u64;
        let empty_part = (packets.is_empty() && follows_loss).then_some(packets);
        for (index, part) in packets.chunks(MAX_PACKET_BYTES_PER_RECORD).chain(empty_part).enumerate() {
            self.write(Record::FlowData { stream, follows_loss: follows_loss && index == 0, packets: part.into() });
            self.flush_if_full();
        }
    }

    /// Ends the batch if it is full. Events do not check that for themselves, but each new time does.
    #[inline]
    pub fn flush_if_full(&mut self) {
        if !self.is_merging && self.batch.is_full() {
            self.flush();
        }
    }

    /// Ends the batch, and hands it to the sink.
    pub fn flush(&mut self) {
        assert!(!self.is_merging);
        let full = std::mem::replace(&mut self.batch, self.sink.empty_batch());
        self.sink.write(full);
        self.batch.earlier_stack = self.last_stack;
        self.batch.steps.push(Step::Time { microseconds: self.time_us });
    }

    pub fn end_segment(&mut self, running_threads: Vec<ThreadId>, forgets_stacks: bool) {
        self.flush();
        self.sink.end_segment(Boundary { unix_ns: unix_ns(), running_threads, forgets_stacks });
        if forgets_stacks {
            (self.last_stack, self.batch.earlier_stack) = (StackId(0), StackId(0));
        }
    }

    pub fn sink(&self) -> &dyn Sink {
        &*self.sink
    }

    /// Returns the totals, and the size of the trace.
    pub fn finish(mut self) -> (Totals, io::Result<u64>) {
        self.flush();
        (self.totals, self.sink.finish())
    }
}

fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}
