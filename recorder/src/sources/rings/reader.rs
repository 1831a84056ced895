//! The reading end of a ring. The program can overwrite the pool by mistake, so nothing that is read here is trusted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memtrace_shm::{ExitSnapshots, Header, Kind, PAGE_WORDS, Pool, RECORD_PREFIX_WORDS, RING_PAGES, Ring};

/// The most words that a ring holds.
pub const RING_WORDS: u64 = (RING_PAGES * PAGE_WORDS) as u64;

/// The place in the merged order of the first record that can have this stamp. One more bit breaks ties.
#[inline(always)]
pub fn first_order_at(stamp: u64) -> u64 {
    stamp.wrapping_mul(2)
}

pub fn stamp_of(order: u64) -> u64 {
    order / 2
}

/// A record in its ring, or a copy of one. [`Kind`] says what the payload of each kind is.
#[derive(Clone, Copy)]
pub struct RingRecord<'a> {
    pub kind: Kind,
    pub stamp: u64,
    /// The number of frames that a stack keeps, or the length of a text.
    pub detail: usize,
    pub payload: &'a [AtomicU64],
}

impl<'a> RingRecord<'a> {
    /// Where a coarse counter gives two records the same stamp, an allocation goes first. A block can reach another
    /// thread's free within one tick, while a reuse of its address is stamped only after a whole malloc and a stack
    /// walk.
    #[inline]
    pub fn order(&self) -> u64 {
        first_order_at(self.stamp) + u64::from(self.kind != Kind::Alloc)
    }

    /// A word of the payload, or 0 if the record is too short.
    #[inline(always)]
    pub fn number(&self, index: usize) -> u64 {
        self.payload.get(index).map_or(0, |word| word.load(Relaxed))
    }

    /// The words that follow the first `numbers`.
    #[inline(always)]
    pub fn words_after(&self, numbers: usize) -> impl Iterator<Item = u64> + use<'a> {
        self.payload.get(numbers..).unwrap_or(&[]).iter().map(|word| word.load(Relaxed))
    }

    pub fn text_after(&self, numbers: usize) -> Vec<u8> {
        self.words_after(numbers).flat_map(u64::to_ne_bytes).take(self.detail).collect()
    }
}

/// The first record's header, stamp and payload if it is whole, and the words that follow it.
#[inline(always)]
pub fn split_first_record(words: &[AtomicU64]) -> Option<(Header, u64, &[AtomicU64], &[AtomicU64])> {
    let [header, stamp, rest @ ..] = words else { return None };
    let header = Header(header.load(Relaxed));
    let (payload, later) = rest.split_at_checked(header.payload_words())?;
    Some((header, stamp.load(Relaxed), payload, later))
}

/// The record at the start of `words`, if there is one that makes sense and is whole.
#[inline(always)]
fn first_record(words: &[AtomicU64]) -> Option<RingRecord<'_>> {
    let (header, stamp, payload, _) = split_first_record(words)?;
    let kind = header.kind().filter(|&kind| kind != Kind::Padding)?;
    Some(RingRecord { kind, stamp, detail: header.detail(), payload })
}

pub struct RingReader {
    pool: &'static Pool,
    ring: &'static Ring,
    number: usize,
    /// The end of what was published at the last [`Self::refresh`].
    head: u64,
    /// How much that refresh has found that was new.
    pub new_words: u64,
    /// The end of what has been read.
    tail: u64,
    /// The unread rest of the current page. It is empty between pages.
    page: &'static [AtomicU64],
    is_damaged: bool,
}

impl RingReader {
    pub fn new(pool: &'static Pool, number: usize) -> Self {
        Self { pool, ring: &pool.rings[number], number, head: 0, new_words: 0, tail: 0, page: &[], is_damaged: false }
    }

    pub fn ring(&self) -> &'static Ring {
        self.ring
    }

    /// Whether anything has been found that the writer cannot have written.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    /// Makes what has been published readable, and returns how many words are unread.
    pub fn refresh(&mut self) -> u64 {
        let head = self.ring.queue.published();
        self.new_words = head.wrapping_sub(self.head);
        if head.wrapping_sub(self.tail) <= RING_WORDS {
            self.head = head;
        } else {
            self.is_damaged = true;
        }
        self.unread_words()
    }

    /// Whether the writer was busy before the last refresh, and has published nothing since.
    pub fn is_stalled(&self) -> bool {
        self.new_words >= PAGE_WORDS as u64 && self.ring.queue.published() == self.head
    }

    /// The words that have been read so far.
    pub fn position(&self) -> u64 {
        self.tail
    }

    pub fn unread_words(&self) -> u64 {
        self.head - self.tail
    }

    /// The stamp of the first record of each page that has not been begun.
    pub fn unread_page_stamps(&self) -> impl Iterator<Item = u64> {
        let starts = (self.tail.next_multiple_of(PAGE_WORDS as u64)..self.head).step_by(PAGE_WORDS);
        starts.filter_map(|start| Some(first_record(self.page_at(start))?.stamp))
    }

    fn page_at(&self, position: u64) -> &'static [AtomicU64] {
        &self.pool.pages[self.ring.queue.page_at(position) % self.pool.pages.len()].0
    }

    /// The next record. Padding is passed over, and so is the rest of a page after a header that makes no sense.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<RingRecord<'static>> {
        while self.tail < self.head {
            if let Some(record) = first_record(self.readable_words()) {
                return Some(record);
            }
            self.turn_page();
        }
        None
    }

    /// The published words of the current page, from the record that [`Self::peek`] has returned on.
    #[inline(always)]
    pub fn readable_words(&self) -> &'static [AtomicU64] {
        &self.page[..self.page.len().min(self.unread_words() as usize)]
    }

    /// Moves past the record that [`Self::peek`] has returned. Its page may then go to another writer.
    #[inline(always)]
    pub fn advance_past(&mut self, record: &RingRecord) {
        self.consume(RECORD_PREFIX_WORDS + record.payload.len());
    }

    /// Moves past whole records among the [`Self::readable_words`].
    #[inline(always)]
    pub fn consume(&mut self, words: usize) {
        self.page = &self.page[words..];
        self.tail += words as u64;
        if self.page.is_empty() {
            self.ring.queue.finish_page(self.tail, &self.pool.pages_taken);
        }
    }

    /// How far the next page is from the current one. It lies in the cache of the writer's core, and is worth
    /// prefetching. While it is still being written, this is 0.
    pub fn bytes_to_next_page(&self) -> isize {
        if self.unread_words() < 2 * PAGE_WORDS as u64 {
            return 0;
        }
        let [current, next] = [0, PAGE_WORDS as u64].map(|words| self.page_at(self.tail + words).as_ptr().addr());
        next.wrapping_sub(current) as isize
    }

    /// Steps onto the next page, or over the unused or unreadable rest of this one.
    #[cold]
    fn turn_page(&mut self) {
        match self.page.first() {
            None => self.page = self.page_at(self.tail),
            Some(header) => {
                self.is_damaged |= Header(header.load(Relaxed)).kind() != Some(Kind::Padding);
                self.consume(self.readable_words().len());
            }
        }
    }

    /// Hands the ring and its last page back, for another thread. The reader must not be used afterwards.
    pub fn release(&mut self) {
        if !self.page.is_empty() {
            self.pool.pages_taken.remove(self.ring.queue.page_at(self.tail));
        }
        self.ring.queue.reset();
        self.ring.exit_state.store(ExitSnapshots::NOT_WAITING, Relaxed);
        self.pool.rings_taken.remove(self.number);
    }
}
