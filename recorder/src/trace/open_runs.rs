//! Merges the events of runs that overlap in time, and encodes them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use memtrace_format::{Encoder, ThreadId};

use super::run::RunEvent;

struct OpenRun<'a> {
    thread: ThreadId,
    order: u64,
    rest: &'a [RunEvent],
}

impl OpenRun<'_> {
    #[inline(always)]
    fn next_order(&self) -> Option<u64> {
        self.rest.first().map(|event| self.order + u64::from(event.delay))
    }
}

#[derive(Default)]
pub struct OpenRuns<'a> {
    runs: Vec<OpenRun<'a>>,
    /// The order of each run's next event, and the run's index.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
}

impl<'a> OpenRuns<'a> {
    pub fn open(&mut self, thread: ThreadId, order: u64, rest: &'a [RunEvent]) {
        let run = OpenRun { thread, order, rest };
        self.queue.extend(run.next_order().map(|order| Reverse((order, self.runs.len()))));
        self.runs.push(run);
    }

    /// Takes events from the first run until another one is first, so the queue is touched only where threads really
    /// interleave.
    #[inline(never)]
    pub fn encode_up_to(&mut self, limit: u64, encoder: &mut Encoder) {
        let encoder = &mut encoder.heap();
        let mut first = self.queue.pop();
        while let Some(Reverse((_, index))) = first.filter(|Reverse((order, _))| *order <= limit) {
            let until = self.queue.peek().map_or(limit, |Reverse((order, _))| limit.min(*order));
            let run = &mut self.runs[index];
            let max_delay = until - run.order;
            encoder.switch_to(run.thread);
            let mut rest = run.rest;
            if rest.last().is_some_and(|last| u64::from(last.delay) < max_delay) {
                encoder.put_all(std::mem::take(&mut rest), RunEvent::unpack);
            }
            while let [event, later @ ..] = rest
                && u64::from(event.delay) <= max_delay
            {
                encoder.put(event.unpack());
                rest = later;
            }
            run.rest = rest;
            first = match run.next_order() {
                Some(order) => Some(push_and_pop(&mut self.queue, Reverse((order, index)))),
                None => self.queue.pop(),
            };
        }
        self.queue.extend(first);
    }
}

/// Does both with one pass through the heap, which counts where threads take turns at every event.
#[inline(always)]
fn push_and_pop<T: Ord>(heap: &mut BinaryHeap<T>, item: T) -> T {
    match heap.peek_mut() {
        Some(mut top) if *top > item => std::mem::replace(&mut top, item),
        _ => item,
    }
}
