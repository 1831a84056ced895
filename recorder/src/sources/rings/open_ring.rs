//! A ring from the moment that the recorder notices it until its thread has ended and all of it has been read.

use std::sync::atomic::Ordering::Relaxed;

use memtrace_format::HeapEvent;
use memtrace_model::diagnostic;
use memtrace_shm::{Pool, Ring};

use super::decoder::RingDecoder;
use super::growing_run::CountedRun;
use super::reader::{RingReader, stamp_of};
use super::scan_threads::Job;
use super::scanner::{Item, RingScanner};
use crate::clock::Clock;
use crate::processes::{ProcessHandle, ProcessNumber, ProcessTable};
use crate::trace::{Run, Trace};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Writing,
    /// Its thread had ended before the last refresh, so nothing more will come.
    WriterEnded,
    Closed,
}

pub struct OpenRing {
    reader: RingReader,
    scanner: RingScanner,
    decoder: RingDecoder,
    state: State,
}

impl OpenRing {
    pub fn open(pool: &'static Pool, pool_index: usize, number: usize, processes: &mut ProcessTable) -> Self {
        let reader = RingReader::new(pool, number);
        let ring = reader.ring();
        let tid = ring.tid.load(Relaxed);
        let number = ProcessNumber { pool_index, in_pool: ring.process.load(Relaxed) };
        let process = processes.add_ring_process(number, ring.pid.load(Relaxed), ring.pid_namespace.load(Relaxed));
        processes.heap(process).open_ring(tid);
        processes.heap(process).liveness.needs_polling |= ring.needs_liveness_polling.load(Relaxed);
        let decoder = RingDecoder::new(pool, ring, process, tid);
        Self { reader, scanner: RingScanner::new(number), decoder, state: State::Writing }
    }

    pub fn process(&self) -> ProcessHandle {
        self.decoder.process
    }

    /// The id of its thread, as that thread's process knows it.
    pub fn tid(&self) -> u32 {
        self.decoder.tid
    }

    pub fn shared(&self) -> &'static Ring {
        self.reader.ring()
    }

    pub fn forget_stacks(&mut self, processes: &mut ProcessTable, trace: &mut Trace) {
        self.decoder.stack.define_again(processes.heap(self.decoder.process), trace);
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Notices the end of the ring's thread by its robust mutex, or by the end of its process.
    pub fn check_writer(&mut self, processes: &mut ProcessTable) {
        if self.reader.ring().owner.owner_died() || processes.heap(self.process()).liveness.is_gone {
            self.set_writer_ended(processes);
        }
    }

    pub fn set_writer_ended(&mut self, processes: &mut ProcessTable) {
        if self.state == State::Writing {
            self.state = State::WriterEnded;
            processes.heap(self.process()).liveness.living_writers -= 1;
        }
    }

    /// Makes what has been published readable, and returns how many words are unread.
    pub fn refresh(&mut self) -> u64 {
        self.reader.refresh()
    }

    pub fn unread_words(&self) -> u64 {
        self.reader.unread_words()
    }

    /// Whether the last refresh has found anything new.
    pub fn is_active(&self) -> bool {
        self.reader.new_words > 0
    }

    pub fn is_stalled(&self) -> bool {
        self.state == State::Writing && self.reader.is_stalled()
    }

    pub fn unread_page_stamps(&self) -> impl Iterator<Item = u64> {
        self.reader.unread_page_stamps()
    }

    /// Begins a pass of the merge. There is nothing to scan if the ring is empty.
    pub fn scan_job(&mut self) -> Option<Job<'_>> {
        let is_idle = self.reader.unread_words() == 0;
        self.scanner.clear(is_idle);
        (!is_idle).then_some((&mut self.scanner, &mut self.reader))
    }

    /// The orders of the frees that this pass's scan has left pending.
    pub fn pending_frees(&self) -> &[u64] {
        &self.scanner.pending_frees
    }

    /// The order of what [`Self::take_next`] would take.
    ///
    /// The end of a ring comes right after its last record, in the middle of the merge. The memory of a process thus
    /// does not overlap with that of the next one that its parent starts.
    #[inline]
    pub fn next_order(&self) -> Option<u64> {
        let has_ended = || self.state == State::WriterEnded && self.reader.unread_words() == 0;
        self.scanner.items.front().map(|(order, _)| *order).or_else(|| has_ended().then_some(self.scanner.last_order))
    }

    /// Takes a record, a run or the ring's end. No ring leaves a new free pending before `next_pending`.
    #[inline]
    pub fn take_next(&mut self, next_pending: u64, clock: &Clock, processes: &mut ProcessTable, trace: &mut Trace) {
        let Some((order, item)) = self.scanner.items.pop_front() else { return self.close(processes, trace) };
        trace.writer.advance_to_stamp(stamp_of(order), clock);
        match item {
            Item::Record(copied) => {
                self.decoder.decode(&self.scanner.record(order, &copied), copied.hash, processes, trace);
            }
            Item::Run(counted) => self.take_run(counted, next_pending, processes, trace),
        }
    }

    /// Any allocation may prove a pending free. So the run is taken only up to the next of those, and beside one, only its
    /// first event is taken.
    fn take_run(&mut self, counted: CountedRun, next_pending: u64, processes: &mut ProcessTable, trace: &mut Trace) {
        let CountedRun { run, last_order, allocations, bytes } = counted;
        let writer = &mut trace.writer;
        writer.totals.count_allocations(allocations, bytes);
        let thread = self.decoder.thread(processes, writer);
        let memory = &mut processes.heap(self.process()).memory;
        // Alone, an event is cheaper to write than a run.
        if run.events.len() > 1 && last_order <= next_pending && !memory.has_pending_frees() {
            return writer.open_run(thread, run, last_order);
        }
        let events = writer.events_of(&run);
        let early = events.partition_point(|event| run.last_order_at(event) <= next_pending);
        let count = if memory.has_pending_frees() { 1 } else { early.max(1) };
        let last = events[count - 1];
        let taken = Run { events: run.events.start..run.events.start + count as u32, ..run };
        if let Some(next) = events.get(count) {
            let rest = Run { events: taken.events.end..run.events.end, ..run };
            let rest = CountedRun { run: rest, last_order, allocations: 0, bytes: 0 };
            self.scanner.items.push_front((run.order_of(next), Item::Run(rest)));
        }
        if count > 1 {
            return writer.open_run(thread, taken, run.last_order_at(&last));
        }
        if let HeapEvent::Alloc { address, .. } = last.unpack() {
            memory.settle_before_alloc(thread, address, writer);
        }
        writer.heap_event(thread, last.unpack());
    }

    #[cold]
    fn close(&mut self, processes: &mut ProcessTable, trace: &mut Trace) {
        if self.reader.is_damaged() {
            trace.report(
                diagnostic::LOST_EVENTS,
                "the program overwrote the recorder's memory, so events were lost; look for a stray write in it",
            );
        }
        processes.heap(self.process()).close_ring(self.tid());
        processes.end_heap_if_finished(self.process(), &mut trace.writer);
        self.reader.release();
        self.state = State::Closed;
    }
}
