//! Puts records in time order. perf writes one CPU's buffer after another, and marks each pass over them as a round:
//! nothing in a round is older than the newest record of the round before the last.

use super::records::Record;

/// For files without rounds. Beyond it, the older half is taken to be complete.
const MAX_BYTES: usize = 512 << 20;

#[derive(Default)]
pub struct Order<'a> {
    waiting: Vec<(u64, Record<'a>)>,
    bytes: usize,
    newest: u64,
    newest_of_last_round: u64,
}

fn weight(record: &Record) -> usize {
    size_of::<(u64, Record)>() + if let std::borrow::Cow::Owned(body) = &record.body { body.len() } else { 0 }
}

impl<'a> Order<'a> {
    /// Returns the records that can wait no longer, which is nearly always none.
    pub fn push(&mut self, time: u64, record: Record<'a>) -> Vec<(u64, Record<'a>)> {
        (self.bytes, self.newest) = (self.bytes + weight(&record), self.newest.max(time));
        self.waiting.push((time, record));
        if self.bytes > MAX_BYTES { self.take(|waiting| waiting.len() / 2) } else { Vec::new() }
    }

    pub fn end_round(&mut self) -> Vec<(u64, Record<'a>)> {
        let limit = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.take(|waiting| waiting.partition_point(|(time, _)| *time <= limit))
    }

    pub fn finish(&mut self) -> Vec<(u64, Record<'a>)> {
        self.take(<[_]>::len)
    }

    fn take(&mut self, count: impl FnOnce(&[(u64, Record<'a>)]) -> usize) -> Vec<(u64, Record<'a>)> {
        self.waiting.sort_by_key(|(time, _)| *time);
        let taken: Vec<_> = self.waiting.drain(..count(&self.waiting)).collect();
        self.bytes -= taken.iter().map(|(_, record)| weight(record)).sum::<usize>();
        taken
    }
}
