//! The small blocks that keep an allocator from giving pages back.

use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use crate::history::LiveBlock;
use crate::ledger::grown;

const PAGE: u64 = 4096;

/// The first and last page of a block, each with its bytes there. Those in between are full.
#[inline(always)]
fn ends_of(address: u64, block: LiveBlock, mut visit: impl FnMut(u64, u64)) {
    let end = address.saturating_add(block.size.max(1));
    let (first, last) = (address / PAGE, (end - 1) / PAGE);
    visit(first, (end - address).min(PAGE - address % PAGE));
    if last != first {
        visit(last, end - last * PAGE);
    }
}

/// A page that is at most a quarter used is pinned, and its blocks share the blame for the rest.
pub fn add_pinned(blocks: &Blocks, by_site: &mut Vec<i64>) {
    // Bytes and blocks. Neighbours come together, so most need no look-up.
    let (mut pages, mut run) = (FxHashMap::<u64, (u64, u64)>::default(), (0, (0, 0)));
    let mut end_run = |(page, (bytes, count))| {
        let sums = pages.entry(page).or_default();
        *sums = (sums.0 + bytes, sums.1 + count);
    };
    blocks.for_each(|address, block| {
        ends_of(address, block, |page, bytes| {
            if page != run.0 {
                end_run(std::mem::replace(&mut run, (page, (0, 0))));
            }
            run.1 = (run.1.0 + bytes, run.1.1 + 1);
        });
    });
    end_run(run);
    let mut last = (u64::MAX, 0);
    blocks.for_each(|address, block| {
        ends_of(address, block, |page, _| {
            if page != last.0 {
                let (used, count) = pages[&page];
                last = (page, if used <= PAGE / 4 { (PAGE - used) / count } else { 0 });
            }
            if last.1 > 0 && block.size <= PAGE / 4 {
                *grown(by_site, block.site.0 as usize) += last.1 as i64;
            }
        });
    });
}
