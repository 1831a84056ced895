//! The live blocks of one process. This table is most of the memory and the time that indexing takes.
//!
//! In one hash table by address, nearly every event would miss the cache. Programs allocate and free neighbours
//! together, so neighbours are kept together: a small hash table finds a zone of 64 KiB, and arrays lead from there
//! to a region of 2 KiB and to the block.

use rustc_hash::FxHashMap;

use crate::history::LiveBlock;
use crate::ledger::prefetch;
use crate::profile::SiteId;

/// No x86-64 process can hold a larger block.
pub const MAX_BLOCK: u64 = (1 << 48) - 1;

/// The bits of an address that tell its place in a region, and its region in a zone. Addresses that are aligned
/// otherwise get zones of their own.
const PLACE_SHIFT: u32 = 4;
const PLACES: usize = 128;
const REGION_SHIFT: u32 = PLACE_SHIFT + PLACES.ilog2();
const REGIONS: usize = 32;
const IN_ZONE: u64 = ((REGIONS as u64) << REGION_SHIFT) - (1 << PLACE_SHIFT);
const FEWEST_SWEPT: usize = 1 << 15;
const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;

/// The size, and the birth tick's high 16 bits; its low 32 bits, and the site.
type Packed = [u64; 2];

#[inline(always)]
fn unpack([sized, dated]: Packed) -> LiveBlock {
    LiveBlock { site: SiteId(dated as u32), size: sized & MAX_BLOCK, birth: (sized >> 48) << 32 | dated >> 32 }
}

#[repr(C)]
struct Region {
    /// A vacant one holds the number of the next vacant one.
    blocks: Vec<Packed>,
    /// Blocks are numbered from 1, and 0 is none.
    vacant: u8,
    by_place: [u8; PLACES],
}

impl Region {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self { blocks: Vec::new(), vacant: 0, by_place: [0; PLACES] })
    }
}

#[inline(always)]
fn place_of(address: u64) -> usize {
    (address >> PLACE_SHIFT) as usize % PLACES
}

#[inline(always)]
fn region_of(address: u64) -> usize {
    (address >> REGION_SHIFT) as usize % REGIONS
}

/// Out of range for none.
#[inline(always)]
fn index_of(number: u8) -> usize {
    usize::from(number).wrapping_sub(1)
}

#[derive(Default)]
pub struct Blocks {
    zones: FxHashMap<u64, Box<[Option<Box<Region>>; REGIONS]>>,
    /// An empty region is likely to be used again, so it stays until this many more have been made.
    until_sweep: usize,
}

impl Blocks {
    /// Starts to load the address's block, or the room for one. The result, best called a while later, gives its site.
    #[inline(always)]
    pub fn expect(&self, address: u64) -> Option<impl Fn() -> SiteId + Copy> {
        let region = self.zones.get(&(address & !IN_ZONE))?[region_of(address)].as_ref()?;
        let number = region.by_place[place_of(address)];
        prefetch(&region.blocks, index_of(if number == 0 { region.vacant } else { number }));
        region.blocks.get(index_of(number)).map(|block| || unpack(*block).site)
    }

    #[inline(always)]
    fn region(&mut self, address: u64) -> Option<&mut Region> {
        self.zones.get_mut(&(address & !IN_ZONE))?[region_of(address)].as_deref_mut()
    }

    #[cold]
    fn add_region(&mut self, address: u64) -> &mut Region {
        if self.until_sweep == 0 {
            self.sweep();
        }
        self.until_sweep -= 1;
        self.zones.entry(address & !IN_ZONE).or_default()[region_of(address)].insert(Region::new())
    }

    fn sweep(&mut self) {
        self.until_sweep = FEWEST_SWEPT;
        self.zones.retain(|_, zone| {
            zone.iter_mut().for_each(|region| _ = region.take_if(|region| region.by_place == [0; PLACES]));
            let left = zone.iter().flatten().count();
            self.until_sweep += left;
            left > 0
        });
    }

