//! The first pass over one ring's records. It changes nothing that rings share, so many can be scanned at once.
//!
//! Nearly all records are frees, or allocations with a stack that is known already. Those become runs of finished
//! events. Each of the others is copied, and left to the drain.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memtrace_format::StackId;
use memtrace_shm::{Kind, PAGE_WORDS, RECORD_PREFIX_WORDS, REPORTED_BLOCK};

use super::hashed_thread::HashedThread;
use super::reader::{RingReader, RingRecord, first_order_at, split_first_record, stamp_of};
use crate::processes::ProcessNumber;
use crate::trace::{HeapEvent, Run, StackCache, StackHash};

/// The numbers that precede the stack in an allocation or a mapping.
pub const NUMBERS_BEFORE_STACK: usize = 2;
/// The delays of its events then fit their 32 bits.
const MAX_RUN_STAMPS: u64 = 1 << 30;
/// An idle ring keeps room for no more than this many items and words.
const IDLE_CAPACITY: usize = 64;
/// A page of a ring holds about this many.
const MAX_TRUSTED_ALLOCATIONS: usize = 64;

/// What all scans of one pass go by.
pub struct Scan<'a> {
    pub horizon: u64,
    /// A run spans fewer stamps than this, so that its events can share a time.
    pub run_stamps: u64,
    pub stacks: &'a StackCache,
}

/// Where one thread puts the events that it finds.
pub struct Lane<'a> {
    pub number: u32,
    pub events: &'a mut Vec<HeapEvent>,
}

#[derive(Clone, Copy)]
struct GrowingRun {
    order: u64,
    /// Its index in the lane.
    first_event: usize,
    first_stamp: u64,
    last_stamp: u64,
    /// A record with this stamp is too late for it.
    end_stamp: u64,
    allocations: u64,
    bytes: u64,
}

impl GrowingRun {
    fn new(order: u64, first_event: usize, scan: &Scan) -> Self {
        let first_stamp = stamp_of(order);
        let end_stamp = scan.horizon.min(first_stamp + scan.run_stamps.clamp(1, MAX_RUN_STAMPS));
        Self { order, first_event, first_stamp, last_stamp: first_stamp, end_stamp, allocations: 0, bytes: 0 }
    }
}

/// Plain records that have been taken on trust.
struct Gathered<'a> {
    words: usize,
    last_stamp: u64,
    /// Each allocation's index among their events, and the hash of its stack.
    allocations: &'a [(usize, StackHash)],
}

pub struct CountedRun {
    pub run: Run,
    pub last_order: u64,
    pub allocations: u64,
    pub bytes: u64,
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
    /// How many allocations to gather before their stacks are looked up. It grows while all are known.
    trusted_allocations: usize,
    /// The order of the last record that this pass has scanned. Within a pass, that never goes back.
    pub last_order: u64,
    /// What the last scan has found and the drain has not yet taken, each with its order.
    pub items: VecDeque<(u64, Item)>,
    words: Vec<AtomicU64>,
    /// The order of the first free that the last scan has left pending.
    pub first_pending_free: Option<u64>,
}

impl RingScanner {
    pub fn new(process: ProcessNumber) -> Self {
        Self {
            stacks: HashedThread::new(process),
            trusted_allocations: 1,
            last_order: 0,
            items: VecDeque::new(),
            words: Vec::new(),
            first_pending_free: None,
        }
    }

