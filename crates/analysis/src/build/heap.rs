//! Matches frees with allocations, process by process.

use std::ops::Range;

use memtrace_format::{Event, REPORTED_BLOCK};
use memtrace_model::diagnostic;
use memtrace_model::units::counted;
use rustc_hash::FxHashSet;

use super::costs::{CostRecorder, MAX_BYTES};
use super::live_blocks::LiveBlockTable;
use super::metadata::Metadata;
use super::pools::{PoolTracker, Pools};
use super::sampled_pools::SampledPoolDetector;
use super::sampling::SampleScaler;
use super::sites::SiteTable;
use crate::findings::ProcessFigures;
use crate::profile::{
    BlockChange, EntryKind, LiveBlock, ProcessId, SiteId, StackId, ThreadId, add_wrapping, get_or_grow,
};

/// What it means when a live block's address is allocated again.
#[derive(Clone, Copy, PartialEq)]
pub enum AddressReuse {
    /// The old block's free went unseen.
    FreesOldBlock,
    /// The old block counts as leaked, as it does for the tool that wrote the format.
    LeaksOldBlock,
}

/// A block that an event is about to allocate or free.
#[derive(Clone, Copy, Default)]
pub struct UpcomingBlock {
    pub address: u64,
    /// The stack of an allocation, and the empty one for a free.
    pub stack: StackId,
}

#[derive(Clone, Copy, Default)]
struct HeapThread {
    process: ProcessId,
    /// The address and site of the block from its last heap call, if that was an allocation. No block has site 0.
    last_block: (u64, SiteId),
    last_freed_address: u64,
}

impl HeapThread {
    /// Returns whether the block is a temporary one.
    #[inline(always)]
    fn note_free(&mut self, address: u64, site: SiteId) -> bool {
        self.last_freed_address = address;
        // The address may since have gone to another thread's block, which has another site.
        std::mem::take(&mut self.last_block) == (address, site)
    }
}

/// How many heap calls of each kind one process has made.
#[derive(Clone, Copy, Default)]
struct CallCounts {
    allocations: i64,
    frees: i64,
    older_frees: i64,
    /// A free of an unknown block shows that an allocation is missing.
    expects_all_allocations: bool,
}

#[derive(Default)]
pub struct HeapTracker {
    /// By process.
    tables: Vec<LiveBlockTable>,
    /// By process.
    counts: Vec<CallCounts>,
    /// It stays empty unless all blocks are recorded.
    pools: PoolTracker,
    sampled_pools: SampledPoolDetector,
    /// The processes whose blocks a later segment brings again.
    interrupted: FxHashSet<ProcessId>,
    threads: Vec<HeapThread>,
    block_count: usize,
    missed_frees: u64,
    missed_allocations: u64,
    scaler: SampleScaler,
    /// A buffer that [`Self::take_plain_events`] reuses.
    changes: Vec<BlockChange>,
    /// By site: the bytes that were live before the trace began.
    pub at_opening: Vec<i64>,
}

impl HeapTracker {
    pub fn add_process(&mut self, process: ProcessId) {
        get_or_grow(&mut self.tables, process.0 as usize);
        get_or_grow(&mut self.counts, process.0 as usize);
    }

    pub fn add_thread(&mut self, process: ProcessId, thread: ThreadId) {
        get_or_grow(&mut self.threads, thread.0 as usize).process = process;
    }

    pub fn set_sample_bytes(&mut self, sample_bytes: u64) {
        self.scaler.sample_bytes = sample_bytes;
    }

    pub fn expect_all_allocations(&mut self, process: ProcessId) {
        self.counts[process.0 as usize].expects_all_allocations = true;
    }

    pub fn mark_interrupted(&mut self, process: ProcessId) {
        self.interrupted.insert(process);
    }

    pub fn unused_pool_bytes(&self, process: ProcessId) -> u64 {
        self.pools.of(process).map_or(0, Pools::unused_bytes)
    }

