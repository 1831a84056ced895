//! The reading end of a ring. The program can scribble on the pool, so nothing here is trusted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memtrace_shm::{Header, Kind, PAGE_WORDS, Pool, RING_PAGES, Ring};

#[derive(Clone, Copy)]
pub struct RingRecord {
    pub kind: Kind,
    pub stamp: u64,
    pub detail: usize,
    pub payload: &'static [AtomicU64],
}

impl RingRecord {
    /// Where a coarse TSC ties, an allocation goes first: a block can reach another thread's free within one tick,
    /// while a reuse of its address is stamped only after a whole malloc and a stack walk.
    #[inline]
    pub fn order(&self) -> u64 {
        self.stamp.wrapping_mul(2) + u64::from(self.kind != Kind::Alloc)
    }

    #[inline(always)]
    pub fn number(&self, index: usize) -> u64 {
        self.payload.get(index).map_or(0, |word| word.load(Relaxed))
    }

    #[inline(always)]
    pub fn words_after(&self, numbers: usize) -> impl Iterator<Item = u64> + use<> {
        self.payload.get(numbers..).unwrap_or(&[]).iter().map(|word| word.load(Relaxed))
    }

    pub fn text_after(&self, numbers: usize) -> Vec<u8> {
        self.words_after(numbers).flat_map(u64::to_ne_bytes).take(self.detail).collect()
    }
}

pub struct Reader {
    pool: &'static Pool,
    pub ring: &'static Ring,
    pub number: usize,
    head: u64,
    tail: u64,
    /// The unread rest of the current page; empty between pages.
    page: &'static [AtomicU64],
    /// Its thread was dead before the last [`Self::refresh`], so nothing more will come.
    pub is_abandoned: bool,
    pub is_damaged: bool,
    is_closed: bool,
}

impl Reader {
    pub fn new(pool: &'static Pool, number: usize) -> Self {
        let ring = &pool.rings[number];
        Self {
            pool,
            ring,
            number,
            head: 0,
            tail: 0,
            page: &[],
            is_abandoned: false,
            is_damaged: false,
            is_closed: false,
        }
    }

    pub fn has_dead_owner(&self) -> bool {
        self.ring.owner.owner_died()
    }

    /// Makes what has been published readable, and returns how many words that is.
    pub fn refresh(&mut self) -> u64 {
        let head = self.ring.head.0.load(Acquire);
        if head.wrapping_sub(self.tail) <= (RING_PAGES * PAGE_WORDS) as u64 {
            self.head = head;
        } else {
            self.is_damaged = true;
        }
        self.head - self.tail
    }

    #[inline(always)]
    pub fn peek(&mut self) -> Option<RingRecord> {
        while self.tail < self.head {
            if let [header, stamp, rest @ ..] = self.page {
                let header = Header(header.load(Relaxed));
                if let (Some(kind), Some(payload)) = (header.kind(), rest.get(..header.payload_words()))
                    && kind != Kind::Padding
                    && payload.len() as u64 + 2 <= self.head - self.tail
                {
                    return Some(RingRecord { kind, stamp: stamp.load(Relaxed), detail: header.detail(), payload });
                }
            }
            self.turn_page();
        }
        None
    }

    /// Moves past the record that [`Self::peek`] returned.
    #[inline(always)]
    pub fn skip(&mut self, record: &RingRecord) {
        self.consume(record.payload.len() + 2);
    }

    #[inline(always)]
    fn consume(&mut self, words: usize) {
        self.page = &self.page[words..];
        self.tail += words as u64;
        if self.page.is_empty() {
            self.return_page(self.tail - 1);
            self.ring.tail.0.store(self.tail, Release);
        }
    }

    /// Steps onto the next page, or over the unused or unreadable rest of this one.
    #[cold]
    fn turn_page(&mut self) {
        match self.page.first() {
            None => {
                let number = usize::from(self.ring.page_at(self.tail).load(Relaxed));
                self.page = &self.pool.pages[number % self.pool.pages.len()].0;
            }
            Some(header) => {
                self.is_damaged |= Header(header.load(Relaxed)).kind() != Some(Kind::Padding);
                self.consume(self.page.len().min((self.head - self.tail) as usize));
            }
        }
    }

    fn return_page(&self, position: u64) {
        self.pool.pages_taken.remove(self.ring.page_at(position).load(Relaxed).into());
    }

    /// Hands the ring back for another thread.
    pub fn close(&mut self) {
        if !self.page.is_empty() {
            self.return_page(self.tail);
        }
        self.ring.head.0.store(0, Relaxed);
        self.ring.tail.0.store(0, Relaxed);
        self.pool.rings_taken.remove(self.number);
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}
