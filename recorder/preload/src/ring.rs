//! The writing end of a ring. `crates/shm/src/ring.rs` describes the protocol.
//!
//! A record is written in three steps: reserve room on the current page, fill in the payload, and publish it by adding
//! the header and timestamp and advancing the ring's head. Only the step to a new page needs an atomic exchange, can
//! wait, or looks whether the recorder is still there.

use core::num::NonZeroU32;
use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::{Header, Kind, LeasedClock, MAX_PAYLOAD_WORDS, PAGE_WORDS, Pool, RECORD_PREFIX_WORDS, Ring};

use crate::arch::cpu;
use crate::{backpressure, clock, text};

const PREFETCH_BYTES: usize = 3 * cpu::CACHE_LINE_BYTES;

/// A method that writes returns `None` if it could not, which means that the recording has ended or has a gap, or that
/// the record is too long for a page.
pub struct Writer {
    pool: &'static Pool,
    ring: &'static Ring,
    uses_hardware_counter: bool,
    clock: LeasedClock,
    /// The unwritten rest of the current page.
    cursor: *mut u64,
    page_end: *mut u64,
    /// What turns the cursor's address, in words, into the ring's head.
    head_offset: u64,
    /// A record has been dropped. The rest of its event builds on it, so all is dropped until [`Self::resume`].
    is_dropping: bool,
}

impl Writer {
    /// # Safety
    /// `ring` is an empty ring of `pool`, and has no other writer.
    pub unsafe fn new(pool: &'static Pool, ring: &'static Ring) -> Self {
        let uses_hardware_counter = pool.control.uses_hardware_counter.load(Relaxed);
        let offset_in_pool = core::ptr::from_ref(ring).addr() - core::ptr::from_ref(pool).addr();
        Self {
            pool,
            ring,
            uses_hardware_counter,
            clock: LeasedClock::new(NonZeroU32::MIN.saturating_add(offset_in_pool as u32)),
            cursor: core::ptr::null_mut(),
            page_end: core::ptr::null_mut(),
            head_offset: 0,
            is_dropping: false,
        }
    }

