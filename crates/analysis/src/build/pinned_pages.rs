//! Finds the small blocks that keep an allocator from giving pages back.

use memtrace_model::metric::Metric;
use rustc_hash::FxHashMap;

use super::costs::CostRecorder;
use super::heap::HeapTracker;
use crate::profile::{LiveBlock, ProcessId, Series, SiteId, get_or_grow};

/// The allocator must hold this much beyond the live heap for a scan to be made.
const MIN_HELD_BYTES: u64 = 4_000_000;
/// It must have held that for this many steps, or the frees at the program's end would always make the largest gap.
const MIN_HELD_STEPS: usize = 5;
/// All scans together may visit this many blocks, and one more for every [`ALLOCATIONS_PER_VISIT`] in the trace.
const INITIAL_VISIT_BUDGET: usize = 1_000_000;
const ALLOCATIONS_PER_VISIT: usize = 8;

/// Decides when to scan the live blocks. Only the result of the last scan is kept.
pub struct PinnedPageScanner {
    /// The size of the recorded machine's pages, which is a power of two.
    pub page_bytes: u64,
    scanned_at_ns: Option<u64>,
    /// What the allocator held beyond the live heap at the last scan.
    held_bytes: u64,
    visited_blocks: usize,
}

impl Default for PinnedPageScanner {
    fn default() -> Self {
        Self { page_bytes: 4096, scanned_at_ns: None, held_bytes: 0, visited_blocks: 0 }
    }
}

impl PinnedPageScanner {
    pub fn scanned_at_ns(&self) -> Option<u64> {
        self.scanned_at_ns
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    /// A scan visits every block. So it is repeated only for a quarter more held memory or after twice the time, and
    /// only within a share of the work so far. Sampled blocks do not tell how full a page is.
    pub fn scan_if_due(&mut self, time_ns: u64, heap: &HeapTracker, costs: &mut CostRecorder) {
        let recent_steps = costs.levels().gauges.iter().rev().take(MIN_HELD_STEPS);
        let held_bytes = recent_steps.map(|gauges| gauges.rss_parts().allocator).min().unwrap_or(0);
        let is_due = held_bytes > self.held_bytes / 4 * 5 || self.scanned_at_ns.is_some_and(|last| time_ns / 2 > last);
        if !is_due || held_bytes < MIN_HELD_BYTES.max(costs.live_bytes() as u64 / 4) || heap.sample_bytes() > 0 {
            return;
        }
        let allocations: usize = costs.totals().heap.iter().map(|counts| counts.allocations as usize).sum();
        let visited_blocks = self.visited_blocks + heap.block_count();
        if visited_blocks > INITIAL_VISIT_BUDGET + allocations / ALLOCATIONS_PER_VISIT {
            return;
        }
        let mut by_site = Vec::new();
        for process in (0..heap.tables().len() as u32).map(ProcessId) {
            add_pinned_bytes(heap, process, self.page_bytes, &mut by_site);
        }
        costs.replace_series(Series::of_metric(Metric::PinnedBytes), by_site);
        *self = Self { scanned_at_ns: Some(time_ns), held_bytes, visited_blocks, ..*self };
    }
}

/// A page with no more live bytes than this is pinned.
fn max_pinning_bytes(page_bytes: u64) -> u64 {
    page_bytes / 4
}

#[derive(Clone, Copy, Default)]
struct PageUse {
    bytes: u64,
    blocks: u64,
}

impl PageUse {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
    }

    /// The blocks of a pinned page share its unused bytes equally.
    fn pinned_bytes_per_block(self, page_bytes: u64) -> u64 {
        if self.bytes <= max_pinning_bytes(page_bytes) { (page_bytes - self.bytes) / self.blocks } else { 0 }
    }
}

/// Visits the first and the last page of a block, each with the block's bytes there. Those in between are full.
#[inline(always)]
fn for_each_end_page(address: u64, block: LiveBlock, page_bytes: u64, mut visit: impl FnMut(u64, u64)) {
    let end = address.saturating_add(block.size.max(1));
    let first = address >> page_bytes.trailing_zeros();
    let last = (end - 1) >> page_bytes.trailing_zeros();
    visit(first, (end - address).min(page_bytes - (address & (page_bytes - 1))));
    if last != first {
        visit(last, end - last * page_bytes);
    }
}

/// Adds to each site the unused bytes of the pages that its small blocks pin.
fn add_pinned_bytes(heap: &HeapTracker, process: ProcessId, page_bytes: u64, by_site: &mut Vec<i64>) {
    let mut pages = FxHashMap::<u64, PageUse>::default();
    // The pages and sites of the blocks that may pin their page. Those from `settled` on are on the current one.
    let mut suspects: Vec<(u64, SiteId)> = Vec::new();
    let (mut current_page, mut current_use, mut settled) = (0, PageUse::default(), 0);
    heap.for_each_in_memory(process, |address, block| {
        for_each_end_page(address, block, page_bytes, |page, bytes| {
            // Neighbours are visited together, so a page needs a look-up only when the next one begins.
            if page != current_page {
                if current_use.bytes > max_pinning_bytes(page_bytes) {
                    suspects.truncate(settled);
                }
                pages.entry(current_page).or_default().add(std::mem::take(&mut current_use));
                (current_page, settled) = (page, suspects.len());
            }
            current_use.add(PageUse { bytes, blocks: 1 });
            if block.size.max(current_use.bytes) <= max_pinning_bytes(page_bytes) {
                suspects.push((page, block.site));
            }
        });
    });
    pages.entry(current_page).or_default().add(current_use);
    for (page, site) in suspects {
        if let share @ 1.. = pages[&page].pinned_bytes_per_block(page_bytes) {
            *get_or_grow(by_site, site.0 as usize) += share as i64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::AddressReuse;
    use crate::profile::ThreadId;

    #[test]
    fn small_blocks_share_the_rest_of_a_nearly_empty_page() {
        let (mut heap, mut costs) = (HeapTracker::default(), CostRecorder::default());
        heap.add_process(ProcessId(1));
        heap.add_thread(ProcessId(1), ThreadId(1));
        let blocks = [
            // Alone on its page.
            (1, 0x1000, 96),
            // Two on one page.
            (2, 0x2000, 64),
            (3, 0x2800, 32),
            // Beside a block that fills half of the page.
            (4, 0x3000, 16),
            (5, 0x3400, 2048),
        ];
        for (site, address, size) in blocks {
            heap.alloc(ThreadId(1), SiteId(site), address, size, AddressReuse::FreesOldBlock, &mut costs);
        }
        let mut by_site = Vec::new();
        add_pinned_bytes(&heap, ProcessId(1), 4096, &mut by_site);
        assert_eq!(by_site, [0, 4000, 2000, 2000]);

        // With larger pages, they are all on one.
        let mut by_site = Vec::new();
        add_pinned_bytes(&heap, ProcessId(1), 16384, &mut by_site);
        assert_eq!(by_site[1..], [(16384 - 2256) / 5; 5]);
    }
}
