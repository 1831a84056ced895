//! The writing end of a ring.

use core::arch::x86_64::{_mm_lfence, _rdtsc};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memtrace_shm::{Header, Kind, MAX_PAYLOAD_WORDS, PAGE_WORDS, Pool, RING_PAGES, Ring};

use crate::{process, sys};

/// Every method returns `None` once the recording has ended.
pub struct Writer {
    pool: &'static Pool,
    ring: &'static Ring,
    uses_tsc: bool,
    head: u64,
    /// The unwritten rest of the current page.
    cursor: *mut u64,
    words_left: usize,
}

impl Writer {
    pub fn new(pool: &'static Pool, ring: &'static Ring) -> Self {
        let uses_tsc = pool.control.uses_tsc.load(Relaxed);
        Self { pool, ring, uses_tsc, head: 0, cursor: core::ptr::null_mut(), words_left: 0 }
    }

    pub fn pool(&self) -> &'static Pool {
        self.pool
    }

    #[inline(always)]
    pub fn write(&mut self, kind: Kind, numbers: &[u64]) -> Option<()> {
        self.write_with(kind, numbers, 0, core::iter::empty())
    }

    /// Writes `numbers` and then `words`, which together fit a page.
    #[inline(always)]
    pub fn write_with(
        &mut self,
        kind: Kind,
        numbers: &[u64],
        detail: usize,
        words: impl ExactSizeIterator<Item = u64>,
    ) -> Option<()> {
        let length = numbers.len() + words.len();
        let payload = self.reserve(length)?;
        // SAFETY: `reserve` gave room for `length` words.
        unsafe {
            payload.copy_from_nonoverlapping(numbers.as_ptr(), numbers.len());
            words.enumerate().for_each(|(index, word)| payload.add(numbers.len() + index).write(word));
        }
        self.publish(kind, length, detail);
        Some(())
    }

    /// Writes the pieces as one text, cut to what a page holds.
    pub fn write_text<'a>(
        &mut self,
        kind: Kind,
        numbers: &[u64],
        pieces: impl Iterator<Item = &'a [u8]>,
    ) -> Option<()> {
        self.write_text_in_place(kind, numbers, |text| {
            pieces.flatten().zip(text).map(|(byte, place)| *place = *byte).count()
        })
    }

    /// Lets `fill` put the text straight into the ring, so that a path needs no room on the stack.
    pub fn write_text_in_place(
        &mut self,
        kind: Kind,
        numbers: &[u64],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Option<()> {
        let payload = self.reserve(MAX_PAYLOAD_WORDS)?;
        let room = (MAX_PAYLOAD_WORDS - numbers.len()) * 8;
        // SAFETY: `reserve` gave room for the numbers and `room` bytes, which nobody reads before `publish`.
        let length = unsafe {
            payload.copy_from_nonoverlapping(numbers.as_ptr(), numbers.len());
            fill(core::slice::from_raw_parts_mut(payload.add(numbers.len()).cast(), room)).min(room)
        };
        self.publish(kind, numbers.len() + length.div_ceil(8), length);
        Some(())
    }

    #[inline(always)]
    fn reserve(&mut self, payload_words: usize) -> Option<*mut u64> {
        if payload_words + 2 > self.words_left {
            self.turn_page()?;
        }
        Some(self.cursor.wrapping_add(2))
    }

    #[inline(always)]
    fn publish(&mut self, kind: Kind, payload_words: usize, detail: usize) {
        let stamp = self.stamp();
        // SAFETY: `reserve` left room for the header and the stamp.
        unsafe { self.cursor.cast::<[u64; 2]>().write([Header::new(kind, payload_words, detail).0, stamp]) };
        self.advance(payload_words + 2);
    }

    #[inline(always)]
    fn advance(&mut self, words: usize) {
        self.cursor = self.cursor.wrapping_add(words);
        self.words_left -= words;
        self.head += words as u64;
        self.ring.head.0.store(self.head, Release);
        // The recorder read these lines last, on another core.
        // SAFETY: a prefetch never faults.
        unsafe {
            core::arch::asm!("prefetchw [{} + 192]", in(reg) self.cursor, options(nostack, readonly, preserves_flags))
        };
    }

    #[inline(always)]
    fn stamp(&self) -> u64 {
        unsafe extern "C" {
            static __libc_single_threaded: u8;
        }
        if !self.uses_tsc {
            return self.pool.control.next_stamp(sys::monotonic_ns());
        }
        // SAFETY: every x86-64 has both instructions, and glibc clears the flag before it starts a thread.
        unsafe {
            // Unfenced, the TSC may be read before the load that received a block from another thread.
            if (&raw const __libc_single_threaded).read_volatile() == 0 {
                _mm_lfence();
            }
            _rdtsc()
        }
    }

    /// Waits for room for as long as the recorder lives.
    #[cold]
    fn turn_page(&mut self) -> Option<()> {
        if self.words_left > 0 {
            // SAFETY: a word is left.
            unsafe { self.cursor.write(Header::new(Kind::Padding, 0, 0).0) };
            self.advance(self.words_left);
        }
        let capacity = ((RING_PAGES - 1) * PAGE_WORDS) as u64;
        let mut pause_us = 100;
        let number = loop {
            // After another attach, nobody reads this pool any more.
            process::open_pool().filter(|&pool| core::ptr::eq(pool, self.pool))?;
            let has_room = self.head.wrapping_sub(self.ring.tail.0.load(Acquire)) <= capacity;
            match has_room.then(|| self.pool.pages_taken.take_lowest()).flatten() {
                Some(number) => break number,
                None => sys::sleep_us(pause_us),
            }
            // Many threads that wake often would starve the recorder that they wait for.
            pause_us = (pause_us * 2).min(12_800);
        };
        self.ring.page_at(self.head).store(number as u16, Relaxed);
        self.cursor = self.pool.pages.get(number)?.0.as_ptr().cast_mut().cast();
        self.words_left = PAGE_WORDS;
        Some(())
    }
}
