//! The live blocks of one process, by address. This table is most of the memory and the time that indexing takes.
//!
//! In one hash table by address, nearly every event would miss the cache. Programs allocate and free neighbours
//! together, so neighbours are kept together, as in a page table. A small hash table finds a zone of 64 KiB, which is
//! an array of regions of 2 KiB. A region has one byte for each 16 bytes of its addresses, and that byte numbers a slot
//! in the region's own vector of blocks. A block thus costs 16 bytes and a share of its region, and its address is not
//! stored at all. The low four bits of an address are part of the zone's key, so blocks with another alignment go to
//! zones of their own instead of colliding.

use memtrace_format::REPORTED_BLOCK;

use super::costs::MAX_BYTES;
use super::zone_map::ZoneMap;
use crate::arch::prefetch;
use crate::profile::{LiveBlock, SiteId, add_wrapping};

/// A granule is the 16 bytes at which a block can start.
const GRANULE_SHIFT: u32 = 4;
const REGION_GRANULES: usize = 128;
const REGION_SHIFT: u32 = GRANULE_SHIFT + REGION_GRANULES.ilog2();
const ZONE_REGIONS: usize = 32;
const ZONE_SHIFT: u32 = REGION_SHIFT + ZONE_REGIONS.ilog2();
/// The bits of an address that choose the region and the granule. All others are the zone's key.
const WITHIN_ZONE: u64 = (1 << ZONE_SHIFT) - (1 << GRANULE_SHIFT);
const MIN_REGIONS_BETWEEN_SWEEPS: usize = 1 << 15;

/// A [`LiveBlock`] in 16 bytes, with 48 bits each for the size and the tick.
#[derive(Clone, Copy)]
struct PackedBlock {
    /// The size, and above it the tick's high 16 bits. In a free slot, the number of the next free slot.
    size_and_high_tick: u64,
    /// The site, and above it the tick's low 32 bits.
    site_and_low_tick: u64,
}

impl PackedBlock {
    #[inline(always)]
    fn new(block: LiveBlock) -> Self {
        Self {
            size_and_high_tick: block.size | (block.birth_tick >> 32) << 48,
            site_and_low_tick: u64::from(block.site.0) | block.birth_tick << 32,
        }
    }

    #[inline(always)]
    fn unpack(self) -> LiveBlock {
        LiveBlock {
            site: SiteId(self.site_and_low_tick as u32),
            size: self.size_and_high_tick & MAX_BYTES,
            birth_tick: (self.size_and_high_tick >> 48) << 32 | self.site_and_low_tick >> 32,
        }
    }
}

/// Slots are numbered from 1, and 0 is none. The order of the fields keeps the vector beside the first granules.
#[repr(C)]
struct Region {
    slots: Vec<PackedBlock>,
    /// The head of the list of free slots.
    first_free: u8,
    slot_numbers: [u8; REGION_GRANULES],
}

impl Region {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self { slots: Vec::new(), first_free: 0, slot_numbers: [0; REGION_GRANULES] })
    }

    fn is_empty(&self) -> bool {
        self.slot_numbers == [0; REGION_GRANULES]
    }

    #[inline(always)]
    fn for_each(&self, start: u64, visit: &mut impl FnMut(u64, LiveBlock)) {
        const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
        for (group, numbers) in (0..).zip(self.slot_numbers.as_chunks::<8>().0) {
            // Sets the top bit of each byte that is not 0, which spares a branch for each granule.
            let word = u64::from_le_bytes(*numbers);
            let mut occupied = (word | ((word & LOW_BITS) + LOW_BITS)) & !LOW_BITS;
            while occupied != 0 {
                let byte = u64::from(occupied.trailing_zeros() / 8);
                let block = self.slots[slot_index(numbers[byte as usize])].unpack();
                visit(start | (group * 8 + byte) << GRANULE_SHIFT, block);
                occupied &= occupied - 1;
            }
        }
    }
}

