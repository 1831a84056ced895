//! The live blocks of one process. This table is most of the memory that indexing takes.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::history::LiveBlock;
use crate::profile::SiteId;

/// No x86-64 process can hold a larger block.
pub const LARGEST_BLOCK: u64 = (1 << 48) - 1;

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

    pub fn iter(&self) -> impl Iterator<Item = LiveBlock> {
        self.0.iter().map(|packed| packed.unpack())
    }
}
