//! Which malloc blocks of a process are pools, from which its own allocator cuts the blocks that it reports.
//!
//! Such a block counts at its own stack, and the pool keeps only the bytes that are left. It ends when its pool is
//! freed. A pool that is reset says nothing, so a block also ends when another one is put in its place.

use std::collections::BTreeMap;
use std::ops::Range;

use memtrace_format::REPORTED_BLOCK;
use rustc_hash::FxHashMap;

use super::costs::CostRecorder;
use super::live_blocks::LiveBlockTable;
use crate::profile::{Entry, EntryKind, LiveBlock, ProcessId};

#[derive(Clone, Copy)]
struct MallocBlock {
    size: u64,
    /// A block has been cut from it.
    is_pool: bool,
}

#[derive(Clone, Copy)]
struct ReportedBlock {
    size: u64,
    /// The address of the malloc block that it lies in.
    pool: Option<u64>,
}

/// The pools of one process. Its addresses are without the mark of a reported block.
#[derive(Default)]
pub struct Pools {
    malloc_blocks: BTreeMap<u64, MallocBlock>,
    reported_blocks: BTreeMap<u64, ReportedBlock>,
    unused_bytes: u64,
}

impl Pools {
    /// `table` has no reported block yet.
    fn new(table: &LiveBlockTable) -> Self {
        let mut pools = Self::default();
        table.for_each(|address, block| {
            _ = pools.malloc_blocks.insert(address, MallocBlock { size: block.size, is_pool: false })
        });
        pools
    }

    /// What is left of all pools.
    pub fn unused_bytes(&self) -> u64 {
        self.unused_bytes
    }

    /// The reported blocks that have a part of `range`, marked as such.
    fn reported_within(&self, range: Range<u64>) -> Vec<u64> {
        let before_end = self.reported_blocks.range(..range.end.max(range.start.saturating_add(1))).rev();
        let overlapping = before_end.take_while(|&(&address, block)| address + block.size.max(1) > range.start);
        overlapping.map(|(address, _)| address | REPORTED_BLOCK).collect()
    }

    /// The blocks that have been cut from the malloc block at `address`, marked as reported ones.
    fn cut_from(&self, address: u64) -> Vec<u64> {
        let Some(pool) = self.malloc_blocks.get(&address).filter(|block| block.is_pool) else { return Vec::new() };
        let within = self.reported_blocks.range(address..=address + pool.size);
        within.filter(|(_, block)| block.pool == Some(address)).map(|(address, _)| address | REPORTED_BLOCK).collect()
    }

    /// A block is about to enter `table`, and overlaps no reported one.
    fn add(&mut self, marked_address: u64, size: u64, table: &mut LiveBlockTable, costs: &mut CostRecorder) {
        let Some(address) = marked_address.checked_sub(REPORTED_BLOCK) else {
            self.malloc_blocks.insert(marked_address, MallocBlock { size, is_pool: false });
            return;
        };
        let nearest = self.malloc_blocks.range_mut(..=address).next_back();
        let pool = nearest.filter(|(start, block)| address + size <= **start + block.size).map(|(&start, block)| {
            if !std::mem::replace(&mut block.is_pool, true) {
                self.unused_bytes += block.size;
            }
            start
        });
        self.reported_blocks.insert(address, ReportedBlock { size, pool });
        self.resize(pool, -(size as i64), table, costs);
    }

    /// A block has left `table`. If it is a pool, those that were cut from it have left before.
    fn remove(&mut self, marked_address: u64, table: &mut LiveBlockTable, costs: &mut CostRecorder) {
        if let Some(address) = marked_address.checked_sub(REPORTED_BLOCK) {
            if let Some(ReportedBlock { size, pool }) = self.reported_blocks.remove(&address) {
                self.resize(pool, size as i64, table, costs);
            }
        } else if let Some(pool) = self.malloc_blocks.remove(&marked_address).filter(|block| block.is_pool) {
            self.unused_bytes = self.unused_bytes.saturating_sub(pool.size);
        }
    }