    /// Returns the block that had the address.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: LiveBlock) -> Option<LiveBlock> {
        let packed = [block.size | (block.birth >> 32) << 48, block.birth << 32 | u64::from(block.site.0)];
        let Region { blocks, vacant, by_place } = match self.region(address) {
            Some(region) => region,
            None => self.add_region(address),
        };
        let number = &mut by_place[place_of(address)];
        if let Some(old) = blocks.get_mut(index_of(*number)) {
            return Some(unpack(std::mem::replace(old, packed)));
        }
        if let Some(room) = blocks.get_mut(index_of(*vacant)) {
            *number = std::mem::replace(vacant, std::mem::replace(room, packed)[0] as u8);
        } else {
            // Doubling would waste a quarter of the memory that indexing takes.
            if blocks.len() == blocks.capacity() {
                blocks.reserve_exact((blocks.len() * 2).clamp(4, 14));
            }
            blocks.push(packed);
            *number = blocks.len() as u8;
        }
        None
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<LiveBlock> {
        let Region { blocks, vacant, by_place } = self.region(address)?;
        let number = std::mem::take(&mut by_place[place_of(address)]);
        let block = blocks.get_mut(index_of(number))?;
        Some(unpack(std::mem::replace(block, [std::mem::replace(vacant, number).into(), 0])))
    }

    /// Within a zone, in the order of their addresses.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(u64, LiveBlock)) {
        for (&zone, regions) in &self.zones {
            for (index, region) in (0..).zip(&**regions).filter_map(|(index, region)| Some((index, region.as_ref()?))) {
                for (eighth, numbers) in (0..).zip(region.by_place.as_chunks::<8>().0) {
                    // A bit for each byte that is not 0, which spares a branch for each place.
                    let word = u64::from_le_bytes(*numbers);
                    let mut taken = (word | ((word & LOW_BITS) + LOW_BITS)) & !LOW_BITS;
                    while taken != 0 {
                        let at = u64::from(taken.trailing_zeros() / 8);
                        let address = zone | index << REGION_SHIFT | (eighth * 8 + at) << PLACE_SHIFT;
                        visit(address, unpack(region.blocks[index_of(numbers[at as usize])]));
                        taken &= taken - 1;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_is_a_map(steps in prop::collection::vec(((0..300u64).prop_map(|number| number % 100 * 8 + number / 100 * 40_000), any::<bool>(), 0..1u64 << 48), 0..2000)) {
            let (mut blocks, mut model) = (Blocks::default(), std::collections::HashMap::new());
            for (address, is_new, number) in steps {
                let block = LiveBlock { site: SiteId(1), size: MAX_BLOCK - number, birth: number };
                let (found, wanted) = match is_new {
                    true => (blocks.insert(address, block), model.insert(address, number)),
                    false => (blocks.remove(address), model.remove(&address)),
                };
                prop_assert_eq!(found.map(|it| (it.birth, it.size)), wanted.map(|it| (it, MAX_BLOCK - it)));
            }
            let mut left = std::collections::HashMap::new();
            blocks.sweep();
            blocks.for_each(|address, block| _ = left.insert(address, block.birth));
            prop_assert_eq!(left, model);
        }
    }

    #[test]
    fn a_region_can_be_full_and_empty_ones_are_swept_away() {
        let (mut blocks, block) = (Blocks::default(), |birth| LiveBlock { site: SiteId(1), size: 16, birth });
        for round in 0..3 * FEWEST_SWEPT as u64 {
            let addresses =
                (0..if round < 2 { 2 * PLACES as u64 } else { 1 }).map(|place| round << 20 | place << PLACE_SHIFT);
            assert!(addresses.clone().all(|address| blocks.insert(address, block(address)).is_none()));
            assert!(addresses.clone().all(|address| blocks.remove(address).is_some_and(|it| it.birth == address)));
        }
        assert!(blocks.zones.len() <= FEWEST_SWEPT);
    }
}