    pub fn pool(&self) -> &'static Pool {
        self.pool
    }

    pub fn shared_ring(&self) -> &'static Ring {
        self.ring
    }

    /// Accepts records again after a gap. The next stack must be a whole one.
    pub fn resume(&mut self) {
        self.is_dropping = false;
    }

    /// Writes a record whose payload is `fields`.
    #[inline(always)]
    pub fn write(&mut self, kind: Kind, fields: &[u64]) -> Option<()> {
        self.write_with(kind, fields, 0, core::iter::empty())
    }

    /// Writes a record whose payload is `fields` and then `words`, and whose header has this `detail`.
    #[inline(always)]
    pub fn write_with(
        &mut self,
        kind: Kind,
        fields: &[u64],
        detail: usize,
        words: impl ExactSizeIterator<Item = u64>,
    ) -> Option<()> {
        self.write_in_place(kind, fields, detail, words.len(), |room| {
            words.zip(room).for_each(|(word, destination)| *destination = word);
        })
    }

    /// Writes a record whose payload is `fields` and then `word_count` words, which `fill` puts straight into the ring.
    #[inline(always)]
    pub fn write_in_place(
        &mut self,
        kind: Kind,
        fields: &[u64],
        detail: usize,
        word_count: usize,
        fill: impl FnOnce(&mut [u64]),
    ) -> Option<()> {
        let payload_words = fields.len().saturating_add(word_count);
        let (for_fields, for_words) = self.reserve(payload_words)?.split_at_mut(fields.len());
        for_fields.copy_from_slice(fields);
        fill(for_words);
        // SAFETY: this many words have just been reserved.
        unsafe { self.publish(kind, payload_words, detail) };
        Some(())
    }

    /// Writes `fields` and then the pieces as one text, cut to what a page holds.
    pub fn write_text<'a>(
        &mut self,
        kind: Kind,
        fields: &[u64],
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> Option<()> {
        self.write_text_in_place(kind, fields, |buffer| text::copy(pieces.into_iter().flatten(), buffer))
    }

    /// Lets `fill` put the text straight into the ring, so that a path needs no room on the stack. It returns the
    /// text's length.
    pub fn write_text_in_place(
        &mut self,
        kind: Kind,
        fields: &[u64],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Option<()> {
        let (for_fields, for_text) = self.reserve(MAX_PAYLOAD_WORDS.max(fields.len()))?.split_at_mut(fields.len());
        for_fields.copy_from_slice(fields);
        let capacity = size_of_val(for_text);
        // SAFETY: this is the memory of `for_text`, and any bytes are valid words.
        let buffer = unsafe { core::slice::from_raw_parts_mut(for_text.as_mut_ptr().cast::<u8>(), capacity) };
        let length = fill(buffer).min(capacity);
        // SAFETY: the fields and `capacity` bytes have just been reserved.
        unsafe { self.publish(kind, fields.len() + length.div_ceil(size_of::<u64>()), length) };
        Some(())
    }

    #[inline(always)]
    fn head(&self) -> u64 {
        self.head_offset.wrapping_add(word_address(self.cursor))
    }

    #[inline(always)]
    fn words_left(&self) -> usize {
        (self.page_end.addr() - self.cursor.addr()) / size_of::<u64>()
    }

    /// Makes room for a record, and returns its payload.
    #[inline(always)]
    fn reserve(&mut self, payload_words: usize) -> Option<&mut [u64]> {
        if payload_words > MAX_PAYLOAD_WORDS
            || self.cursor.wrapping_add(RECORD_PREFIX_WORDS + payload_words) > self.page_end
        {
            self.start_page_for(payload_words)?;
        }
        // SAFETY: the record fits the rest of the page, which the recorder does not read before it is published.
        Some(unsafe { core::slice::from_raw_parts_mut(self.cursor.add(RECORD_PREFIX_WORDS), payload_words) })
    }

    /// # Safety
    /// At least `payload_words` have been reserved since the last record.
    #[inline(always)]
    unsafe fn publish(&mut self, kind: Kind, payload_words: usize, detail: usize) {
        let prefix = [Header::new(kind, payload_words, detail).0, self.stamp(kind)];
        // SAFETY: the reservation includes the prefix.
        unsafe { self.advance(prefix, RECORD_PREFIX_WORDS + payload_words) };
    }

    /// Only the frequent kinds of record do without a time of their own.
    #[inline(always)]
    fn stamp(&mut self, kind: Kind) -> u64 {
        let lease = &self.pool.clock_lease;
        if matches!(kind, Kind::Alloc | Kind::Free | Kind::MayFree | Kind::PythonFrames)
            && let Some(stamp) = self.clock.reuse(lease)
        {
            return stamp;
        }
        let stamp = clock::stamp(self.pool, self.uses_hardware_counter);
        if self.clock.note_reading(stamp, cpu::after_reading(lease, stamp)) {
            cpu::wait_for_earlier_loads();
        }
        stamp
    }

    /// Writes `prefix` at the cursor, and publishes `words` words from there on.
    ///
    /// # Safety
    /// The page has `words` words left, and the prefix is no longer than that.
    #[inline(always)]
    unsafe fn advance<const N: usize>(&mut self, prefix: [u64; N], words: usize) {
        let start = self.cursor;
        let end = start.wrapping_add(words);
        // SAFETY: passed on to the caller.
        unsafe { start.cast::<[u64; N]>().write(prefix) };
        self.cursor = end;
        self.ring.queue.publish(self.head());
        // The recorder read the coming lines last, on another core.
        cpu::prefetch_for_write::<PREFETCH_BYTES>(end);
    }

    /// Moves to an empty page that holds a record of this length. If no page could, the record is counted as lost.
    #[cold]
    fn start_page_for(&mut self, payload_words: usize) -> Option<()> {
        if self.is_dropping {
            return None;
        }
        if payload_words > MAX_PAYLOAD_WORDS {
            self.pool.control.lost_events.fetch_add(1, Relaxed);
            return None;
        }
        if self.words_left() > 0 {
            // SAFETY: a word is left for the header.
            unsafe { self.advance([Header::new(Kind::Padding, 0, 0).0], self.words_left()) };
        }
        let page_number = self.wait_for_page()?;
        let head = self.head();
        self.ring.queue.add_page(head, page_number);
        self.cursor = self.pool.pages.get(page_number)?.0.as_ptr().cast_mut().cast();
        self.page_end = self.cursor.wrapping_add(PAGE_WORDS);
        self.head_offset = head.wrapping_sub(word_address(self.cursor));
        Some(())
    }

    /// Takes a page from the pool, once there is one and the ring has room for it.
    fn wait_for_page(&mut self) -> Option<usize> {
        let page_number = backpressure::wait_for_room(self.pool, || {
            self.pool.take_page(self.ring.queue.unread_words_if_room(self.head())?)
        });
        self.is_dropping = page_number.is_none();
        page_number
    }
}