    pub fn record(&self, order: u64, copied: &CopiedRecord) -> RingRecord<'_> {
        let payload = &self.words[copied.words.clone()];
        RingRecord { kind: copied.kind, stamp: stamp_of(order), detail: copied.detail, payload }
    }

    /// Forgets the last scan, whose items have all been taken.
    pub fn clear(&mut self, is_idle: bool) {
        self.words.clear();
        self.first_pending_free = None;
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
            let order = first.order().max(self.last_order);
            let growing = run.get_or_insert_with(|| GrowingRun::new(order, lane.events.len(), scan));
            match self.extend_run(growing, reader.readable_words(), scan, lane.events) {
                0 => {
                    run.take().into_iter().for_each(|run| self.end_run(run, lane));
                    self.copy(&first);
                    reader.advance_past(&first);
                }
                words => reader.consume(words),
            }
        }
        run.into_iter().for_each(|run| self.end_run(run, lane));
    }

    /// Adds records at the start of `words` for as long as they are plain, and returns their length.
    ///
    /// Looking a stack up may miss the processor's cache. So several allocations are first taken on trust, and looked
    /// up once their entries have arrived. If a stack is unknown after all, only what precedes it is taken.
    #[inline(always)]
    fn extend_run(
        &mut self,
        run: &mut GrowingRun,
        words: &[AtomicU64],
        scan: &Scan,
        events: &mut Vec<HeapEvent>,
    ) -> usize {
        let mut max_allocations = self.trusted_allocations;
        self.trusted_allocations = MAX_TRUSTED_ALLOCATIONS.min(2 * max_allocations);
        let (mut unresolved, events_before) = ([MaybeUninit::uninit(); MAX_TRUSTED_ALLOCATIONS], events.len());
        loop {
            self.stacks.mark();
            let gathered = self.gather(run, words, &mut unresolved[..max_allocations], scan.stacks, events);
            let (mut known, mut bytes) = (0, run.bytes);
            for &(index, hash) in gathered.allocations {
                let Some(stack) = scan.stacks.get(hash) else { break };
                let event = &mut events[events_before + index];
                event.stack = stack;
                (known, bytes) = (known + 1, bytes.saturating_add(event.size));
            }
            if known == gathered.allocations.len() {
                let allocations = run.allocations + known as u64;
                *run = GrowingRun { last_stamp: gathered.last_stamp, allocations, bytes, ..*run };
                return gathered.words;
            }
            self.stacks.rewind();
            events.truncate(events_before);
            (max_allocations, self.trusted_allocations) = (known, 1);
        }
    }

    /// Adds plain records, with the stacks of their allocations still unresolved. This is the recorder's inner loop.
    #[inline(never)]
    fn gather<'a>(
        &mut self,
        run: &GrowingRun,
        words: &[AtomicU64],
        unresolved: &'a mut [MaybeUninit<(usize, StackHash)>],
        stacks: &StackCache,
        events: &mut Vec<HeapEvent>,
    ) -> Gathered<'a> {
        let GrowingRun { first_stamp, mut last_stamp, end_stamp, .. } = *run;
        events.reserve(PAGE_WORDS / RECORD_PREFIX_WORDS);
        let room = events.spare_capacity_mut();
        let (mut rest, mut count, mut allocations) = (words, 0, 0);
        while let Some((header, stamp, payload, later)) = split_first_record(rest) {
            if stamp >= end_stamp {
                break;
            }
            let latest = last_stamp.max(stamp);
            let delay = first_order_at(latest - first_stamp) as u32;
            if header.is(Kind::Alloc) {
                let ([address, size, frames @ ..], Some(entry)) = (payload, unresolved.get_mut(allocations)) else {
                    break;
                };
                let (address, size) = (address.load(Relaxed), size.load(Relaxed));
                if address & REPORTED_BLOCK != 0 || header.detail() > self.stacks.native.depth() {
                    break;
                }
                room[count].write(HeapEvent { delay, ..HeapEvent::alloc(address, size, StackId(0)) });
                let hash = self.stacks.change_native(header.detail(), frames);
                stacks.prefetch(hash);
                entry.write((count, hash));
                allocations += 1;
            } else if header.is(Kind::Free) || (header.is(Kind::MayFree) && starts_with_alloc_before(end_stamp, later))
            {
                let [address, ..] = payload else { break };
                room[count].write(HeapEvent { delay: delay + 1, ..HeapEvent::free(address.load(Relaxed)) });
            } else if header.is(Kind::PythonFrames) {
                self.stacks.change_python(header.detail(), payload);
                rest = later;
                continue;
            } else {
                break;
            }
            (rest, count, last_stamp) = (later, count + 1, latest);
        }
        // SAFETY: this many events and entries have just been written.
        let allocations = unsafe {
            events.set_len(events.len() + count);
            std::slice::from_raw_parts(unresolved.as_ptr().cast(), allocations)
        };
        Gathered { words: words.len() - rest.len(), last_stamp, allocations }
    }

    fn end_run(&mut self, run: GrowingRun, lane: &Lane) {
        if lane.events.len() > run.first_event {
            self.last_order = first_order_at(run.last_stamp) + 1;
            let events = run.first_event as u32..lane.events.len() as u32;
            let counted = CountedRun {
                run: Run { order: first_order_at(run.first_stamp), lane: lane.number, events },
                last_order: self.last_order,
                allocations: run.allocations,
                bytes: run.bytes,
            };
            self.items.push_back((run.order, Item::Run(counted)));
        }
    }

    #[inline(never)]
    fn copy(&mut self, record: &RingRecord) {
        self.last_order = self.last_order.max(record.order());
        let RingRecord { kind, detail, payload, .. } = *record;
        match kind {
            Kind::Frames => _ = self.stacks.native.change(detail, payload),
            Kind::PythonFrames => self.stacks.change_python(detail, payload),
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
            self.first_pending_free.get_or_insert(self.last_order);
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

/// A realloc that has its new block within the same run has freed the old one. A slower one stays pending, or the heap
/// would be seen to dip meanwhile.
#[inline(always)]
fn starts_with_alloc_before(end_stamp: u64, words: &[AtomicU64]) -> bool {
    let next = match split_first_record(words) {
        Some((header, _, _, later)) if header.is(Kind::PythonFrames) => split_first_record(later),
        other => other,
    };
    next.is_some_and(|(header, stamp, ..)| header.is(Kind::Alloc) && stamp < end_stamp)
}
