//! Drops the records that a thread writes twice.
//!
//! Attaching opens an event on each thread. A thread that starts meanwhile may also inherit its parent's event, and
//! then both write its records. Whichever of the two is heard from first counts, and the other is ignored.

use rustc_hash::FxHashMap;

use super::record::{PerfRecord, RecordBody};

/// Serves one channel.
#[derive(Default)]
pub struct DuplicateFilter {
    /// By thread, the id of the event that counts.
    chosen_events: FxHashMap<u32, u64>,
}

impl DuplicateFilter {
    pub fn accepts(&mut self, record: &PerfRecord, event_id: u64) -> bool {
        match record.body {
            // Another thread may have written these, so their event says nothing about `record.tid`.
            RecordBody::Fork { .. } | RecordBody::Exit | RecordBody::Name(_) => true,
            _ => *self.chosen_events.entry(record.tid).or_insert(event_id) == event_id,
        }
    }

    /// For a thread that has ended, since its id may go to another.
    pub fn forget_thread(&mut self, tid: u32) {
        self.chosen_events.remove(&tid);
    }

    pub fn forget_all(&mut self) {
        self.chosen_events.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_event_of_a_thread_counts_until_the_thread_ends() {
        let record = |tid, body| PerfRecord { time_ns: 0, pid: 1, tid, cpu: 0, body };
        let mut filter = DuplicateFilter::default();
        let accepted = [(7, 100), (7, 101), (8, 101), (7, 100)]
            .map(|(tid, event_id)| filter.accepts(&record(tid, RecordBody::TraceStart), event_id));
        assert_eq!(accepted, [true, false, true, true]);
        assert!(filter.accepts(&record(7, RecordBody::Exit), 101));
        filter.forget_thread(7);
        assert!(filter.accepts(&record(7, RecordBody::TraceStart), 101));
    }
}