/// Returns the slot's number.
#[inline(never)]
fn add_slot(slots: &mut Vec<PackedBlock>, block: PackedBlock) -> u8 {
    // Doubling would waste a quarter of the memory that indexing takes.
    if slots.len() == slots.capacity() {
        slots.reserve_exact((slots.len() * 2).clamp(4, 14));
    }
    slots.push(block);
    slots.len() as u8
}

type Zone = [Option<Box<Region>>; ZONE_REGIONS];

/// The address without [`WITHIN_ZONE`], turned so that neighbouring zones have consecutive keys.
#[inline(always)]
fn zone_key(address: u64) -> u64 {
    (address & !WITHIN_ZONE).rotate_right(ZONE_SHIFT)
}

#[inline(always)]
fn region_index(address: u64) -> usize {
    (address >> REGION_SHIFT) as usize % ZONE_REGIONS
}

#[inline(always)]
fn granule_index(address: u64) -> usize {
    (address >> GRANULE_SHIFT) as usize % REGION_GRANULES
}

/// For number 0 it is out of range, so that the bounds check is also the test for "none".
#[inline(always)]
fn slot_index(number: u8) -> usize {
    usize::from(number).wrapping_sub(1)
}

#[derive(Default)]
pub struct LiveBlockTable {
    zones: ZoneMap<Zone>,
    /// An empty region is likely to be used again, so it stays until this many more have been made.
    regions_until_sweep: usize,
    live_bytes: i64,
    peak_bytes: i64,
    has_had_reported_blocks: bool,
}

impl LiveBlockTable {
    pub fn live_bytes(&self) -> i64 {
        self.live_bytes
    }

    pub fn peak_bytes(&self) -> i64 {
        self.peak_bytes
    }

    /// Whether the program has reported any block itself.
    pub fn has_had_reported_blocks(&self) -> bool {
        self.has_had_reported_blocks
    }

    /// Starts to load the address's block, or the slot for a new one.
    #[inline(always)]
    pub fn prefetch(&self, address: u64) {
        if let Some(region) = self.region(address) {
            let number = region.slot_numbers[granule_index(address)];
            prefetch(&region.slots, slot_index(if number == 0 { region.first_free } else { number }));
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        self.region(address).is_some_and(|region| region.slot_numbers[granule_index(address)] != 0)
    }

    /// Returns the block that had the address.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: LiveBlock) -> Option<LiveBlock> {
        if self.insert_if_vacant(address, block) { None } else { self.replace(address, block) }
    }

    #[cold]
    fn replace(&mut self, address: u64, block: LiveBlock) -> Option<LiveBlock> {
        let old = self.remove(address);
        self.insert_if_vacant(address, block);
        old
    }

    /// Returns whether no block had the address.
    #[inline(always)]
    pub fn insert_if_vacant(&mut self, address: u64, block: LiveBlock) -> bool {
        let packed = PackedBlock::new(block);
        let Region { slots, first_free, slot_numbers } = match self.region_mut(address) {
            Some(region) => region,
            None => self.add_region(address),
        };
        let number = &mut slot_numbers[granule_index(address)];
        if *number != 0 {
            return false;
        }
        if let Some(free_slot) = slots.get_mut(slot_index(*first_free)) {
            *number = *first_free;
            *first_free = free_slot.size_and_high_tick as u8;
            *free_slot = packed;
        } else {
            *number = add_slot(slots, packed);
        }
        add_wrapping(&mut self.live_bytes, block.size as i64);
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        true
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<LiveBlock> {
        let Region { slots, first_free, slot_numbers } = self.region_mut(address)?;
        let number = std::mem::take(&mut slot_numbers[granule_index(address)]);
        let slot = slots.get_mut(slot_index(number))?;
        let block = slot.unpack();
        slot.size_and_high_tick = (*first_free).into();
        *first_free = number;
        add_wrapping(&mut self.live_bytes, -(block.size as i64));
        Some(block)
    }

    /// Visits each block with its address. Blocks of one alignment come in order of address, which leaves little to do
    /// for a caller that sorts them.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(u64, LiveBlock)) {
        let mut zones: Vec<_> = self.zones.iter().map(|(key, zone)| (key.rotate_left(ZONE_SHIFT), zone)).collect();
        zones.sort_unstable_by_key(|&(start, _)| start);
        for (start, zone) in zones {
            for (index, region) in (0u64..).zip(zone.iter()) {
                if let Some(region) = region {
                    region.for_each(start | index << REGION_SHIFT, &mut visit);
                }
            }
        }
    }

