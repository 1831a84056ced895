//! The blocks of a snapshot: those that the trace has as live, joined with those that the walk of the heap has found.

use std::ops::Range;

use memtrace_format::SnapshotList;

use crate::error::Result;
use crate::profile::SiteId;
use crate::raw_snapshots::{ListFile, RawSnapshot, RecordedBlock};

/// The site of a block that only leads to others, as one does that was inherited through fork.
const NOT_COUNTED: u32 = u32::MAX;
/// No block ends beyond this, so no sum of sizes overflows.
const MAX_ADDRESS: u64 = 1 << 57;
/// For a class with a destructor, `new T[0]` allocates only the count, and returns the address just past it.
const EMPTY_ARRAY_BYTES: u64 = 8;
/// A search first looks at the start of each group of this many blocks, since that short list stays in the cache.
const BLOCKS_PER_GROUP: usize = 64;

/// By block, in order of address. No two overlap.
#[derive(Default)]
pub struct Blocks {
    pub sizes: Vec<u64>,
    sites: Vec<u32>,
}

impl Blocks {
    pub fn count(&self) -> u32 {
        self.sizes.len() as u32
    }

    /// `None` for a block that does not count.
    #[inline]
    pub fn site(&self, block: u32) -> Option<u32> {
        self.sites.get(block as usize).copied().filter(|&site| site != NOT_COUNTED)
    }
}

/// Where the blocks are.
#[derive(Default)]
pub struct Addresses {
    starts: Vec<u64>,
    group_starts: Vec<u64>,
}

impl Addresses {
    pub fn range_of(&self, blocks: &Blocks, block: u32) -> Range<u64> {
        self.starts[block as usize]..self.starts[block as usize] + blocks.sizes[block as usize]
    }

    /// Whether a place after the block is still within its size class, which a program may ask for and use, as Redis
    /// does. jemalloc and mimalloc have four classes for each doubling, and tcmalloc has no fewer.
    pub fn has_in_slack(&self, blocks: &Blocks, block: u32, place: u64) -> bool {
        let size = blocks.sizes[block as usize];
        let spacing = if size <= 8 { 8 } else { (size.next_power_of_two() / 8).max(16) };
        let range = self.range_of(blocks, block);
        range.end <= place && place < range.start + size.next_multiple_of(spacing)
    }

    /// The number of blocks that start at or before the address.
    #[inline]
    fn count_up_to(&self, address: u64) -> usize {
        let group = self.group_starts.partition_point(|&start| start <= address).saturating_sub(1);
        let rest = &self.starts[group * BLOCKS_PER_GROUP..];
        group * BLOCKS_PER_GROUP + rest[..rest.len().min(BLOCKS_PER_GROUP)].partition_point(|&start| start <= address)
    }

    /// The block that a pointer keeps alive. Pointers lead to neighbours so often that `near` is tried first.
    #[inline]
    pub fn target_of(&self, blocks: &Blocks, address: u64, near: u32) -> Option<u32> {
        let offset_in = |block: usize| Some(address.wrapping_sub(*self.starts.get(block)?));
        let has = |&block: &usize| offset_in(block).is_some_and(|offset| offset < blocks.sizes[block]);
        let found = (near as usize..near as usize + 2).find(has).or_else(|| {
            let block = self.count_up_to(address).checked_sub(1)?;
            let is_at_end = offset_in(block) == Some(blocks.sizes[block]);
            (has(&block) || (is_at_end && matches!(blocks.sizes[block], 0 | EMPTY_ARRAY_BYTES))).then_some(block)
        });
        found.map(|block| block as u32)
    }

    /// The first block from `block` on that ends after the address, or else the number of blocks.
    #[inline]
    pub fn skip_to(&self, blocks: &Blocks, block: u32, address: u64) -> u32 {
        (block..blocks.count()).find(|&block| self.range_of(blocks, block).end > address).unwrap_or(blocks.count())
    }

    /// The blocks from `first` on that have a part of the range, each with the size of that part.
    pub fn overlapping(&self, blocks: &Blocks, first: u32, range: Range<u64>) -> impl Iterator<Item = (u32, u64)> {
        let owns = (first..blocks.count()).map(|block| (block, self.range_of(blocks, block)));
        let near = owns.take_while(move |(_, own)| own.start < range.end);
        let parts =
            near.map(move |(block, own)| (block, own.end.min(range.end).saturating_sub(own.start.max(range.start))));
        parts.filter(|&(_, bytes)| bytes > 0)
    }
}

#[derive(Default)]
struct Joiner {
    blocks: Blocks,
    addresses: Addresses,
    end: u64,
}

impl Joiner {
    /// Leaves out a block that lies within the last one, as those of a pool do.
    #[inline]
    fn push(&mut self, address: u64, size: u64, site: Option<SiteId>) {
        if address >= self.end && address.saturating_add(size) < MAX_ADDRESS {
            self.end = address + size.max(1);
            self.addresses.starts.push(address);
            self.blocks.sizes.push(size);
            self.blocks.sites.push(site.map_or(NOT_COUNTED, |site| site.0));
        }
    }
}

/// A sampled block has the size of all that it stands for, so with `is_sampled` only its site is taken.
pub fn join(snapshot: &RawSnapshot, lists: &mut ListFile, is_sampled: bool) -> Result<(Blocks, Addresses)> {
    let mut recorded = Vec::new();
    lists.for_each_recorded_block(snapshot, |block| recorded.push(block))?;
    let mut recorded = recorded.into_iter().peekable();
    let mut joiner = Joiner::default();
    // Where the trace has only some blocks it may have missed frees too, so the walk decides what is live.
    let trusts_trace = snapshot.unrecorded_site.is_none();
    let push_recorded = |joiner: &mut Joiner, RecordedBlock { address, size, site }| {
        if trusts_trace {
            joiner.push(address, size, Some(site));
        }
    };
    lists.for_each_pair(snapshot, SnapshotList::Blocks, |start, usable_size| {
        while let Some(block) = recorded.next_if(|block| block.address < start) {
            push_recorded(&mut joiner, block);
        }
        match recorded.peek().filter(|block| block.address - start < usable_size) {
            None => joiner.push(start, usable_size, snapshot.unrecorded_site),
            Some(_) if trusts_trace => {}
            Some(block) if is_sampled || block.address != start => joiner.push(start, usable_size, Some(block.site)),
            Some(block) => joiner.push(start, block.size.min(usable_size), Some(block.site)),
        }
    })?;
    recorded.for_each(|block| push_recorded(&mut joiner, block));
    let Joiner { blocks, mut addresses, .. } = joiner;
    addresses.group_starts = addresses.starts.iter().copied().step_by(BLOCKS_PER_GROUP).collect();
    Ok((blocks, addresses))
}
