//! Looks up the stacks of a page together, so that their cache misses overlap.
//!
//! Between two rounds, the program pushes the table of stacks out of the processor's cache. Waiting for each entry in turn
//! then takes half of the scan. So the scan first assumes that all stacks are known, and then prefetches all
//! their entries. If one turns out to be new, all is undone, and the page is scanned again in the plain way.

use memtrace_format::StackId;
use memtrace_shm::PAGE_WORDS;

use super::growing_run::GrowingRun;
use super::hashed_thread::{HashedThread, SavedThread};
use super::reader::RingReader;
use crate::trace::{RunEvent, StackCache, StackHash};

/// An allocation's record has at least four words.
const MAX_LOOKUPS: usize = PAGE_WORDS / 4;
/// Saving a deeper stack for each page would cost more than the misses.
const MAX_DEPTH: usize = 256;
/// A table of fewer stacks stays in the processor's cache.
const MIN_KNOWN_STACKS: usize = if cfg!(test) { 2 } else { 1024 };

/// One of the stacks in this many words was unknown.
pub struct NewStack {
    pub words: usize,
}

pub struct DeferredLookups {
    /// Each allocation's hash, and its place among the new events.
    lookups: [(StackHash, usize); MAX_LOOKUPS],
    earlier_thread: SavedThread,
}

impl Default for DeferredLookups {
    fn default() -> Self {
        Self { lookups: [Default::default(); _], earlier_thread: SavedThread::default() }
    }
}

impl DeferredLookups {
    pub fn would_gain(thread: &HashedThread, cache: &StackCache) -> bool {
        cache.count() >= MIN_KNOWN_STACKS && thread.native.depth() + thread.python.depth() <= MAX_DEPTH
    }

    /// Does what [`GrowingRun::extend`] does, or else nothing.
    pub fn extend(
        &mut self,
        run: &mut GrowingRun,
        reader: &RingReader,
        thread: &mut HashedThread,
        cache: &StackCache,
        events: &mut Vec<RunEvent>,
    ) -> Result<usize, NewStack> {
        let (earlier_run, earlier_events) = (*run, events.len());
        thread.save(&mut self.earlier_thread);

        let mut count = 0;
        let words = run.extend(reader, thread, events, |hash, place| {
            *self.lookups.get_mut(count)? = (hash, place);
            count += 1;
            Some(StackId::default())
        });
        let lookups = &self.lookups[..count];
        for &(hash, _) in lookups {
            cache.prefetch(hash);
        }
        let new_events = &mut events[earlier_events..];
        for &(hash, place) in lookups {
            let Some(stack) = cache.get(hash) else {
                *run = earlier_run;
                events.truncate(earlier_events);
                thread.restore(&self.earlier_thread);
                return Err(NewStack { words });
            };
            new_events[place].set_stack(stack);
        }
        Ok(words)
    }
}
