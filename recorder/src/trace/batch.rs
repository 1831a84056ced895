//! A stretch of the trace that is not yet merged or encoded.
//!
//! The drain decides the order of all that has state, as a list of steps. Plain allocations and frees have none, and it
//! passes them on in whole runs, which overlap in time. Merging those is left to whichever thread encodes the batch.
//!
//! While rounds are small, that is the draining thread itself. The events are then still in its core's cache, and the
//! next round uses their memory again, so the recorder displaces less of the program's data. Larger rounds are left to
//! the sink's threads, and the work thus spreads as the load grows.

use std::convert::Infallible;
use std::io;
use std::ops::{Range, RangeInclusive};

use memtrace_format::{Chunk, Encoder, HeapEvent, LocationId, ModuleId, Record, StackId, ThreadId, encode_record};

use super::open_runs::OpenRuns;
use super::run::{Run, RunEvent};

// These bound both the memory of a batch and what a truncated file loses.
const MAX_EVENTS: usize = 1 << 17;
const MAX_RECORD_BYTES: usize = 1 << 20;
/// Fewer waiting events are not worth encoding early. More would not fit a core's cache, and would hold up the drain.
const EARLY_EVENTS: RangeInclusive<usize> = if cfg!(test) { 4..=64 } else { (1 << 10)..=(1 << 15) };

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
    pub(super) lanes: Vec<Vec<RunEvent>>,
    records: Vec<u8>,
    late_records: Vec<Box<dyn Fn() -> Record + Send>>,
    /// It holds what was encoded early, which comes before the steps.
    encoder: Option<Encoder>,
    encoded_events: usize,
    /// An empty one, whose capacity the next encoder takes.
    spare_chunk: Chunk,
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

    pub(super) fn events_of(&self, run: &Run) -> &[RunEvent] {
        &self.lanes[run.lane as usize][run.events.start as usize..run.events.end as usize]
    }

    fn waiting_events(&self) -> usize {
        self.steps.len() + self.lanes.iter().map(Vec::len).sum::<usize>()
    }

    pub(super) fn is_full(&self) -> bool {
        self.encoded_events + self.waiting_events() >= MAX_EVENTS || self.records.len() >= MAX_RECORD_BYTES
    }

    /// Encodes the steps so far, if that is quick. All their runs must have been reached.
    pub(super) fn encode_early(&mut self) {
        let count = self.waiting_events();
        if EARLY_EVENTS.contains(&count) && self.late_records.is_empty() {
            let Ok(encoder) = self.encode_steps::<Infallible>(|_| Ok(()));
            (self.encoder, self.encoded_events) = (Some(encoder), self.encoded_events + count);
        }
    }

    /// Fills a chunk once or several times, and lets `take` empty it. The batch is empty afterwards too.
    pub fn encode(&mut self, mut take: impl FnMut(&mut Chunk) -> io::Result<()>) -> io::Result<()> {
        let encoder = self.encode_steps(|encoder| match encoder.is_full() {
            true => take(&mut encoder.swap_chunk(Chunk::default())),
            false => Ok(()),
        })?;
        self.encoded_events = 0;
        self.records.clear();
        self.late_records.clear();
        self.spare_chunk = encoder.into_chunk();
        take(&mut self.spare_chunk)
    }

    /// Moves the steps into the batch's encoder, and returns that.
    fn encode_steps<E>(&mut self, mut before_step: impl FnMut(&mut Encoder) -> Result<(), E>) -> Result<Encoder, E> {
        let start = || Encoder::resume(std::mem::take(&mut self.spare_chunk), self.earlier_stack);
        let mut encoder = self.encoder.take().unwrap_or_else(start);
        let mut runs = OpenRuns::default();
        for step in &self.steps {
            before_step(&mut encoder)?;
            match *step {
                Step::Time { microseconds } => encoder.advance_to(microseconds),
                Step::Thread(thread) => encoder.switch_to(thread),
                Step::Location(module, address) => _ = encoder.define_location(module, address),
                Step::Stack { parent, location } => _ = encoder.define_stack(parent, location),
                Step::Heap(thread, event) => {
                    let mut encoder = encoder.heap();
                    encoder.switch_to(thread);
                    encoder.put(event);
                }
                Step::Record(ref bytes) => encoder.encoded_record(&self.records[bytes.clone()]),
                Step::LateRecord(index) => encoder.record(&self.late_records[index]()),
                Step::Open(thread, ref run) => runs.open(thread, run.order, self.events_of(run)),
                Step::Reach { order } => runs.encode_up_to(order, &mut encoder),
            }
        }
        self.steps.clear();
        self.lanes.iter_mut().for_each(Vec::clear);
        Ok(encoder)
    }
}
