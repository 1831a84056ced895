//! Merges the rings, and perf's records, into one order.
//!
//! Each thread stamps its records and writes them to its own ring, so each ring is in order. A round of the drain first
//! reads the clock, which gives the *horizon*, and then the rings' heads. It takes all records that are stamped before
//! the horizon, and leaves the rest for the next round.
//!
//! That never waits for a thread, although one may have been preempted between stamping a record and publishing it.
//! The order only has to be exact for each address, and there the preload library helps: it publishes a free before the
//! allocator runs, and stamps an allocation after the allocator has returned. So if a record is stamped before the
//! horizon, all that must precede it was published before the clock was read, and is visible. A record that turns up
//! late was concurrent with all that has been taken.
//!
//! The rings are first scanned, side by side. The merge then keeps a heap with the next record of each input. A whole
//! run of plain allocations and frees counts as one record here, and is spread out when its batch is encoded. The work
//! that only one thread can do is thus small, however many threads allocate.
//!
//! The events of a pass stay in memory until they are packed, so a large backlog is merged in several passes. Any earlier
//! stamp is as good a horizon as the round's own.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

use super::rings::{RingSource, first_order_at};
use super::rss::RssSource;
use crate::clock::Clock;
use crate::processes::ProcessTable;
use crate::trace::Trace;

/// A queue of records in order of time, which is merged with the rings.
pub trait TimedSource {
    /// The stamp of the next record, unless that is after the clock's last tick.
    fn next_stamp(&self, clock: &Clock) -> Option<u64>;

    fn take_next(&mut self, clock: &Clock, processes: &mut ProcessTable, trace: &mut Trace);
}

/// The records of a source that are stamped before `end`.
struct Before<'a, S> {
    source: &'a mut S,
    end: u64,
}

impl<S: TimedSource> TimedSource for Before<'_, S> {
    fn next_stamp(&self, clock: &Clock) -> Option<u64> {
        self.source.next_stamp(clock).filter(|&stamp| stamp < self.end)
    }

    fn take_next(&mut self, clock: &Clock, processes: &mut ProcessTable, trace: &mut Trace) {
        self.source.take_next(clock, processes, trace);
    }
}

/// A ring by its index, or the timed source. Between equal orders, the rings go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Input(usize);

impl Input {
    const TIMED_SOURCE: Self = Self(usize::MAX);
}

/// Writes all records that are stamped before `horizon`, and closes the rings that have ended.
pub fn merge(
    horizon: u64,
    rings: &mut RingSource,
    mut timed: Option<&mut impl TimedSource>,
    rss: &mut RssSource,
    clock: &Clock,
    processes: &mut ProcessTable,
    trace: &mut Trace,
) {
    for end in rings.pass_ends(horizon) {
        let mut earlier = timed.as_deref_mut().map(|source| Before { source, end });
        merge_pass(end, rings, earlier.as_mut(), rss, clock, processes, trace);
    }
    merge_pass(horizon, rings, timed, rss, clock, processes, trace);
}

fn merge_pass(
    horizon: u64,
    rings: &mut RingSource,
    mut timed: Option<&mut impl TimedSource>,
    rss: &mut RssSource,
    clock: &Clock,
    processes: &mut ProcessTable,
    trace: &mut Trace,
) {
    let rings = rings.scan(horizon, clock, trace);
    let mut pending_frees: Vec<u64> = rings.iter().flat_map(|ring| ring.pending_frees()).copied().collect();
    pending_frees.sort_unstable_by_key(|&order| Reverse(order));
    let mut queue = BinaryHeap::new();
    for (index, ring) in rings.iter().enumerate() {
        queue.extend(ring.next_order().map(|order| Reverse((order, Input(index)))));
    }
    let first_timed = timed.as_ref().and_then(|source| source.next_stamp(clock));
    queue.extend(first_timed.map(|stamp| Reverse((first_order_at(stamp), Input::TIMED_SOURCE))));

    while let Some(mut earliest) = queue.peek_mut() {
        let Reverse((order, input)) = *earliest;
        trace.writer.reach(order);
        let next = if let Some(ring) = rings.get_mut(input.0) {
            while pending_frees.pop_if(|pending| *pending < order).is_some() {}
            let next_pending = pending_frees.last().copied().unwrap_or(u64::MAX);
            ring.take_next(next_pending, clock, processes, trace);
            if processes.rss_updates.last_status.is_some() {
                rss.take_last_status(ring.process(), processes, &mut trace.writer);
            }
            ring.next_order()
        } else {
            timed.as_mut().and_then(|source| {
                source.take_next(clock, processes, trace);
                source.next_stamp(clock).map(first_order_at)
            })
        };
        match next {
            Some(order) => *earliest = Reverse((order, input)),
            None => _ = PeekMut::pop(earliest),
        }
    }
    trace.writer.end_merge();
}
