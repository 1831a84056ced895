//! Turns a ring's plain records into a run of finished events. This is the recorder's inner loop.
//!
//! A record is plain if it is a free, or an allocation that fits a [`RunEvent`] and whose stack the cache knows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memtrace_format::StackId;
use memtrace_shm::{Header, Kind, PAGE_WORDS, RECORD_PREFIX_WORDS};

use super::hashed_thread::HashedThread;
use super::reader::{RingReader, first_order_at, split_first_record};
use crate::arch::cache::prefetch;
use crate::trace::{Run, RunEvent, StackHash};

/// The delays of a run's events then fit their 32 bits.
const MAX_RUN_STAMPS: u64 = 1 << 30;

pub struct CountedRun {
    pub run: Run,
    pub last_order: u64,
    pub allocations: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct GrowingRun {
    /// Its index in the lane.
    first_event: usize,
    first_stamp: u64,
    last_stamp: u64,
    /// A record with this stamp is too late for it.
    pub end_stamp: u64,
    allocations: u64,
    bytes: u64,
}

impl GrowingRun {
    pub fn new(first_event: usize, first_stamp: u64, end_stamp: u64) -> Self {
        let end_stamp = end_stamp.min(first_stamp.saturating_add(MAX_RUN_STAMPS));
        Self { first_event, first_stamp, last_stamp: first_stamp, end_stamp, allocations: 0, bytes: 0 }
    }

    /// Adds the reader's next records for as long as they are plain and on its page, and returns their words.
    /// `stack_of` gets each allocation's hash, and its place among the new events.
    ///
    /// The loop makes no call, so that its state stays in registers. At an unknown stack, it stops with the change to
    /// that stack applied, which does no harm when the record is read again.
    #[inline(never)]
    pub fn extend(
        &mut self,
        reader: &RingReader,
        thread: &mut HashedThread,
        events: &mut Vec<RunEvent>,
        mut stack_of: impl FnMut(StackHash, usize) -> Option<StackId>,
    ) -> usize {
        let (words, bytes_to_next_page) = (reader.readable_words(), reader.bytes_to_next_page());
        let Self { first_stamp, mut last_stamp, end_stamp, mut allocations, mut bytes, .. } = *self;
        let mut python_hash = thread.python.hash();
        events.reserve(PAGE_WORDS / RECORD_PREFIX_WORDS);
        let (room, mut count) = (events.spare_capacity_mut(), 0);
        let mut rest = words;
        while let [header, stamp, address, after_address @ ..] = rest {
            prefetch(rest.as_ptr().wrapping_byte_offset(bytes_to_next_page));
            let (header, stamp) = (Header(header.load(Relaxed)), stamp.load(Relaxed).max(last_stamp));
            if stamp >= end_stamp {
                break;
            }
            let delay = first_order_at(stamp - first_stamp) as u32;
            let event = if header == Header::new(Kind::Free, 1, 0)
                || (header == Header::new(Kind::MayFree, 1, 0) && starts_with_alloc_before(end_stamp, after_address))
            {
                rest = after_address;
                RunEvent::free(address.load(Relaxed), delay + 1)
            } else {
                let Some((payload, later)) = rest[RECORD_PREFIX_WORDS..].split_at_checked(header.payload_words())
                else {
                    break;
                };
                let (true, [address, size, frames @ ..]) = (header.is(Kind::Alloc), payload) else {
                    if !header.is(Kind::PythonFrames) || !thread.python.is_ready_for(header.detail(), payload) {
                        break;
                    }
                    (rest, python_hash) = (later, thread.python.change(header.detail(), payload));
                    continue;
                };
                let (address, size) = (address.load(Relaxed), size.load(Relaxed));
                if !RunEvent::fits(address, size) || !thread.native.is_ready_for(header.detail(), frames) {
                    break;
                }
                let hash = thread.native.change(header.detail(), frames).with(python_hash);
                let Some(stack) = stack_of(hash, count) else { break };
                (rest, allocations, bytes) = (later, allocations + 1, bytes + size);
                RunEvent::alloc(address, size, stack, delay)
            };
            // SAFETY: each event has taken more than a prefix from one page.
            unsafe { room.get_unchecked_mut(count) }.write(event);
            (count, last_stamp) = (count + 1, stamp);
        }
        // SAFETY: this many events have just been written.
        unsafe { events.set_len(events.len() + count) };
        (self.last_stamp, self.allocations, self.bytes) = (last_stamp, allocations, bytes);
        words.len() - rest.len()
    }

    /// `events` are those of the lane with this number. There is no run if it has got none of them.
    pub fn finish(self, lane: u32, events: &[RunEvent]) -> Option<CountedRun> {
        let Self { first_event, first_stamp, last_stamp, allocations, bytes, .. } = self;
        let run = Run { order: first_order_at(first_stamp), lane, events: first_event as u32..events.len() as u32 };
        (!run.events.is_empty()).then(|| CountedRun {
            run,
            last_order: first_order_at(last_stamp) + 1,
            allocations,
            bytes,
        })
    }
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
