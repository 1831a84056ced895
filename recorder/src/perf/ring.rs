//! Reads perf's ring buffers, in memory that the kernel or the CPU goes on writing.
//!
//! The writer advances `head` and the reader `tail`, and both count all bytes that have ever passed. The bytes from the
//! tail to the head belong to the reader until it moves the tail, so only those are ever looked at through a slice. A
//! ring that overwrites itself has no such part, and is copied out with volatile reads.

use std::sync::atomic::{AtomicU64, Ordering};

use memtrace_perf::{ByteOrder, Cursor, Record, RecordHeader};

/// A ring whose writer waits for the reader, or drops what does not fit.
pub struct Ring<'a> {
    data: *const u8,
    size: usize,
    head: &'a AtomicU64,
    tail: &'a AtomicU64,
}

/// Packets of a hardware trace.
#[derive(Debug, PartialEq)]
pub struct PacketRun {
    /// Some packets were lost just before these.
    pub follows_loss: bool,
    pub bytes: Vec<u8>,
}

impl<'a> Ring<'a> {
    /// # Safety
    ///
    /// For all of `'a`, `data` must point to `size` readable bytes, nothing but this ring may move `tail`, and the
    /// bytes from `tail` to `head`, modulo `size`, must not be written.
    pub unsafe fn new(data: *const u8, size: usize, head: &'a AtomicU64, tail: &'a AtomicU64) -> Self {
        Self { data, size, head, tail }
    }

    /// Visits each new record, and returns the share of the ring that they took. `scratch` is for joining the two parts
    /// of a record that wraps around.
    pub fn read_records(&mut self, scratch: &mut Vec<u8>, mut visit: impl FnMut(Record)) -> f64 {
        let used_bytes = self.consume(|_, mut unread| {
            let used_bytes = unread.len();
            while let Some(header) = RecordHeader::read(&mut unread.take(RecordHeader::BYTES).cursor(scratch)) {
                let body = unread.take(header.body_size().unwrap_or(0) as usize).cursor(scratch);
                visit(Record { kind: header.kind, misc: header.misc, body });
            }
            used_bytes
        });
        used_bytes as f64 / self.size as f64
    }

    /// Takes the new packets, split at `losses`: the positions at which the CPU found the ring full and had to stop.
    pub fn read_packets(&mut self, losses: &[u64]) -> Vec<PacketRun> {
        self.consume(|mut position, mut unread| {
            let mut runs = Vec::new();
            for (index, end) in losses.iter().chain([&u64::MAX]).enumerate() {
                let bytes = unread.take(end.saturating_sub(position) as usize).to_vec();
                position += bytes.len() as u64;
                runs.push(PacketRun { follows_loss: index > 0, bytes });
            }
            runs
        })
    }

    /// Lends `read` the unread bytes and the position of the first, and then hands them back to the writer.
    fn consume<T>(&mut self, read: impl FnOnce(u64, WrappedBytes) -> T) -> T {
        let tail = self.tail.load(Ordering::Relaxed);
        // This pairs with the barrier that the kernel puts between writing the data and the head.
        let head = self.head.load(Ordering::Acquire);
        let length = head.saturating_sub(tail).min(self.size as u64) as usize;
        let start = (tail % self.size as u64) as usize;
        let first_length = length.min(self.size - start);
        // SAFETY: both parts lie within the ring, and between tail and head. The writer leaves them alone until the
        // tail moves below, and they cannot outlive the call of `read`.
        let unread = unsafe {
            WrappedBytes {
                first: std::slice::from_raw_parts(self.data.add(start), first_length),
                second: std::slice::from_raw_parts(self.data, length - first_length),
            }
        };
        let result = read(tail, unread);
        // This pairs with the kernel's read of the tail, after which it may overwrite the bytes.
        self.tail.store(head, Ordering::Release);
        result
    }
}

/// Bytes that may run over the end of a ring, and go on at its start.
struct WrappedBytes<'a> {
    first: &'a [u8],
    second: &'a [u8],
}

impl<'a> WrappedBytes<'a> {
    fn len(&self) -> usize {
        self.first.len() + self.second.len()
    }

    /// Splits off the next `length` bytes, or as many as there are.
    fn take(&mut self, length: usize) -> Self {
        let (first, first_rest) = self.first.split_at(length.min(self.first.len()));
        let (second, second_rest) = self.second.split_at((length - first.len()).min(self.second.len()));
        *self = Self { first: first_rest, second: second_rest };
        Self { first, second }
    }

    fn to_vec(&self) -> Vec<u8> {
        [self.first, self.second].concat()
    }

