//! Says which module lies at a runtime address, and where in the module that is.

use std::ops::Range;

use rangemap::RangeMap;

use crate::address::{FileOffset, RuntimeAddress};

/// Where a module lies in a process. `M` is the caller's handle for a module.
///
/// The kernel reports mappings by file offset, and the loader reports modules by load bias. A placement therefore
/// gives either file offsets or image addresses, by how it was made, and [`FileLayout`](crate::FileLayout) converts
/// between the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement<M> {
    pub module: M,
    /// A runtime address minus the address in the module, modulo 2 to the 64.
    bias: u64,
}

impl<M> Placement<M> {
    /// The module's file is mapped at `start`, from `offset` on. The placement gives file offsets.
    pub fn at_file_offset(module: M, start: RuntimeAddress, offset: FileOffset) -> Self {
        Self { module, bias: start.wrapping_sub(offset) }
    }

    /// The module was loaded `load_bias` above where it was linked. The placement gives image addresses.
    pub fn with_load_bias(module: M, load_bias: u64) -> Self {
        Self { module, bias: load_bias }
    }

    /// The file offset or the image address of `address`.
    #[inline]
    pub fn module_address(&self, address: RuntimeAddress) -> u64 {
        address.wrapping_sub(self.bias)
    }
}

/// The modules of one address space at one moment. Ranges that touch and have the same placement become one.
#[derive(Clone, Debug)]
pub struct AddressMap<M> {
    ranges: RangeMap<RuntimeAddress, Placement<M>>,
}

impl<M> Default for AddressMap<M> {
    fn default() -> Self {
        Self { ranges: RangeMap::new() }
    }
}

impl<M: Copy + Eq> AddressMap<M> {
    /// Replaces whatever `range` overlaps, as `mmap` does. An empty or reversed range changes nothing.
    pub fn insert(&mut self, range: Range<RuntimeAddress>, placement: Placement<M>) {
        if !range.is_empty() {
            self.ranges.insert(range, placement);
        }
    }

    pub fn clear(&mut self) {
        self.ranges.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The module at `address`, and the [address in it](Placement::module_address).
    #[inline]
    pub fn resolve(&self, address: RuntimeAddress) -> Option<(M, u64)> {
        self.placement(address).map(|placement| (placement.module, placement.module_address(address)))
    }

    #[inline]
    pub fn placement(&self, address: RuntimeAddress) -> Option<&Placement<M>> {
        self.ranges.get(&address)
    }

    /// The whole range around `address`, with its placement.
    pub fn get(&self, address: RuntimeAddress) -> Option<(&Range<RuntimeAddress>, &Placement<M>)> {
        self.ranges.get_key_value(&address)
    }

    /// All ranges, in order of address.
    pub fn iter(&self) -> impl Iterator<Item = (&Range<RuntimeAddress>, &Placement<M>)> {
        self.ranges.iter()
    }

    /// The ranges that share an address with `range`.
    pub fn overlapping(
        &self,
        range: &Range<RuntimeAddress>,
    ) -> impl Iterator<Item = (&Range<RuntimeAddress>, &Placement<M>)> {
        self.ranges.overlapping(range.clone())
    }
}

/// Where ranges overlap, the later one wins.
impl<M: Copy + Eq> FromIterator<(Range<RuntimeAddress>, Placement<M>)> for AddressMap<M> {
    fn from_iter<I: IntoIterator<Item = (Range<RuntimeAddress>, Placement<M>)>>(ranges: I) -> Self {
        let mut map = Self::default();
        for (range, placement) in ranges {
            map.insert(range, placement);
        }
        map
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_a_file_offset_or_an_image_address() {
        let map = AddressMap::from_iter([
            (0x5000..0x6000, Placement::at_file_offset("app", 0x5000, 0x9000)),
            (0x7100..0x7200, Placement::with_load_bias("lib", 0x7000)),
        ]);
        assert_eq!(map.resolve(0x5010), Some(("app", 0x9010)));
        assert_eq!(map.resolve(0x7110), Some(("lib", 0x110)));
        assert_eq!([0x4fff, 0x6000].map(|address| map.resolve(address)), [None, None]);
    }

    #[test]
    fn the_ends_of_a_split_mapping_keep_their_offsets() {
        let map = AddressMap::from_iter([
            (0x1000..0x4000, Placement::at_file_offset("old", 0x1000, 0)),
            (0x2000..0x3000, Placement::at_file_offset("new", 0x2000, 0)),
        ]);
        let resolved = [0x1fff, 0x2000, 0x3000].map(|address| map.resolve(address).unwrap());
        assert_eq!(resolved, [("old", 0xfff), ("new", 0), ("old", 0x2000)]);
        assert_eq!(map.get(0x3800).unwrap().0, &(0x3000..0x4000));
        assert_eq!(map.overlapping(&(0x2800..0x3001)).count(), 2);
    }

    #[test]
    fn an_empty_range_is_ignored() {
        let mut map = AddressMap::default();
        map.insert(0x1000..0x1000, Placement::with_load_bias("app", 0));
        assert!(map.is_empty());
    }
}
