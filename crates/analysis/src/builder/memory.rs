//! Blocks, mappings and RSS, process by process.

use std::ops::Range;

use memtrace_format::{REPORTED_BLOCK, sample_weight};
use memtrace_model::diagnostic;
use memtrace_model::timeline::Rss;
use memtrace_model::units::{bytes, counted};
use rangemap::RangeMap;
use rustc_hash::FxHashSet;

use super::Builder;
use super::blocks::{Blocks, MAX_BLOCK};
use super::pins::add_pinned;
use crate::history::{Gauges, LiveBlock};
use crate::ledger::{Change, Entry, Series, add, grown, prefetch};
use crate::profile::{ProcessId, SiteId, StackId, ThreadId};

/// What it means when a live block's address is allocated again.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    /// Its free went unseen.
    Frees,
    /// The old block counts as leaked, as the tool that wrote the format has it.
    Leaks,
}

#[derive(Default)]
struct Space {
    blocks: Blocks,
    mappings: RangeMap<u64, SiteId>,
    rss: [i64; 7],
    /// RSS is booked on it.
    first_thread: Option<ThreadId>,
}

#[derive(Clone, Copy, Default)]
struct ThreadState {
    process: ProcessId,
    /// The block from its last heap call, if that was an allocation.
    last_block: Option<(u64, SiteId)>,
}

#[derive(Default)]
pub struct Memory {
    /// By process.
    spaces: Vec<Space>,
    threads: Vec<ThreadState>,
    running: FxHashSet<ProcessId>,
    /// The default range ends just before the last process is released, so that release waits for a successor.
    last_to_end: Option<ProcessId>,
    block_count: usize,
    missed_frees: u64,
    /// Summed over processes.
    pub rss: [i64; 7],
    peak_rss: Option<u64>,
    /// 0 if every block is recorded.
    pub sample_bytes: u64,
    /// By site: what rounding has left over of its estimated count.
    count_remainders: Vec<f64>,
}

impl Memory {
    pub fn add_process(&mut self) {
        let process = ProcessId(self.spaces.len().max(1) as u32);
        grown(&mut self.spaces, process.0 as usize);
        self.running.insert(process);
    }

    pub fn add_thread(&mut self, process: ProcessId, thread: ThreadId) {
        grown(&mut self.threads, thread.0 as usize).process = process;
        self.spaces[process.0 as usize].first_thread.get_or_insert(thread);
    }

    pub fn block_count(&self) -> usize {
        self.block_count
    }

    pub fn for_each_block(&self, visit: &mut dyn FnMut(LiveBlock)) {
        self.spaces.iter().for_each(|space| space.blocks.for_each(|_, block| visit(block)));
    }

    /// By site: the unused bytes of the pages that its blocks keep from being given back.
    pub fn pinned(&self) -> Vec<i64> {
        let mut pinned = Vec::new();
        self.spaces.iter().for_each(|space| add_pinned(&space.blocks, &mut pinned));
        pinned
    }

    pub fn peak_rss(&self) -> Option<u64> {
        self.peak_rss
    }

    fn space_of(&mut self, thread: ThreadId) -> &mut Space {
        &mut self.spaces[self.threads[thread.0 as usize].process.0 as usize]
    }
}

impl Builder {
    /// Says that the blocks to come are samples, this many bytes apart on average.
    pub fn expect_heap_samples(&mut self, sample_bytes: u64) {
        (self.memory.sample_bytes, self.profile.summary.estimated) = (sample_bytes, true);
        let message = format!("heap figures are estimates, from one sample per {} allocated", bytes(sample_bytes));
        self.diagnose(diagnostic::ESTIMATED, message);
    }

    /// Books the other blocks that a sampled one stands for, and returns the bytes of them all.
    #[inline(never)]
    fn scale_up(&mut self, site: SiteId, size: u64) -> u64 {
        let weight = sample_weight(size, self.memory.sample_bytes);
        let remainder = grown(&mut self.memory.count_remainders, site.0 as usize);
        let others = (weight - 1.0 + *remainder).round();
        *remainder += weight - 1.0 - others;
        if others > 0.0 {
            self.book(Entry { change: Change::Count, site, amount: others as i64, age: 0 });
        }
        (size as f64 * weight).round() as u64
    }

