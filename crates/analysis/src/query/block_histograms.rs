//! The sizes and lifetimes of heap blocks.

use memtrace_model::api::Query;
use memtrace_model::function::{BlockCounts, Bucket};

use super::selection::Selection;
use crate::error::Result;
use crate::profile::{EntryKind, HeapDetail, get_or_grow};
use crate::store::TraceData;

/// The times of this many ticks are remembered. For an older block, the history's coarse times are close enough.
const RECENT_TICKS: u64 = 1 << 21;

/// Counts values in buckets whose limits grow by a factor.
struct Histogram {
    first_limit: u64,
    factor: u64,
    counts: Vec<u64>,
}

impl Histogram {
    fn add(&mut self, value: u64) {
        let index = (value.saturating_sub(1) / self.first_limit).checked_ilog(self.factor).map_or(0, |log| log + 1);
        *get_or_grow(&mut self.counts, index as usize) += 1;
    }

    fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// From the first bucket that is not empty to the last.
    fn buckets(&self) -> Vec<Bucket> {
        let limits = (0..).map(|index| self.first_limit.saturating_mul(self.factor.saturating_pow(index)));
        let buckets = limits.zip(&self.counts).map(|(up_to, &blocks)| Bucket { up_to, blocks });
        buckets.skip_while(|bucket| bucket.blocks == 0).collect()
    }
}

/// Counts the selected blocks that were allocated within the range.
pub fn block_histograms(trace: &TraceData, query: &Query) -> Result<BlockCounts> {
    let profile = &trace.profile;
    let selection = Selection::focused(trace, query)?;
    let history = trace.history()?;
    // A sample's entry has the bytes of all blocks that it stands for, so it tells no size.
    if profile.contents.heap < HeapDetail::Events || profile.summary.estimated {
        return Ok(BlockCounts::default());
    }

    let mut sizes = Histogram { first_limit: 16, factor: 4, counts: Vec::new() };
    let mut lifetimes = Histogram { first_limit: 10_000, factor: 10, counts: Vec::new() };
    let mut recent_times = vec![0; RECENT_TICKS as usize];
    history.replay(selection.positions(), |cursor, entry| match entry.kind {
        _ if !selection.has_site(entry.site.0 as usize) => {}
        EntryKind::Alloc => {
            sizes.add(entry.amount as u64);
            recent_times[(cursor.tick % RECENT_TICKS) as usize] = cursor.time_ns;
        }
        EntryKind::Free | EntryKind::FreeTemporary if selection.has_birth_of(cursor, &entry) => {
            let birth_tick = cursor.birth_tick_of(&entry);
            let birth_ns = if entry.age < RECENT_TICKS {
                recent_times[(birth_tick % RECENT_TICKS) as usize]
            } else {
                history.approximate_time_of(birth_tick)
            };
            lifetimes.add(cursor.time_ns.saturating_sub(birth_ns));
        }
        _ => {}
    })?;

    let has_lifetimes = profile.contents.has_block_lifetimes && profile.summary.has_real_times();
    Ok(BlockCounts {
        sizes: Some(sizes.buckets()),
        lifetimes: has_lifetimes.then(|| lifetimes.buckets()),
        survivors: has_lifetimes.then(|| sizes.total().saturating_sub(lifetimes.total())),
    })
}
