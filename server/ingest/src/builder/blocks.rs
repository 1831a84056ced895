//! The live blocks of one process. This table is most of the memory and the time that indexing takes.
//!
//! In one hash table by address, nearly every event would miss the cache. Programs allocate and free neighbours
//! together, so neighbours are kept together: a hash finds a kilobyte of addresses, and a bitmap the block in it.

use rustc_hash::FxHashMap;

use crate::history::LiveBlock;
use crate::ledger::{grown, prefetch};
use crate::profile::SiteId;

/// No x86-64 process can hold a larger block.
pub const LARGEST_BLOCK: u64 = (1 << 48) - 1;

const PAGE: u64 = 4096;
/// The bits of an address that tell its place in a region. Addresses that are aligned otherwise get regions of their own.
const PLACE_SHIFT: u32 = 4;
const PLACE_MASK: u64 = 63 << PLACE_SHIFT;
const FEWEST_SWEPT: usize = 1 << 16;

/// The size, and the birth tick's high 16 bits; its low 32 bits, and the site.
type Packed = [u64; 2];

#[inline(always)]
fn unpack([sized, dated]: Packed) -> LiveBlock {
    LiveBlock { site: SiteId(dated as u32), size: sized & LARGEST_BLOCK, birth: (sized >> 48) << 32 | dated >> 32 }
}

#[derive(Default)]
struct Region {
    places: u64,
    /// One for each set bit, in order.
    blocks: Vec<Packed>,
}

impl Region {
    /// The address's bit, and the index that its block has or would get.
    #[inline(always)]
    fn locate(&self, address: u64) -> (u64, usize) {
        let bit = 1 << ((address & PLACE_MASK) >> PLACE_SHIFT);
        (bit, (self.places & (bit - 1)).count_ones() as usize)
    }
}

#[derive(Default)]
pub struct Blocks {
    /// An empty one is likely to be used again, so it stays until the number of regions reaches `sweep_at`.
    regions: FxHashMap<u64, Region>,
    sweep_at: usize,
}

impl Blocks {
    /// Starts to load the address's neighbours. The result, best called a while later, gives its block's site.
    #[inline(always)]
    pub fn expect(&self, address: u64) -> Option<impl Fn() -> SiteId + Copy> {
        let region = self.regions.get(&(address & !PLACE_MASK))?;
        let index = region.locate(address).1;
        [index, region.blocks.len()].into_iter().for_each(|index| prefetch(&region.blocks, index));
        region.blocks.get(index).map(|block| || unpack(*block).site)
    }

    /// Returns the block that had the address.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: LiveBlock) -> Option<LiveBlock> {
        if self.regions.len() >= self.sweep_at {
            self.sweep();
        }
        let packed = [block.size | (block.birth >> 32) << 48, block.birth << 32 | u64::from(block.site.0)];
        let region = self.regions.entry(address & !PLACE_MASK).or_default();
        let (bit, index) = region.locate(address);
        if region.places & bit != 0 {
            return Some(unpack(std::mem::replace(&mut region.blocks[index], packed)));
        }
        region.places |= bit;
        region.blocks.insert(index, packed);
        None
    }

    #[cold]
    fn sweep(&mut self) {
        self.regions.retain(|_, region| region.places != 0);
        self.sweep_at = self.regions.len() * 2 + FEWEST_SWEPT;
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<LiveBlock> {
        let region = self.regions.get_mut(&(address & !PLACE_MASK))?;
        let (bit, index) = Some(region.locate(address)).filter(|(bit, _)| region.places & bit != 0)?;
        region.places &= !bit;
        Some(unpack(region.blocks.remove(index)))
    }

    fn with_addresses(&self) -> impl Iterator<Item = (u64, LiveBlock)> {
        self.regions.iter().flat_map(|(&base, region)| {
            let rests = std::iter::successors(Some(region.places), |rest| Some(rest & rest.wrapping_sub(1)));
            region
                .blocks
                .iter()
                .zip(rests)
                .map(move |(&block, rest)| (base | u64::from(rest.trailing_zeros()) << PLACE_SHIFT, unpack(block)))
        })
    }

    /// A page that is at most a quarter used is pinned, and its blocks share the blame for the rest.
    pub fn add_pinned(&self, by_site: &mut Vec<i64>) {
        let mut pages = FxHashMap::<u64, (u32, u32)>::default();
        let ends_of = |(address, block): (u64, LiveBlock)| {
            let (start, end) = (address, address.saturating_add(block.size.max(1)));
            let (first, last) = (start / PAGE, (end - 1) / PAGE);
            let head = (first, (end - start).min(PAGE - start % PAGE));
            std::iter::once(head).chain((last != first).then(|| (last, end - last * PAGE)))
        };
        for (page, bytes) in self.with_addresses().flat_map(ends_of) {
            let (used, blocks) = pages.entry(page).or_default();
            (*used, *blocks) = (used.saturating_add(bytes as u32), *blocks + 1);
        }
        for (address, block) in self.with_addresses().filter(|(_, block)| block.size <= PAGE / 4) {
            let sparse = ends_of((address, block))
                .map(|(page, _)| pages[&page])
                .filter(|&(used, _)| u64::from(used) <= PAGE / 4);
            *grown(by_site, block.site.0 as usize) +=
                sparse.map(|(used, blocks)| i64::from((PAGE as u32 - used) / blocks)).sum::<i64>();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = LiveBlock> {
        self.with_addresses().map(|(_, block)| block)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_is_a_map(steps in prop::collection::vec(((0..300u64).prop_map(|number| number * 8), any::<bool>(), 0..1u64 << 48), 0..2000)) {
            let (mut blocks, mut model) = (Blocks::default(), std::collections::HashMap::new());
            for (address, is_new, number) in steps {
                let block = LiveBlock { site: SiteId(1), size: LARGEST_BLOCK - number, birth: number };
                let (found, wanted) = match is_new {
                    true => (blocks.insert(address, block), model.insert(address, number)),
                    false => (blocks.remove(address), model.remove(&address)),
                };
                prop_assert_eq!(found.map(|it| (it.birth, it.size)), wanted.map(|it| (it, LARGEST_BLOCK - it)));
            }
            prop_assert_eq!(blocks.with_addresses().map(|(address, block)| (address, block.birth)).collect::<std::collections::HashMap<_, _>>(), model);
        }
    }
}
