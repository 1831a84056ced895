//! The live blocks of one process. This table is most of the memory that indexing takes.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxHashMap;

use crate::history::LiveBlock;
use crate::ledger::grown;
use crate::profile::SiteId;

/// No x86-64 process can hold a larger block.
pub const LARGEST_BLOCK: u64 = (1 << 48) - 1;

const PAGE: u64 = 4096;

/// In 24 bytes: size and birth tick have 48 bits each.
#[derive(Clone, Copy)]
struct Packed {
    address: u64,
    size_and_high_birth: u64,
    low_birth: u32,
    site: SiteId,
}

impl Packed {
    #[inline(always)]
    fn unpack(self) -> LiveBlock {
        let birth = (self.size_and_high_birth >> 48) << 32 | u64::from(self.low_birth);
        LiveBlock { site: self.site, size: self.size_and_high_birth & LARGEST_BLOCK, birth }
    }
}

#[derive(Default)]
pub struct Blocks(HashTable<Packed>);

#[inline(always)]
fn hash(address: u64) -> u64 {
    let product = u128::from(address) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

impl Blocks {
    /// Returns the block that had the address.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: LiveBlock) -> Option<LiveBlock> {
        let size_and_high_birth = block.size | (block.birth >> 32) << 48;
        let packed = Packed { address, size_and_high_birth, low_birth: block.birth as u32, site: block.site };
        match self.0.entry(hash(address), |it| it.address == address, |it| hash(it.address)) {
            Entry::Occupied(mut old) => Some(std::mem::replace(old.get_mut(), packed).unpack()),
            Entry::Vacant(place) => {
                place.insert(packed);
                None
            }
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<LiveBlock> {
        Some(self.0.find_entry(hash(address), |it| it.address == address).ok()?.remove().0.unpack())
    }

    /// A page that is at most a quarter used is pinned, and its blocks share the blame for the rest.
    pub fn add_pinned(&self, by_site: &mut Vec<i64>) {
        let mut pages = FxHashMap::<u64, (u32, u32)>::default();
        let ends_of = |packed: &Packed| {
            let (start, end) = (packed.address, packed.address.saturating_add(packed.unpack().size.max(1)));
            let (first, last) = (start / PAGE, (end - 1) / PAGE);
            let head = (first, (end - start).min(PAGE - start % PAGE));
            std::iter::once(head).chain((last != first).then(|| (last, end - last * PAGE)))
        };
        for (page, bytes) in self.0.iter().flat_map(ends_of) {
            let (used, blocks) = pages.entry(page).or_default();
            (*used, *blocks) = (used.saturating_add(bytes as u32), *blocks + 1);
        }
        for packed in self.0.iter().filter(|packed| packed.unpack().size <= PAGE / 4) {
            let sparse = ends_of(packed).map(|(page, _)| pages[&page]).filter(|&(used, _)| u64::from(used) <= PAGE / 4);
            *grown(by_site, packed.site.0 as usize) +=
                sparse.map(|(used, blocks)| i64::from((PAGE as u32 - used) / blocks)).sum::<i64>();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = LiveBlock> {
        self.0.iter().map(|packed| packed.unpack())
    }
}
