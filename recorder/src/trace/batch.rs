//! A stretch of the trace that is not yet merged or encoded.
//!
//! The drain decides the order of all that has state, as a list of steps. Plain allocations and frees have none, and it
//! passes them on in whole runs, which overlap in time. Merging those is left to whichever thread encodes the batch.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::ops::Range;

use memtrace_format::{Chunk, Encoder, HeapEncoder, LocationId, ModuleId, Record, StackId, ThreadId, encode_record};

// These bound both the memory of a batch and what a truncated file loses.
const MAX_EVENTS: usize = 1 << 17;
const MAX_RECORD_BYTES: usize = 1 << 20;

/// In place of a stack, it marks a free.
const FREED: StackId = StackId(u32::MAX);

/// An allocation or a free.
#[derive(Clone, Copy)]
pub struct HeapEvent {
    pub address: u64,
    pub size: u64,
    pub stack: StackId,
    /// By how much its order follows that of its run.
    pub delay: u32,
}

impl HeapEvent {
    #[inline(always)]
    pub fn alloc(address: u64, size: u64, stack: StackId) -> Self {
        Self { address, size, stack, delay: 0 }
    }

    #[inline(always)]
    pub fn free(address: u64) -> Self {
        Self::alloc(address, 0, FREED)
    }

    #[inline(always)]
    pub fn is_alloc(&self) -> bool {
        self.stack != FREED
    }

    #[inline(always)]
    fn encode(&self, encoder: &mut HeapEncoder) {
        if self.is_alloc() { encoder.alloc(self.address, self.size, self.stack) } else { encoder.free(self.address) }
    }
}

/// Heap events that follow each other in one thread, and lie in one of the batch's lanes.
#[derive(Clone)]
pub struct Run {
    /// The place in the merged order that the events' delays count from.
    pub order: u64,
    pub lane: u32,
    pub events: Range<u32>,
}

pub(super) enum Step {
    Time {
        microseconds: u64,
    },
    Thread(ThreadId),
    Location(ModuleId, u64),
    Stack {
        parent: StackId,
        location: LocationId,
    },
    Heap(ThreadId, HeapEvent),
    /// Its bytes in the batch's `records`.
    Record(Range<usize>),
    /// Its index in the batch's `late_records`.
    LateRecord(usize),
    /// From here on, the run's events come out as their order is reached.
    Open(ThreadId, Run),
    Reach {
        order: u64,
    },
}

#[derive(Default)]
pub struct Batch {
    /// The stack that was defined last before it.
    pub(super) earlier_stack: StackId,
    pub(super) steps: Vec<Step>,
    /// Each thread that scans rings appends to one of its own.
    pub(super) lanes: Vec<Vec<HeapEvent>>,
    records: Vec<u8>,
    late_records: Vec<Box<dyn Fn() -> Record + Send>>,
}

impl Batch {
    pub(super) fn push_record(&mut self, record: &Record) {
        let start = self.records.len();
        encode_record(record, &mut self.records);
        self.steps.push(Step::Record(start..self.records.len()));
    }

    pub(super) fn push_late_record(&mut self, make: impl Fn() -> Record + Send + 'static) {
        self.steps.push(Step::LateRecord(self.late_records.len()));
        self.late_records.push(Box::new(make));
    }

    pub(super) fn events_of(&self, run: &Run) -> &[HeapEvent] {
        &self.lanes[run.lane as usize][run.events.start as usize..run.events.end as usize]
    }

    pub(super) fn is_full(&self) -> bool {
        let event_count = self.steps.len() + self.lanes.iter().map(Vec::len).sum::<usize>();
        event_count >= MAX_EVENTS || self.records.len() >= MAX_RECORD_BYTES
    }

    /// Fills the empty `chunk` once or several times, and lets `take` empty it. The batch is empty afterwards too.
    pub fn encode(&mut self, chunk: &mut Chunk, mut take: impl FnMut(&mut Chunk) -> io::Result<()>) -> io::Result<()> {
        let mut encoder = Encoder::resume(std::mem::take(chunk), self.earlier_stack);
        let mut runs = OpenRuns::default();
        for step in &self.steps {
            if encoder.is_full() {
                take(&mut encoder.swap_chunk(Chunk::default()))?;
            }
            match *step {
                Step::Time { microseconds } => encoder.advance_to(microseconds),
                Step::Thread(thread) => encoder.switch_to(thread),
                Step::Location(module, address) => _ = encoder.define_location(module, address),
                Step::Stack { parent, location } => _ = encoder.define_stack(parent, location),
                Step::Heap(thread, event) => {
                    let mut encoder = encoder.heap();
                    encoder.switch_to(thread);
                    event.encode(&mut encoder);
                }
                Step::Record(ref bytes) => encoder.encoded_record(&self.records[bytes.clone()]),
                Step::LateRecord(index) => encoder.record(&self.late_records[index]()),
                Step::Open(thread, ref run) => runs.open(thread, run.order, self.events_of(run)),
                Step::Reach { order } => runs.encode_up_to(order, &mut encoder),
            }
        }
        self.steps.clear();
        self.lanes.iter_mut().for_each(Vec::clear);
        self.records.clear();
        self.late_records.clear();
        *chunk = encoder.into_chunk();
        take(chunk)
    }
}

struct OpenRun<'a> {
    thread: ThreadId,
    order: u64,
    rest: &'a [HeapEvent],
}

impl OpenRun<'_> {
    #[inline(always)]
    fn next_order(&self) -> Option<u64> {
        self.rest.first().map(|event| self.order + u64::from(event.delay))
    }
}

#[derive(Default)]
struct OpenRuns<'a> {
    runs: Vec<OpenRun<'a>>,
    /// The order of each run's next event, and the run's index.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
}

impl<'a> OpenRuns<'a> {
    fn open(&mut self, thread: ThreadId, order: u64, rest: &'a [HeapEvent]) {
        let run = OpenRun { thread, order, rest };
        self.queue.extend(run.next_order().map(|order| Reverse((order, self.runs.len()))));
        self.runs.push(run);
    }

    /// Takes events from the first run until another one is first, so the queue is touched only where threads really
    /// interleave.
    #[inline(never)]
    fn encode_up_to(&mut self, limit: u64, encoder: &mut Encoder) {
        let encoder = &mut encoder.heap();
        let mut first = self.queue.pop();
        while let Some(Reverse((_, index))) = first.filter(|Reverse((order, _))| *order <= limit) {
            let until = self.queue.peek().map_or(limit, |Reverse((order, _))| limit.min(*order));
            let run = &mut self.runs[index];
            let max_delay = until - run.order;
            encoder.switch_to(run.thread);
            let mut rest = run.rest;
            while let [event, later @ ..] = rest
                && u64::from(event.delay) <= max_delay
            {
                event.encode(encoder);
                rest = later;
            }
            run.rest = rest;
            first = match run.next_order() {
                Some(order) => Some(push_and_pop(&mut self.queue, Reverse((order, index)))),
                None => self.queue.pop(),
            };
        }
        self.queue.extend(first);
    }
}

/// Does both with one pass through the heap, which counts where threads take turns at every event.
#[inline(always)]
fn push_and_pop<T: Ord>(heap: &mut BinaryHeap<T>, item: T) -> T {
    match heap.peek_mut() {
        Some(mut top) if *top > item => std::mem::replace(&mut top, item),
        _ => item,
    }
}
