//! Finds out whose a process's anonymous pages are.
//!
//! `smaps` would tell, but holds the process's memory lock for a whole mapping, which can stall it. `pagemap` lets go
//! every 2 MB. So the pages of direct mappings, stacks and global data are counted there, and the rest is the allocator's.

use rangemap::RangeSet;

use crate::procfs::{self, Mapping};

/// Anonymous memory must change by this much, and by one part in `MIN_SHARE`, for a new count.
const MIN_CHANGE: u64 = 1 << 20;
const MIN_SHARE: u64 = 100;
/// Counting more would keep the rings waiting.
const MAX_BYTES: u64 = 8 << 30;
const MAX_GUARD: u64 = 1 << 16;
/// The kernel may have merged a larger stack with a mapping above it.
const USUAL_STACK: u64 = 8 << 20;

#[derive(Default)]
pub struct Census {
    /// Set for a program that was followed from its start. Other heaps have blocks that would pass for free space.
    pub is_possible: bool,
    basis: u64,
    has_counted: bool,
}

/// The ranges of direct mappings, and those of stacks and global data.
fn classify(all: &[Mapping], direct: &RangeSet<u64>, own: &RangeSet<u64>) -> [RangeSet<u64>; 2] {
    let (mut mappings, mut others) = (RangeSet::new(), RangeSet::new());
    for (index, mapping) in all.iter().enumerate().filter(|(_, mapping)| mapping.is_accessible) {
        let range = mapping.range.clone();
        mappings.extend(direct.overlapping(&range).map(|it| it.start.max(range.start)..it.end.min(range.end)));
        let below = index
            .checked_sub(1)
            .map(|index| &all[index])
            .filter(|it| it.range.end == range.start && mapping.path.is_empty());
        let is_data = mapping.inode != 0 && mapping.is_private_data;
        if is_data || mapping.path == b"[stack]" || below.is_some_and(|it| it.inode != 0 && it.is_private_data) {
            others.insert(range);
        } else if below.is_some_and(|it| !it.is_accessible && it.range.end - it.range.start <= MAX_GUARD) {
            others.insert(range.start..range.end.min(range.start + USUAL_STACK));
        }
    }
    direct.iter().chain(own.iter()).for_each(|range| others.remove(range.clone()));
    [mappings, others]
}

impl Census {
    /// Splits `anonymous` into the allocator's, that in direct mappings, and other. All are 0 if it cannot be split.
    pub fn take_if_due(
        &mut self,
        pid: u32,
        anonymous: u64,
        direct: &RangeSet<u64>,
        own: &RangeSet<u64>,
    ) -> Option<[u64; 3]> {
        if !self.is_possible || anonymous.abs_diff(self.basis) < MIN_CHANGE.max(anonymous / MIN_SHARE) {
            return None;
        }
        self.basis = anonymous;
        let ranges = classify(&procfs::mappings(pid).ok().filter(|all| !all.is_empty())?, direct, own);
        if ranges.iter().flat_map(RangeSet::iter).map(|range| range.end - range.start).sum::<u64>() > MAX_BYTES {
            return std::mem::take(&mut self.has_counted).then_some([0; 3]);
        }
        let [mappings, others] = ranges.map(|ranges| procfs::resident_in(pid, ranges.into_iter()));
        let (mappings, others) = (mappings?, others?);
        let direct = mappings.anonymous.min(anonymous);
        let other = (others.anonymous + others.uncertain + mappings.uncertain).min(anonymous - direct);
        self.has_counted = true;
        Some([anonymous - direct - other, direct, other])
    }
}
