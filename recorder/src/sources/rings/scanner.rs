//! The first pass over one ring's records. It changes nothing that rings share, so many can be scanned at once.
//!
//! Nearly all records are plain, and become runs of finished events. Each of the others is copied, and left to the drain.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use memtrace_shm::Kind;

use super::deferred_lookups::{DeferredLookups, NewStack};
use super::growing_run::{CountedRun, GrowingRun};
use super::hashed_thread::HashedThread;
use super::reader::{RingReader, RingRecord, stamp_of};
use crate::processes::ProcessNumber;
use crate::trace::{RunEvent, StackCache, StackHash};

/// The numbers that precede the stack in an allocation or a mapping.
pub const NUMBERS_BEFORE_STACK: usize = 2;
/// An idle ring keeps room for no more than this many items and words.
const IDLE_CAPACITY: usize = 64;

/// What all scans of one pass go by.
pub struct Scan<'a> {
    pub horizon: u64,
    /// A run spans fewer stamps than this, so that its events can share a time.
    pub run_stamps: u64,
    pub stacks: &'a StackCache,
}

/// Where one thread puts the events that it finds.
pub struct Lane {
    pub number: u32,
    pub events: Vec<RunEvent>,
    pub lookups: DeferredLookups,
}

/// Its stack is a change to that of the last copied record that had one.
pub struct CopiedRecord {
    kind: Kind,
    detail: usize,
    words: Range<usize>,
    /// The hash of its stack, if it has one.
    pub hash: Option<StackHash>,
}

pub enum Item {
    Run(CountedRun),
    Record(CopiedRecord),
}

pub struct RingScanner {
    stacks: HashedThread,
    /// Where the last words with a new stack end. Up to there, stacks are looked up one by one, so that no record is
    /// scanned often.
    defers_from: u64,
    /// The order of the last record that this pass has scanned. Within a pass, that never goes back.
    pub last_order: u64,
    /// What the last scan has found and the drain has not yet taken, each with its order.
    pub items: VecDeque<(u64, Item)>,
    words: Vec<AtomicU64>,
    /// The orders of the frees that the last scan has left pending.
    pub pending_frees: Vec<u64>,
}

impl RingScanner {
    pub fn new(process: ProcessNumber) -> Self {
        Self {
            stacks: HashedThread::new(process),
            defers_from: 0,
            last_order: 0,
            items: VecDeque::new(),
            words: Vec::new(),
            pending_frees: Vec::new(),
        }
    }

    pub fn record(&self, order: u64, copied: &CopiedRecord) -> RingRecord<'_> {
        let payload = &self.words[copied.words.clone()];
        RingRecord { kind: copied.kind, stamp: stamp_of(order), detail: copied.detail, payload }
    }

    /// Forgets the last scan, whose items have all been taken.
    pub fn clear(&mut self, is_idle: bool) {
        self.words.clear();
        self.pending_frees.clear();
        self.last_order = 0;
        if is_idle {
            self.words.shrink_to(IDLE_CAPACITY);
            self.items.shrink_to(IDLE_CAPACITY);
        }
    }

    /// Takes all records that are stamped before the horizon out of the ring.
    #[inline(never)]
    pub fn scan(&mut self, reader: &mut RingReader, scan: &Scan, lane: &mut Lane) {
        let mut run: Option<GrowingRun> = None;
        while let Some(first) = reader.peek().filter(|record| record.stamp < scan.horizon) {
            if let Some(full) = run.take_if(|run| first.stamp >= run.end_stamp) {
                self.end_run(full, lane);
            }
            let growing = run.get_or_insert_with(|| {
                let stamp = first.stamp.max(stamp_of(self.last_order));
                GrowingRun::new(lane.events.len(), stamp, scan.horizon.min(stamp + scan.run_stamps.max(1)))
            });
            match self.extend(growing, reader, scan.stacks, lane) {
                0 if first.kind == Kind::PythonFrames => {
                    self.stacks.python.change(first.detail, first.payload);
                    reader.advance_past(&first);
                }
                0 => {
                    if let Some(run) = run.take() {
                        self.end_run(run, lane);
                    }
                    self.copy(&first);
                    reader.advance_past(&first);
                }
                words => reader.consume(words),
            }
        }
        if let Some(run) = run {
            self.end_run(run, lane);
        }
    }

    /// Adds the next plain records of the page to the run, and returns their words.
    fn extend(&mut self, run: &mut GrowingRun, reader: &RingReader, cache: &StackCache, lane: &mut Lane) -> usize {
        if reader.position() >= self.defers_from && DeferredLookups::would_gain(&self.stacks, cache) {
            match lane.lookups.extend(run, reader, &mut self.stacks, cache, &mut lane.events) {
                Ok(words) => return words,
                Err(NewStack { words }) => self.defers_from = reader.position() + words as u64,
            }
        }
        run.extend(reader, &mut self.stacks, &mut lane.events, |hash, _| cache.get(hash))
    }

    fn end_run(&mut self, run: GrowingRun, lane: &Lane) {
        if let Some(counted) = run.finish(lane.number, &lane.events) {
            let first = &lane.events[counted.run.events.start as usize];
            let order = counted.run.order_of(first).max(self.last_order);
            self.last_order = counted.last_order;
            self.items.push_back((order, Item::Run(counted)));
        }
    }

    #[inline(never)]
    fn copy(&mut self, record: &RingRecord) {
        self.last_order = self.last_order.max(record.order());
        let RingRecord { kind, detail, payload, .. } = *record;
        match kind {
            Kind::Frames => _ = self.stacks.native.change(detail, payload),
            Kind::Unloads => self.stacks.restart_native(record.number(0)),
            Kind::Alloc | Kind::Map | Kind::Remap => self.copy_with_stacks(record),
            _ => {
                let words = append(&mut self.words, record.words_after(0));
                self.leave_to_drain(CopiedRecord { kind, detail, words, hash: None });
            }
        }
        if kind == Kind::Interpreter {
            self.stacks.restart_python(std::array::from_fn(|index| record.number(index)));
        } else if kind == Kind::MayFree {
            self.pending_frees.push(self.last_order);
        }
    }

    /// The drain has not seen the stacks of the runs, so it gets all changes since the last copy.
    fn copy_with_stacks(&mut self, record: &RingRecord) {
        if self.stacks.python.has_changed() {
            let (kept, frames) = self.stacks.python.take_change();
            let words = append(&mut self.words, frames);
            self.leave_to_drain(CopiedRecord { kind: Kind::PythonFrames, detail: kept, words, hash: None });
        }
        let hash =
            self.stacks.change_native(record.detail, record.payload.get(NUMBERS_BEFORE_STACK..).unwrap_or_default());
        let (kept, frames) = self.stacks.native.take_change();
        let words = append(&mut self.words, (0..NUMBERS_BEFORE_STACK).map(|index| record.number(index)).chain(frames));
        self.leave_to_drain(CopiedRecord { kind: record.kind, detail: kept, words, hash: Some(hash) });
    }

    fn leave_to_drain(&mut self, copied: CopiedRecord) {
        self.items.push_back((self.last_order, Item::Record(copied)));
    }
}

/// Returns where the new words are.
fn append(words: &mut Vec<AtomicU64>, new: impl Iterator<Item = u64>) -> Range<usize> {
    let start = words.len();
    words.extend(new.map(AtomicU64::new));
    start..words.len()
}