    /// Visits a process's blocks as they lie in memory: each pool whole, without the blocks that are cut from it.
    #[inline(always)]
    pub fn for_each_in_memory(&self, process: ProcessId, mut visit: impl FnMut(u64, LiveBlock)) {
        let pools = self.pools.of(process);
        self.tables[process.0 as usize].for_each(|address, block| {
            if let Some(block) = pools.map_or(Some(block), |pools| pools.as_in_memory(address, block)) {
                visit(address, block);
            }
        });
    }

    #[inline(always)]
    pub fn sample_bytes(&self) -> u64 {
        self.scaler.sample_bytes
    }

    /// The number of live blocks in all processes.
    pub fn block_count(&self) -> usize {
        self.block_count
    }

    /// Each process's live blocks.
    pub fn tables(&self) -> &[LiveBlockTable] {
        &self.tables
    }

    /// Its figures other than RSS.
    pub fn figures_of(&self, process: ProcessId) -> ProcessFigures {
        let CallCounts { allocations, frees, older_frees, .. } = self.counts[process.0 as usize];
        ProcessFigures { allocations, live_blocks: allocations - frees, older_frees, ..ProcessFigures::default() }
    }

    pub fn for_each_block(&self, visit: &mut dyn FnMut(LiveBlock)) {
        for table in &self.tables {
            table.for_each(|_, block| visit(block));
        }
    }

    /// Warms the cache for a run of events. One by one, each event of a program that frees at random would wait for its own
    /// misses.
    #[inline(never)]
    pub fn prefetch(&self, thread: ThreadId, upcoming: &[UpcomingBlock], sites: &SiteTable) {
        let Some(state) = self.threads.get(thread.0 as usize).filter(|_| thread.0 != 0) else { return };
        let table = &self.tables[state.process.0 as usize];
        for block in upcoming {
            table.prefetch(block.address);
            sites.prefetch(block.stack);
        }
    }

    /// Takes events from the start for as long as they are plain, and returns their number. Those are allocations and frees
    /// that need nothing but the table, and changes to another thread of the same process.
    #[inline(never)]
    pub fn take_plain_events(
        &mut self,
        thread: &mut ThreadId,
        events: &[Event],
        stack_count: usize,
        sites: &mut SiteTable,
        costs: &mut CostRecorder,
    ) -> usize {
        if thread.0 == 0 || self.sample_bytes() != 0 || !self.pools.is_empty() {
            return 0;
        }
        let (tick, process) = (costs.tick(), self.threads[thread.0 as usize].process);
        let table = &mut self.tables[process.0 as usize];
        let mut state = &mut self.threads[thread.0 as usize];
        let changes = &mut self.changes;
        let (mut taken, mut allocations) = (0, 0);
        changes.clear();
        for event in events {
            match *event {
                Event::Alloc { address, size, stack }
                    if address < REPORTED_BLOCK && (stack.0 as usize) < stack_count =>
                {
                    let block =
                        LiveBlock { site: sites.intern(*thread, stack), size: size.min(MAX_BYTES), birth_tick: tick };
                    if !table.insert_if_vacant(address, block) {
                        break;
                    }
                    state.last_block = (address, block.site);
                    allocations += 1;
                    changes.push(BlockChange {
                        site: block.site,
                        is_alloc: true,
                        live_change: block.size as i64,
                        ..BlockChange::default()
                    });
                }
                Event::Free { address } => {
                    let Some(LiveBlock { site, size, birth_tick }) = table.remove(address) else { break };
                    let is_temporary = state.note_free(address, site);
                    changes.push(BlockChange {
                        site,
                        is_alloc: false,
                        is_temporary,
                        live_change: -(size as i64),
                        age: tick - birth_tick,
                    });
                }
                Event::Thread(next) => match self.threads.get_mut(next.0 as usize) {
                    Some(other) if other.process == process && next.0 != 0 => (*thread, state) = (next, other),
                    _ => break,
                },
                _ => break,
            }
            taken += 1;
        }
        let (counts, frees) = (&mut self.counts[process.0 as usize], changes.len() - allocations);
        counts.allocations += allocations as i64;
        counts.frees += frees as i64;
        self.block_count = self.block_count + allocations - frees;
        costs.record_changes(changes);
        taken
    }

