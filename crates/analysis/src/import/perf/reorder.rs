//! Puts records in order of time, so that a sample meets the mappings of its own moment.
//!
//! perf copies one CPU's buffer after another into the file, and ends each pass over them with a `FINISHED_ROUND`
//! record. While a pass reads a late buffer, an earlier one may gain older records, which only the next pass finds. But
//! whatever is older than the newest record of one round was in some buffer when that round ended, and so is in the
//! file by the end of the next. At the end of each round, all records up to the newest of the round before can
//! therefore be sorted and released.

use super::framing::FileRecord;

/// This bounds the queue for a file without rounds. Beyond it, the older half is taken to be complete.
const MAX_QUEUED_BYTES: usize = 512 << 20;

pub struct TimedRecord<'a> {
    pub time: u64,
    pub record: FileRecord<'a>,
}

impl TimedRecord<'_> {
    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.record.heap_bytes()
    }
}

/// Each method returns the records that are due, oldest first. Those with the same time keep their order.
#[derive(Default)]
pub struct ReorderQueue<'a> {
    queued: Vec<TimedRecord<'a>>,
    queued_bytes: usize,
    newest_time: u64,
    newest_time_of_last_round: u64,
}

impl<'a> ReorderQueue<'a> {
    /// Nothing is due unless the queue is full.
    pub fn push(&mut self, record: TimedRecord<'a>) -> Vec<TimedRecord<'a>> {
        self.queued_bytes += record.memory_bytes();
        self.newest_time = self.newest_time.max(record.time);
        self.queued.push(record);
        if self.queued_bytes > MAX_QUEUED_BYTES { self.release(|sorted| sorted.len() / 2) } else { Vec::new() }
    }

    pub fn end_round(&mut self) -> Vec<TimedRecord<'a>> {
        let limit = std::mem::replace(&mut self.newest_time_of_last_round, self.newest_time);
        self.release(|sorted| sorted.partition_point(|record| record.time <= limit))
    }

    pub fn finish(&mut self) -> Vec<TimedRecord<'a>> {
        self.release(|sorted| sorted.len())
    }

    fn release(&mut self, count_due: impl FnOnce(&[TimedRecord]) -> usize) -> Vec<TimedRecord<'a>> {
        self.queued.sort_by_key(|record| record.time);
        let due: Vec<_> = self.queued.drain(..count_due(&self.queued)).collect();
        self.queued_bytes -= due.iter().map(TimedRecord::memory_bytes).sum::<usize>();
        due
    }
}

#[cfg(test)]
mod tests {
    use memtrace_perf::{ByteOrder, Cursor, Record, kind};

    use super::*;

    fn round(queue: &mut ReorderQueue, times: &[u64]) -> Vec<u64> {
        for &time in times {
            let record = Record { kind: kind::SAMPLE, misc: 0, body: Cursor::new(&[], ByteOrder::Little) };
            assert!(queue.push(TimedRecord { time, record: FileRecord::borrowed(record, 0) }).is_empty());
        }
        queue.end_round().iter().map(|record| record.time).collect()
    }

    #[test]
    fn a_record_waits_until_the_next_round_has_ended() {
        let mut queue = ReorderQueue::default();
        assert!(round(&mut queue, &[10, 40, 20]).is_empty());
        assert_eq!(round(&mut queue, &[70, 30, 50]), [10, 20, 30, 40]);
        assert_eq!(round(&mut queue, &[60, 80]), [50, 60, 70]);
        assert_eq!(queue.finish().len(), 1);
        assert_eq!(queue.queued_bytes, 0);
    }
}