    /// Warms the cache for events to come: each an address, and for an allocation its stack. One by one, each event
    /// of a program that frees at random would wait for three misses in a row.
    #[inline(always)]
    pub fn expect_blocks(&self, thread: ThreadId, events: &[(u64, Option<StackId>)]) {
        let Some(state) = self.memory.threads.get(thread.0 as usize).filter(|_| thread.0 != 0) else { return };
        let (blocks, mut ended) =
            (&self.memory.spaces[state.process.0 as usize].blocks, Vec::with_capacity(events.len()));
        for &(address, stack) in events {
            let site = blocks.expect(address);
            match stack {
                Some(stack) => prefetch(&self.recent_sites, stack.0 as usize),
                None => ended.extend(site),
            }
        }
        let made = events.iter().filter_map(|(_, stack)| Some(self.recent_sites.get((*stack)?.0 as usize)?.1));
        for site in made.chain(ended.iter().map(|site| site())).map(|site| site.0 as usize) {
            prefetch(&self.profile.totals.heap, site);
            self.peak.expect(site);
            self.clues.heap.expect(site);
        }
    }

    #[inline(always)]
    pub fn alloc(&mut self, thread: ThreadId, stack: StackId, address: u64, size: u64, reuse: Reuse) {
        let site = self.site(thread, stack);
        let size = if self.memory.sample_bytes == 0 { size } else { self.scale_up(site, size) };
        let block = LiveBlock { site, size: size.min(MAX_BLOCK), birth: self.tick };
        self.memory.threads[thread.0 as usize].last_block = Some((address, site));
        self.memory.block_count += 1;
        if let Some(old) = self.memory.space_of(thread).blocks.insert(address, block) {
            self.replace_block(old, reuse);
        }
        self.alloc_unnamed(block.site, block.size);
    }

    #[cold]
    fn replace_block(&mut self, old: LiveBlock, reuse: Reuse) {
        self.memory.missed_frees += 1;
        self.end_block(old, if reuse == Reuse::Frees { Change::Free } else { Change::Abandon });
    }

    /// A block that the process did not allocate, such as one inherited through fork, is nobody's cost.
    #[inline(always)]
    pub fn free(&mut self, thread: ThreadId, address: u64) {
        let block = self.memory.space_of(thread).blocks.remove(address);
        // A program's report of a block that malloc had already shown us is no call of its own.
        if block.is_none() && address & REPORTED_BLOCK != 0 {
            return;
        }
        let last_block = self.memory.threads[thread.0 as usize].last_block.take();
        if let Some(block) = block {
            // The address may since have gone to another thread's block, which has another site.
            let is_temporary = last_block == Some((address, block.site)) && self.memory.sample_bytes == 0;
            self.end_block(block, if is_temporary { Change::FreeTemporary } else { Change::Free });
        }
    }

    /// A heap call that neither made nor ended a block.
    pub fn other_heap_call(&mut self, thread: ThreadId) {
        self.memory.threads[thread.0 as usize].last_block = None;
    }

    #[inline(always)]
    fn end_block(&mut self, block: LiveBlock, change: Change) {
        self.memory.block_count -= 1;
        self.book(Entry { change, site: block.site, amount: block.size as i64, age: self.tick - block.birth });
    }

    /// For formats without addresses.
    #[inline(always)]
    pub fn alloc_unnamed(&mut self, site: SiteId, size: u64) {
        self.book(Entry { change: Change::Alloc, site, amount: size.min(MAX_BLOCK) as i64, age: 0 });
    }

    #[inline(always)]
    pub fn free_unnamed(&mut self, site: SiteId, size: u64, is_temporary: bool) {
        let change = if is_temporary { Change::FreeTemporary } else { Change::Free };
        self.book(Entry { change, site, amount: size.min(MAX_BLOCK) as i64, age: 0 });
    }

    /// For snapshots. Decreases must come first, or a peak that never was is seen in between.
    pub fn adjust(&mut self, site: SiteId, amount: i64) {
        self.book(Entry { change: Change::Adjust, site, amount, age: 0 });
    }