    #[inline(always)]
    pub fn alloc(
        &mut self,
        thread: ThreadId,
        site: SiteId,
        address: u64,
        size: u64,
        reuse: AddressReuse,
        costs: &mut CostRecorder,
    ) {
        let size = if self.sample_bytes() == 0 { size } else { self.scaler.scale_allocation(site, size, costs) };
        let block = LiveBlock { site, size: size.min(MAX_BYTES), birth_tick: costs.tick() };
        if (address & REPORTED_BLOCK != 0 && self.sample_bytes() == 0) || !self.pools.is_empty() {
            let process = self.threads[thread.0 as usize].process;
            let freed = self.pools.add(process, address, block.size, &mut self.tables[process.0 as usize], costs);
            self.count_frees(process, freed);
        }
        let state = &mut self.threads[thread.0 as usize];
        state.last_block = (address, site);
        self.block_count += 1;
        self.counts[state.process.0 as usize].allocations += 1;
        let process = state.process;
        if let Some(old) = self.tables[process.0 as usize].insert(address, block) {
            self.end_overwritten_block(process, old, reuse, costs);
        }
        costs.record_alloc(site, block.size);
        self.watch_for_sampled_pools(process, address);
    }

    #[inline(always)]
    fn watch_for_sampled_pools(&mut self, process: ProcessId, new_address: u64) {
        if new_address & REPORTED_BLOCK != 0 && self.sample_bytes() != 0 {
            self.sampled_pools.note_reported_block(&self.tables[process.0 as usize], self.scaler.sample_bytes);
        }
    }

    /// Enters a block that was allocated before the trace or its segment began.
    pub fn carry(&mut self, thread: ThreadId, site: SiteId, address: u64, size: u64, costs: &mut CostRecorder) {
        let size = self.scaler.scale_size(size);
        let block = LiveBlock { site, size: size.min(MAX_BYTES), birth_tick: costs.tick() };
        let process = self.threads[thread.0 as usize].process;
        self.block_count += 1;
        self.counts[process.0 as usize].allocations += 1;
        if let Some(old) = self.tables[process.0 as usize].insert(address, block) {
            self.end_overwritten_block(process, old, AddressReuse::FreesOldBlock, costs);
        }
        costs.record_live_change(site, block.size as i64);
        self.watch_for_sampled_pools(process, address);
        if costs.time_ns() == 0 {
            add_wrapping(get_or_grow(&mut self.at_opening, site.0 as usize), block.size as i64);
        }
    }

    /// Ends the reported blocks in pages that are gone.
    pub fn unmap(&mut self, thread: ThreadId, pages: Range<u64>, costs: &mut CostRecorder) {
        let process = self.threads[thread.0 as usize].process;
        let freed = self.pools.free_within(process, pages, &mut self.tables[process.0 as usize], costs);
        self.count_frees(process, freed);
    }

    #[inline(always)]
    fn count_frees(&mut self, process: ProcessId, count: usize) {
        self.counts[process.0 as usize].frees += count as i64;
        self.block_count -= count;
    }

    #[cold]
    fn end_overwritten_block(
        &mut self,
        process: ProcessId,
        old: LiveBlock,
        reuse: AddressReuse,
        costs: &mut CostRecorder,
    ) {
        self.missed_frees += 1;
        self.counts[process.0 as usize].frees += i64::from(reuse == AddressReuse::FreesOldBlock);
        let kind = match reuse {
            AddressReuse::FreesOldBlock => EntryKind::Free,
            AddressReuse::LeaksOldBlock => EntryKind::Abandon,
        };
        self.end_block(old, kind, costs);
    }

