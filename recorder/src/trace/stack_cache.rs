//! Finds a known stack by a hash of its frames, with one look-up where the trie takes one for each frame.
//!
//! Many threads read it at once. Stacks with equal hashes would be confused: with 64 bits and a full cache, that takes
//! some ten trillion distinct stacks.
//!
//! The rings stream through the processor's cache, so a look-up often misses that. In this table, with linear probing,
//! it misses once, where a general one reads two places.

use memtrace_format::StackId;

use crate::arch::cache::prefetch_to_keep;

const MIN_ENTRIES: usize = 1 << 8;
/// This bounds the cache to 6 MB. It grows once a quarter is used, since each further probe is a mispredicted branch.
/// At this size, it is emptied once half is used.
const MAX_ENTRIES: usize = 1 << 19;
/// 2 to the 64, divided by the golden ratio.
const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct StackHash(u64);

impl StackHash {
    /// The hash of an empty stack. `scope` tells apart all places in which equal words can mean different frames.
    pub fn of_root(scope: [u64; 3]) -> Self {
        scope.into_iter().fold(Self(FACTOR), Self::then)
    }

    #[inline(always)]
    pub fn then(self, word: u64) -> Self {
        let product = u128::from(self.0 ^ word) * u128::from(FACTOR);
        Self(product as u64 ^ (product >> 64) as u64)
    }

    /// The hash of two stacks together, which have different roots.
    #[inline(always)]
    pub fn with(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry {
    hash: u64,
    stack: StackId,
}

impl Entry {
    const EMPTY: Self = Self { hash: 0, stack: StackId(u32::MAX) };

    #[inline(always)]
    fn stack(self) -> Option<StackId> {
        Some(self.stack).filter(|&stack| stack != { Self::EMPTY.stack })
    }
}

pub struct StackCache {
    /// Their number is a power of two.
    entries: Vec<Entry>,
    used: usize,
}

impl Default for StackCache {
    fn default() -> Self {
        Self { entries: vec![Entry::EMPTY; MIN_ENTRIES], used: 0 }
    }
}

impl StackCache {
    #[inline(always)]
    pub fn get(&self, hash: StackHash) -> Option<StackId> {
        self.entries[self.place_of(hash)].stack()
    }

    pub fn count(&self) -> usize {
        self.used
    }

    /// Starts to load what [`Self::get`] will read first.
    #[inline(always)]
    pub fn prefetch(&self, hash: StackHash) {
        prefetch_to_keep(self.entries.as_ptr().wrapping_add(self.wrap(hash.0 as usize)));
    }

    pub fn insert(&mut self, hash: StackHash, stack: StackId) {
        if self.used == self.entries.len() / if self.entries.len() < MAX_ENTRIES { 4 } else { 2 } {
            self.make_room();
        }
        let place = self.place_of(hash);
        let replaced = std::mem::replace(&mut self.entries[place], Entry { hash: hash.0, stack });
        self.used += usize::from(replaced.stack().is_none());
    }

    fn make_room(&mut self) {
        self.used = 0;
        if self.entries.len() == MAX_ENTRIES {
            return self.entries.fill(Entry::EMPTY);
        }
        let larger = vec![Entry::EMPTY; 2 * self.entries.len()];
        for entry in std::mem::replace(&mut self.entries, larger) {
            if let Some(stack) = entry.stack() {
                self.insert(StackHash(entry.hash), stack);
            }
        }
    }

    /// The index of the hash's entry, or of the empty one that it would get.
    #[inline(always)]
    fn place_of(&self, hash: StackHash) -> usize {
        let mut index = self.wrap(hash.0 as usize);
        while { self.entries[index].hash } != hash.0 && self.entries[index].stack().is_some() {
            index = self.wrap(index + 1);
        }
        index
    }

    #[inline(always)]
    fn wrap(&self, index: usize) -> usize {
        index & (self.entries.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_all_stacks_until_it_is_full_and_then_begins_again() {
        let hash_of = |number: u32| StackHash::of_root([0; 3]).then(number.into());
        let mut cache = StackCache::default();
        let capacity = MAX_ENTRIES as u32 / 2;
        (0..capacity).for_each(|number| cache.insert(hash_of(number), StackId(number)));
        assert!((0..capacity).all(|number| cache.get(hash_of(number)) == Some(StackId(number))));
        assert_eq!((cache.get(hash_of(capacity)), cache.get(StackHash(0))), (None, None));

        cache.insert(hash_of(capacity), StackId(7));
        assert_eq!((cache.get(hash_of(capacity)), cache.get(hash_of(1))), (Some(StackId(7)), None));
    }
}