    pub fn map(&mut self, thread: ThreadId, stack: StackId, pages: Range<u64>) {
        if !pages.is_empty() {
            self.unmap(thread, pages.clone());
            let site = self.site(thread, stack);
            self.add_to(Series::MAPPED, site, (pages.end - pages.start) as i64);
            self.memory.space_of(thread).mappings.insert(pages, site);
        }
    }

    pub fn unmap(&mut self, thread: ThreadId, pages: Range<u64>) {
        if pages.is_empty() {
            return;
        }
        let mappings = &mut self.memory.space_of(thread).mappings;
        let overlap =
            |(range, site): (&Range<u64>, &SiteId)| (*site, range.end.min(pages.end) - range.start.max(pages.start));
        let removed: Vec<_> = mappings.overlapping(&pages).map(overlap).collect();
        mappings.remove(pages);
        removed.into_iter().for_each(|(site, bytes)| self.add_to(Series::MAPPED, site, (bytes as i64).wrapping_neg()));
    }

    fn add_to(&mut self, series: Series, site: SiteId, amount: i64) {
        self.book(Entry { change: Change::Add(series), site, amount, age: 0 });
    }

    /// `process` exists.
    pub fn set_rss(&mut self, process: ProcessId, rss: Rss) {
        self.set_rss_series(process, 0, [rss.anonymous, rss.file, rss.recorder, rss.unsplit]);
        let total = Gauges { rss: self.memory.rss, ..Gauges::default() }.program_rss();
        self.memory.peak_rss = self.memory.peak_rss.max((total > 0).then_some(total as u64));
    }

    /// `process` exists. Its anonymous bytes are the allocator's, in direct mappings, and other.
    pub fn set_census(&mut self, process: ProcessId, parts: [u64; 3]) {
        self.set_rss_series(process, 4, parts);
    }

    fn set_rss_series<const N: usize>(&mut self, process: ProcessId, first: usize, values: [u64; N]) {
        let space = &mut self.memory.spaces[process.0 as usize];
        let Some(thread) = space.first_thread else { return };
        let mut changes: [_; N] = std::array::from_fn(|index| {
            let (part, value) = (first + index, values[index].min(MAX_BLOCK) as i64);
            (value - std::mem::replace(&mut space.rss[part], value), part)
        });
        // Decreases first, so that no sum in between exceeds both samples.
        changes.sort_unstable();
        let site = self.site(thread, StackId(0));
        for (amount, part) in changes.into_iter().filter(|(amount, _)| *amount != 0) {
            add(&mut self.memory.rss[part], amount);
            self.add_to(Series::RSS[part], site, amount);
        }
    }

    /// `process` exists. It exited or called exec.
    pub fn end_process(&mut self, process: ProcessId) {
        if !self.memory.running.remove(&process) {
            return;
        }
        self.profile.processes[process.0 as usize].end_ns = Some(self.time_ns);
        if self.memory.running.is_empty() { self.memory.last_to_end = Some(process) } else { self.release(process) }
    }

    /// Another process begins, so the one that ended before was not the last.
    pub(super) fn resume(&mut self) {
        if let Some(process) = self.memory.last_to_end.take() {
            self.release(process);
        }
    }

    fn release(&mut self, process: ProcessId) {
        self.set_rss_series(process, 0, [0; 7]);
        let space = &mut self.memory.spaces[process.0 as usize];
        let (blocks, mappings) = (std::mem::take(&mut space.blocks), std::mem::take(&mut space.mappings));
        blocks.for_each(|_, block| self.end_block(block, Change::Release));
        for (pages, site) in mappings {
            self.add_to(Series::MAPPED, site, (pages.start.wrapping_sub(pages.end)) as i64);
        }
    }

    pub(super) fn note_missed_frees(&mut self) {
        if self.memory.missed_frees > 0 {
            let blocks = counted(self.memory.missed_frees, "block");
            self.diagnose(
                diagnostic::MISSED_FREES,
                format!("the address of {blocks} was allocated again without a recorded free"),
            );
        }
    }
}