    #[inline(always)]
    fn region(&self, address: u64) -> Option<&Region> {
        self.zones.get(zone_key(address))?[region_index(address)].as_deref()
    }

    #[inline(always)]
    fn region_mut(&mut self, address: u64) -> Option<&mut Region> {
        self.zones.get_mut(zone_key(address))?[region_index(address)].as_deref_mut()
    }

    #[cold]
    fn add_region(&mut self, address: u64) -> &mut Region {
        if self.regions_until_sweep == 0 {
            self.sweep();
        }
        self.regions_until_sweep -= 1;
        self.has_had_reported_blocks |= address & REPORTED_BLOCK != 0;
        self.zones.get_or_default(zone_key(address))[region_index(address)].insert(Region::new())
    }

    /// Drops empty regions and zones. The next sweep waits for as many new regions as are left, which pays for it.
    fn sweep(&mut self) {
        self.regions_until_sweep = MIN_REGIONS_BETWEEN_SWEEPS;
        self.zones.retain(|zone| {
            for region in zone.iter_mut() {
                region.take_if(|region| region.is_empty());
            }
            let left = zone.iter().flatten().count();
            self.regions_until_sweep += left;
            left > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Neighbours of two alignments in three regions, and blocks that are alone in their zones.
    fn address() -> impl Strategy<Value = u64> {
        let neighbour = (0..300u64).prop_map(|number| number % 100 * 8 + number / 100 * 40_000);
        prop_oneof![3 => neighbour, 1 => (0..100u64).prop_map(|number| u64::MAX - (number.pow(5) << 20))]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_is_a_map(steps in prop::collection::vec((address(), any::<bool>(), 0..1u64 << 48), 0..2000)) {
            let mut table = LiveBlockTable::default();
            let mut model = HashMap::new();
            for (address, is_insert, tick) in steps {
                let block = LiveBlock { site: SiteId(1), size: MAX_BYTES - tick, birth_tick: tick };
                let (found, wanted) = match is_insert {
                    true => (table.insert(address, block), model.insert(address, tick)),
                    false => (table.remove(address), model.remove(&address)),
                };
                let found = found.map(|block| (block.birth_tick, block.size));
                prop_assert_eq!(found, wanted.map(|tick| (tick, MAX_BYTES - tick)));
            }
            let mut left = HashMap::new();
            table.sweep();
            table.for_each(|address, block| _ = left.insert(address, block.birth_tick));
            prop_assert_eq!(left, model);
        }
    }

    #[test]
    fn a_region_can_be_full_and_empty_ones_are_swept_away() {
        let mut table = LiveBlockTable::default();
        for round in 0..3 * MIN_REGIONS_BETWEEN_SWEEPS as u64 {
            let count = if round < 2 { 2 * REGION_GRANULES as u64 } else { 1 };
            let addresses = (0..count).map(|granule| round << 20 | granule << GRANULE_SHIFT);
            for address in addresses.clone() {
                assert!(table.insert(address, LiveBlock { site: SiteId(1), size: 16, birth_tick: address }).is_none());
            }
            for address in addresses {
                assert_eq!(table.remove(address).map(|block| block.birth_tick), Some(address));
            }
        }
        assert!(table.zones.iter().count() <= MIN_REGIONS_BETWEEN_SWEEPS);
    }
}