    /// The free of a block that the process did not allocate, such as one inherited through fork, is nobody's cost.
    #[inline(always)]
    pub fn free(&mut self, thread: ThreadId, address: u64, costs: &mut CostRecorder) {
        let (process, has_pools) = (self.threads[thread.0 as usize].process, !self.pools.is_empty());
        if has_pools {
            let freed = self.pools.free_cut_from(process, address, &mut self.tables[process.0 as usize], costs);
            self.count_frees(process, freed);
        }
        let Some(block) = self.tables[process.0 as usize].remove(address) else {
            return self.free_unknown(thread, address);
        };
        let is_temporary = self.threads[thread.0 as usize].note_free(address, block.site) && self.sample_bytes() == 0;
        self.counts[process.0 as usize].frees += 1;
        self.end_block(block, if is_temporary { EntryKind::FreeTemporary } else { EntryKind::Free }, costs);
        if has_pools {
            self.pools.remove(process, address, &mut self.tables[process.0 as usize], costs);
        }
    }

    #[inline(never)]
    fn free_unknown(&mut self, thread: ThreadId, address: u64) {
        let state = &mut self.threads[thread.0 as usize];
        let counts = &mut self.counts[state.process.0 as usize];
        let mut is_unseen = true;
        if let Some(plain) = address.checked_sub(REPORTED_BLOCK) {
            // The program's allocator may pass a free on to `free`, or to another function of its own.
            let is_malloc_block = self.tables[state.process.0 as usize].contains(plain);
            is_unseen = !is_malloc_block && state.last_freed_address & !REPORTED_BLOCK != plain;
        } else {
            state.last_block = Default::default();
            counts.older_frees += 1;
        }
        self.missed_allocations += u64::from(is_unseen && counts.expects_all_allocations && self.sample_bytes() == 0);
    }

    pub fn forget_last_block(&mut self, thread: ThreadId) {
        self.threads[thread.0 as usize].last_block = Default::default();
    }

    /// Ends all blocks of a process that has ended.
    pub fn release(&mut self, process: ProcessId, costs: &mut CostRecorder) {
        self.pools.release(process);
        let table = std::mem::take(&mut self.tables[process.0 as usize]);
        self.sampled_pools.search(&table, self.scaler.sample_bytes);
        let kind = if self.interrupted.remove(&process) { EntryKind::Free } else { EntryKind::Release };
        table.for_each(|_, block| self.end_block(block, kind, costs));
    }

    #[inline(always)]
    fn end_block(&mut self, block: LiveBlock, kind: EntryKind, costs: &mut CostRecorder) {
        self.block_count -= 1;
        costs.record_block_end(block, kind);
    }

    pub fn diagnose_missed_events(&mut self, metadata: &mut Metadata) {
        for table in &self.tables {
            self.sampled_pools.search(table, self.scaler.sample_bytes);
        }
        self.sampled_pools.diagnose(metadata);
        if self.missed_allocations > 0 {
            let message = format!(
                "{} freed without a recorded allocation, so an allocator has a way in that is not patched: an inlined \
                 one, or a function that is still to be named with --alloc-function",
                counted(self.missed_allocations, "block") + if self.missed_allocations == 1 { " was" } else { " were" },
            );
            metadata.diagnose(diagnostic::UNSEEN_ALLOCATOR, message);
        }
        if self.missed_frees > 0 {
            let blocks = counted(self.missed_frees, "block");
            let message = format!("the address of {blocks} was allocated again without a recorded free");
            metadata.diagnose(diagnostic::MISSED_FREES, message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_whose_free_was_missed_is_not_counted_as_live() {
        let (mut heap, mut costs) = (HeapTracker::default(), CostRecorder::default());
        heap.add_process(ProcessId(1));
        heap.add_thread(ProcessId(1), ThreadId(1));
        for _ in 0..3 {
            heap.alloc(ThreadId(1), SiteId(1), 0x1000, 16, AddressReuse::FreesOldBlock, &mut costs);
        }
        assert_eq!(heap.figures_of(ProcessId(1)).live_blocks, 1);
    }
}