    /// Copies the bytes only if they do wrap around.
    fn cursor(self, scratch: &'a mut Vec<u8>) -> Cursor<'a> {
        let bytes = match (self.first, self.second) {
            (whole, []) | ([], whole) => whole,
            (first, second) => {
                scratch.clear();
                scratch.extend_from_slice(first);
                scratch.extend_from_slice(second);
                &scratch[..]
            }
        };
        Cursor::new(bytes, ByteOrder::NATIVE)
    }
}

/// Copies all of a ring that overwrites itself, oldest byte first. Tracing should be off, or else the copy may be torn.
///
/// # Safety
///
/// `data` must be aligned, and point to `word_count` readable words.
pub unsafe fn snapshot(data: *const u64, word_count: usize, head: u64) -> Vec<u8> {
    // SAFETY: each word is within the ring. The reads are volatile, since a CPU that still traces may write any of
    // them.
    let words = (0..word_count).map(|index| unsafe { data.add(index).read_volatile() }.to_ne_bytes());
    let mut bytes = words.collect::<Vec<_>>().into_flattened();
    // Here the head is a place in the ring and no running total. The ring starts as zeros, so anything else beyond the
    // head shows that it has wrapped.
    let head = (head % bytes.len() as u64) as usize;
    if bytes[head..].iter().any(|&byte| byte != 0) {
        bytes.rotate_left(head);
    } else {
        bytes.truncate(head);
        bytes.shrink_to_fit();
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A ring in ordinary memory, with the test as its writer.
    struct TestRing {
        bytes: Vec<u8>,
        head: AtomicU64,
        tail: AtomicU64,
    }

    impl TestRing {
        fn new(size: usize, position: u64) -> Self {
            Self { bytes: vec![0xff; size], head: position.into(), tail: position.into() }
        }

        fn write(&mut self, bytes: &[u8]) {
            let size = self.bytes.len();
            for &byte in bytes {
                self.bytes[self.head.fetch_add(1, Ordering::Relaxed) as usize % size] = byte;
            }
        }

        fn write_record(&mut self, kind: u32, size: u16, body: &[u8]) {
            self.write(&[&kind.to_ne_bytes()[..], &[0; 2], &size.to_ne_bytes(), body].concat());
        }

        fn reader(&mut self) -> Ring<'_> {
            // SAFETY: the ring borrows all of `self`, so nothing else can change it.
            unsafe { Ring::new(self.bytes.as_ptr(), self.bytes.len(), &self.head, &self.tail) }
        }

        fn read_records(&mut self) -> (Vec<(u32, Vec<u8>)>, f64) {
            let mut records = Vec::new();
            let visit = |record: Record| records.push((record.kind, record.body.remaining().to_vec()));
            let share = self.reader().read_records(&mut Vec::new(), visit);
            (records, share)
        }
    }

    #[test]
    fn records_are_whole_wherever_the_ring_wraps() {
        for position in (0..128).step_by(8) {
            let mut ring = TestRing::new(64, position);
            ring.write_record(1, 24, b"sixteen bytes...");
            ring.write_record(2, 8, b"");
            ring.write_record(3, 16, b"and more");
            let expected = vec![(1, b"sixteen bytes...".to_vec()), (2, Vec::new()), (3, b"and more".to_vec())];
            assert_eq!(ring.read_records(), (expected, 0.75), "from {position}");
            assert_eq!(*ring.tail.get_mut(), position + 48);
            assert_eq!(ring.read_records(), (Vec::new(), 0.0));
        }
    }

    #[test]
    fn a_wrong_size_neither_stalls_the_reader_nor_leads_it_past_the_head() {
        let mut ring = TestRing::new(32, 24);
        ring.write_record(1, 0, b"");
        ring.write_record(2, 4000, b"the rest");
        assert_eq!(ring.read_records().0, [(1, Vec::new()), (2, b"the rest".to_vec())]);
    }

    #[test]
    fn packets_are_read_around_the_end_and_split_at_losses() {
        let run = |follows_loss, bytes: &[u8]| PacketRun { follows_loss, bytes: bytes.into() };
        let mut ring = TestRing::new(8, 13);
        ring.write(b"abcdef");
        assert_eq!(ring.reader().read_packets(&[17]), [run(false, b"abcd"), run(true, b"ef")]);
        // The notice of a loss may come after its packets have been taken.
        assert_eq!(ring.reader().read_packets(&[19]), [run(false, b""), run(true, b"")]);
        ring.write(b"all full");
        assert_eq!(ring.reader().read_packets(&[]), [run(false, b"all full")]);
    }

    #[test]
    fn a_snapshot_starts_at_the_oldest_byte() {
        // SAFETY: the ring is one word on the stack.
        let snapshot_of = |bytes: &[u8; 8], head| unsafe { snapshot(&u64::from_ne_bytes(*bytes), 1, head) };
        assert_eq!(snapshot_of(b"abc\0\0\0\0\0", 3), b"abc");
        assert_eq!(snapshot_of(b"fghabcde", 3), b"abcdefgh");
        assert_eq!(snapshot_of(b"abcdefgh", 8), b"abcdefgh");
        assert_eq!(snapshot_of(&[0; 8], 0), b"");
    }
}
