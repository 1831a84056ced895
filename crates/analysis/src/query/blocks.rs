//! The sizes and lifetimes of blocks.

use memtrace_model::api::Query;
use memtrace_model::function::{BlockCounts, Bucket};

use super::Selection;
use crate::ledger::{Change, grown};
use crate::profile::HeapDetail;
use crate::{Result, Trace};

/// The times of this many ticks are remembered. For an older block, the history's coarse times do.
const RECENT_TICKS: u64 = 1 << 21;

/// Counts in buckets whose limits grow by a factor.
struct Histogram {
    first: u64,
    factor: u64,
    counts: Vec<u64>,
}

impl Histogram {
    fn add(&mut self, value: u64) {
        let index = (value.saturating_sub(1) / self.first).checked_ilog(self.factor).map_or(0, |log| log + 1);
        *grown(&mut self.counts, index as usize) += 1;
    }

    fn buckets(&self) -> Vec<Bucket> {
        let bucket =
            |(index, &blocks)| Bucket { up_to: self.first.saturating_mul(self.factor.saturating_pow(index)), blocks };
        (0..).zip(&self.counts).map(bucket).skip_while(|bucket| bucket.blocks == 0).collect()
    }
}

impl Trace {
    pub fn blocks(&self, query: &Query) -> Result<BlockCounts> {
        let (selection, history, summary) = (Selection::focused(self, query)?, self.history()?, self.summary());
        // A sample's entry has the bytes of all blocks that it stands for.
        if self.profile.contents.heap < HeapDetail::Events || summary.estimated {
            return Ok(BlockCounts::default());
        }
        let mut sizes = Histogram { first: 16, factor: 4, counts: Vec::new() };
        let mut lifetimes = Histogram { first: 10_000, factor: 10, counts: Vec::new() };
        let mut times = vec![0; RECENT_TICKS as usize];
        history.replay(selection.positions(), |now, entry| match entry.change {
            _ if !selection.has_site(entry.site.0 as usize) => {}
            Change::Alloc => {
                sizes.add(entry.amount as u64);
                times[(now.tick % RECENT_TICKS) as usize] = now.time_ns;
            }
            Change::Free | Change::FreeTemporary if now.tick - entry.age >= selection.start.tick => {
                let birth = now.tick - entry.age;
                let born_ns = if entry.age < RECENT_TICKS {
                    times[(birth % RECENT_TICKS) as usize]
                } else {
                    history.time_near(birth)
                };
                lifetimes.add(now.time_ns.saturating_sub(born_ns));
            }
            _ => {}
        })?;
        // Other formats' clocks tick too seldom, or their frees do not name a block.
        let has_lifetimes = summary.format == "mtrace" && summary.timed && summary.clock.is_none();
        let [made, freed] = [&sizes, &lifetimes].map(|histogram| histogram.counts.iter().sum::<u64>());
        Ok(BlockCounts {
            sizes: Some(sizes.buckets()),
            lifetimes: has_lifetimes.then(|| lifetimes.buckets()),
            survivors: has_lifetimes.then(|| made.saturating_sub(freed)),
        })
    }
}
