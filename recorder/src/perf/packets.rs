//! The ring into which the CPU writes its trace: perf's AUX area.

use std::sync::atomic::{AtomicU64, Ordering};

pub struct PacketRing<'a> {
    pub bytes: &'a [u8],
    pub head: &'a AtomicU64,
    pub tail: &'a AtomicU64,
}

/// Packets, and whether some were lost just before them.
pub type Run = (bool, Vec<u8>);

impl PacketRing<'_> {
    fn copy(&self, start: u64, length: u64) -> Vec<u8> {
        let (before, after) = self.bytes.split_at(start as usize % self.bytes.len());
        let (length, first) = (length as usize, after.len().min(length as usize));
        [&after[..first], &before[..(length - first).min(before.len())]].concat()
    }

    /// Takes what is new in a ring that the CPU does not overwrite. It had to stop at the positions in `losses`.
    pub fn drain(&self, losses: &[u64]) -> Vec<Run> {
        let (mut start, end) = (self.tail.load(Ordering::Relaxed), self.head.load(Ordering::Acquire));
        let mut runs = Vec::new();
        for (index, &stop) in losses.iter().chain([&end]).enumerate() {
            let stop = stop.clamp(start, end.max(start));
            runs.push((index > 0, self.copy(start, stop - start)));
            start = stop;
        }
        self.tail.store(end, Ordering::Release);
        runs
    }

    /// All of a ring that overwrites itself, oldest first. Tracing must be off.
    pub fn snapshot(&self) -> Vec<u8> {
        // The head is a place in the ring and no running total, so only what lies behind it shows a wrap.
        let head = self.head.load(Ordering::Acquire) % self.bytes.len() as u64;
        let has_wrapped = self.bytes[head as usize..].iter().any(|&byte| byte != 0);
        if has_wrapped { self.copy(head, self.bytes.len() as u64) } else { self.copy(0, head) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_read_around_the_end_and_split_at_losses() {
        let (head, tail) = (AtomicU64::new(19), AtomicU64::new(13));
        let ring = PacketRing { bytes: b"defXXabc", head: &head, tail: &tail };
        assert_eq!(ring.drain(&[17]), [(false, b"abcd".to_vec()), (true, b"ef".to_vec())]);
        assert_eq!(tail.load(Ordering::Relaxed), 19);
        // The notice of a loss may come after its packets have been taken.
        assert_eq!(ring.drain(&[19]), [(false, vec![]), (true, vec![])]);
        head.store(27, Ordering::Relaxed);
        assert_eq!(ring.drain(&[]), [(false, b"XXabcdef".to_vec())]);
    }

    #[test]
    fn a_snapshot_starts_at_the_oldest_byte() {
        let snapshot =
            |bytes, head| PacketRing { bytes, head: &AtomicU64::new(head), tail: &AtomicU64::new(0) }.snapshot();
        assert_eq!(snapshot(b"abc\0\0\0\0\0", 3), b"abc");
        assert_eq!(snapshot(b"fghabcde", 3), b"abcdefgh");
        assert_eq!(snapshot(b"abcdefgh", 8), b"abcdefgh");
        assert_eq!(snapshot(&[0; 8], 0), b"");
    }
}