#[inline(always)]
fn word_address(pointer: *mut u64) -> u64 {
    (pointer.addr() / size_of::<u64>()) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session;
    use crate::test_recorder::{Record, TestRecorder};
    use memtrace_shm::RING_PAGES;

    fn writer_for(recorder: &TestRecorder) -> Writer {
        // SAFETY: the pool is new, and each test makes one writer.
        unsafe { Writer::new(recorder.pool, recorder.ring()) }
    }

    fn text_of(record: &Record, fields: usize) -> Vec<u8> {
        record.payload[fields..].iter().flat_map(|word| word.to_ne_bytes()).take(record.detail).collect()
    }

    #[test]
    fn records_of_every_length_arrive_whole_and_in_order() {
        let recorder = TestRecorder::start();
        let mut writer = writer_for(&recorder);
        let mut last_timestamp = 0;
        for length in (0..MAX_PAYLOAD_WORDS).cycle().take(2 * RING_PAGES) {
            writer.write_with(Kind::Frames, &[7], length, (0..length).map(|word| word as u64)).unwrap();
            let [record] = &recorder.read()[..] else { panic!("one record was written") };
            assert_eq!((record.kind, record.detail), (Kind::Frames, length));
            assert_eq!(record.payload, [7].into_iter().chain(0..length as u64).collect::<Vec<_>>());
            assert!(record.timestamp > last_timestamp);
            last_timestamp = record.timestamp;
        }
        assert!(writer.head() > (RING_PAGES * PAGE_WORDS) as u64, "the ring has wrapped around");
    }

    #[test]
    fn a_record_that_fits_no_page_is_counted_as_lost() {
        let recorder = TestRecorder::start();
        let mut writer = writer_for(&recorder);
        let too_long = [0; MAX_PAYLOAD_WORDS + 1];
        assert_eq!(writer.write(Kind::Frames, &too_long), None);
        assert_eq!(writer.write_text(Kind::Unseen, &too_long, []), None);
        assert_eq!(writer.write_with(Kind::Frames, &[1], 0, std::iter::repeat_n(0, usize::MAX)), None);
        writer.write(Kind::Free, &[16]).unwrap();

        assert_eq!(recorder.pool.control.lost_events.load(Relaxed), 3);
        assert_eq!(recorder.read().into_iter().map(|record| record.payload).collect::<Vec<_>>(), [[16]]);
    }

    #[test]
    fn text_is_joined_and_cut_to_a_page() {
        let recorder = TestRecorder::start();
        let mut writer = writer_for(&recorder);
        writer.write_text(Kind::Process, &[3], [&b"ls\0"[..], b"--all\0"]).unwrap();
        writer.write_text(Kind::Process, &[3], [&[b'x'; 5000][..]]).unwrap();

        let [short, long] = &recorder.read()[..] else { panic!("two records were written") };
        assert_eq!((short.payload[0], short.payload.len()), (3, 3));
        assert_eq!(text_of(short, 1), b"ls\0--all\0");
        assert_eq!(text_of(long, 1), [b'x'; (MAX_PAYLOAD_WORDS - 1) * 8]);
    }

    #[test]
    fn a_full_ring_makes_the_writer_wait_and_loses_nothing() {
        const RECORDS: u64 = 3 * RING_PAGES as u64;
        let recorder = TestRecorder::start();
        let mut received = Vec::new();
        std::thread::scope(|scope| {
            let writing = scope.spawn(|| {
                let mut writer = writer_for(&recorder);
                for number in 0..RECORDS {
                    writer.write(Kind::Frames, &[number; MAX_PAYLOAD_WORDS]).unwrap();
                }
            });
            while recorder.ring().queue.published() < (RING_PAGES * PAGE_WORDS) as u64 && !writing.is_finished() {
                std::thread::yield_now();
            }
            while !writing.is_finished() {
                received.extend(recorder.read());
            }
        });
        received.extend(recorder.read());
        let numbers: Vec<_> = received.iter().map(|record| record.payload[0]).collect();
        assert_eq!(numbers, (0..RECORDS).collect::<Vec<_>>());
    }

    /// Writes records of a page each until one fails, and returns the number of those that did not.
    fn fill(writer: &mut Writer) -> usize {
        std::iter::from_fn(|| writer.write(Kind::Frames, &[0; MAX_PAYLOAD_WORDS])).count()
    }

    #[test]
    fn where_gaps_are_allowed_a_full_ring_drops_records_until_it_is_resumed() {
        let recorder = TestRecorder::start();
        let gap = &recorder.pool.gap;
        recorder.pool.control.allows_gaps.store(true, Relaxed);
        let mut writer = writer_for(&recorder);
        assert_eq!(fill(&mut writer), RING_PAGES);
        assert_eq!((gap.is_open(), gap.dropped_events.load(Relaxed)), (true, 1));

        assert_eq!(recorder.read().len(), RING_PAGES);
        gap.close();
        assert_eq!(writer.write(Kind::Free, &[16]), None, "the rest of the event is dropped too");
        writer.resume();
        writer.write(Kind::Free, &[32]).unwrap();
        assert_eq!(recorder.read().into_iter().map(|record| record.payload).collect::<Vec<_>>(), [[32]]);
    }

    #[test]
    fn the_recording_ends_at_the_first_page_after_the_recorder_has_closed() {
        let recorder = TestRecorder::start();
        let mut writer = writer_for(&recorder);
        session::start_recording();
        writer.write(Kind::Free, &[16]).unwrap();
        recorder.pool.control.closed.store(true, Relaxed);

        let written_since = (0..PAGE_WORDS).map_while(|_| writer.write(Kind::Free, &[16])).count();
        assert_eq!(1 + written_since, PAGE_WORDS / 3);
        assert!(!session::is_recording());
    }
}
