//! A ring from the moment that the recorder notices it until its thread has ended and all of it has been read.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use memtrace_model::diagnostic;
use memtrace_shm::Pool;

use super::decoder::RingDecoder;
use super::reader::{RingReader, stamp_of};
use super::scan_threads::Job;
use super::scanner::{CountedRun, Item, RingScanner};
use crate::clock::Clock;
use crate::processes::{ProcessHandle, ProcessNumber, ProcessTable};
use crate::trace::Trace;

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
        processes.heap(process).liveness.is_writer_in_doubt |= ring.is_owner_in_doubt.load(Relaxed);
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

    pub fn exit_state(&self) -> &'static AtomicU8 {
        &self.reader.ring().exit_state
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

    /// The order of the first free that this pass's scan has left pending.
    pub fn first_pending_free(&self) -> Option<u64> {
        self.scanner.first_pending_free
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

    /// Takes a record, a run or the ring's end. Other rings may leave frees pending from `pending_from` on.
    #[inline]
    pub fn take_next(&mut self, pending_from: u64, clock: &Clock, processes: &mut ProcessTable, trace: &mut Trace) {
        let Some((order, item)) = self.scanner.items.pop_front() else { return self.close(processes, trace) };
        trace.writer.advance_to_stamp(stamp_of(order), clock);
        match item {
            Item::Record(copied) => {
                self.decoder.decode(&self.scanner.record(order, &copied), copied.hash, processes, trace);
            }
            Item::Run(counted) => self.take_run(counted, pending_from, processes, trace),
        }
    }

    /// Any allocation may prove a pending free, so beside one of those only the run's first event is taken.
    fn take_run(
        &mut self,
        mut counted: CountedRun,
        pending_from: u64,
        processes: &mut ProcessTable,
        trace: &mut Trace,
    ) {
        let writer = &mut trace.writer;
        let thread = self.decoder.thread(processes, writer);
        let memory = &mut processes.heap(self.process()).memory;
        // Alone, an event is cheaper to write than a run.
        if counted.run.events.len() > 1 && counted.last_order < pending_from && !memory.has_pending_frees() {
            writer.totals.count_allocations(counted.allocations, counted.bytes);
            return writer.open_run(thread, counted.run, counted.last_order);
        }
        let events = writer.events_of(&counted.run);
        let (event, next_delay) = (events[0], events.get(1).map(|next| next.delay));
        if event.is_alloc() {
            memory.settle_before_alloc(thread, event.address, writer);
        }
        writer.heap_event(thread, event);
        if let Some(delay) = next_delay {
            counted.run.events.start += 1;
            counted.allocations -= u64::from(event.is_alloc());
            counted.bytes = counted.bytes.saturating_sub(event.size);
            self.scanner.items.push_front((counted.run.order + u64::from(delay), Item::Run(counted)));
        }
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