    /// Frees the reported blocks at these marked addresses, and returns how many of them were live.
    fn free_all(&mut self, addresses: Vec<u64>, table: &mut LiveBlockTable, costs: &mut CostRecorder) -> usize {
        let mut freed = 0;
        for address in addresses {
            if let Some(block) = table.remove(address) {
                freed += 1;
                costs.record_block_end(block, EntryKind::Free);
                self.remove(address, table, costs);
            }
        }
        freed
    }

    fn resize(&mut self, pool: Option<u64>, change: i64, table: &mut LiveBlockTable, costs: &mut CostRecorder) {
        let Some((address, block)) = pool.and_then(|address| Some((address, table.remove(address)?))) else { return };
        table.insert(address, LiveBlock { size: block.size.saturating_add_signed(change), ..block });
        self.unused_bytes = self.unused_bytes.saturating_add_signed(change);
        costs.record(Entry {
            kind: EntryKind::Cut,
            site: block.site,
            amount: change,
            age: costs.tick() - block.birth_tick,
        });
    }

    /// A block as it lies in memory: a pool with its whole size, and `None` for one that was cut from a pool.
    pub fn as_in_memory(&self, marked_address: u64, block: LiveBlock) -> Option<LiveBlock> {
        match marked_address.checked_sub(REPORTED_BLOCK) {
            Some(address) => self.reported_blocks.get(&address)?.pool.is_none().then_some(block),
            None => Some(LiveBlock { size: self.malloc_blocks.get(&marked_address)?.size, ..block }),
        }
    }
}

/// The pools of each process that has reported a block. `table` is always that process's, and a method that returns a
/// number has freed that many blocks in it.
#[derive(Default)]
pub struct PoolTracker {
    by_process: FxHashMap<ProcessId, Pools>,
}

impl PoolTracker {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.by_process.is_empty()
    }

    pub fn of(&self, process: ProcessId) -> Option<&Pools> {
        self.by_process.get(&process)
    }

    /// Frees the reported blocks that a new block overwrites, and cuts it from its pool if it has one.
    #[inline(never)]
    pub fn add(
        &mut self,
        process: ProcessId,
        address: u64,
        size: u64,
        table: &mut LiveBlockTable,
        costs: &mut CostRecorder,
    ) -> usize {
        if address & REPORTED_BLOCK != 0 {
            self.by_process.entry(process).or_insert_with(|| Pools::new(table));
        }
        let Some(pools) = self.by_process.get_mut(&process) else { return 0 };
        let start = address & !REPORTED_BLOCK;
        let overwritten = [pools.reported_within(start..start + size), pools.cut_from(address)].concat();
        let freed = pools.free_all(overwritten, table, costs);
        pools.add(address, size, table, costs);
        freed
    }

    /// Frees the blocks that have been cut from the malloc block at `address`.
    #[inline(never)]
    pub fn free_cut_from(
        &mut self,
        process: ProcessId,
        address: u64,
        table: &mut LiveBlockTable,
        costs: &mut CostRecorder,
    ) -> usize {
        self.by_process.get_mut(&process).map_or(0, |pools| pools.free_all(pools.cut_from(address), table, costs))
    }

    /// Frees the reported blocks that have a part of `range`.
    pub fn free_within(
        &mut self,
        process: ProcessId,
        range: Range<u64>,
        table: &mut LiveBlockTable,
        costs: &mut CostRecorder,
    ) -> usize {
        self.by_process.get_mut(&process).map_or(0, |pools| pools.free_all(pools.reported_within(range), table, costs))
    }

    /// Forgets a block that has left `table`.
    #[inline(never)]
    pub fn remove(&mut self, process: ProcessId, address: u64, table: &mut LiveBlockTable, costs: &mut CostRecorder) {
        if let Some(pools) = self.by_process.get_mut(&process) {
            pools.remove(address, table, costs);
        }
    }

    pub fn release(&mut self, process: ProcessId) {
        self.by_process.remove(&process);
    }
}
