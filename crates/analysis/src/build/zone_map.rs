//! A hash table with linear probing, whose values lie beside their keys.
//!
//! Every heap event looks a zone up, and a general table takes twice the instructions and one more cache miss for that.
//! Fibonacci hashing spreads neighbouring zones evenly, so nearly all are found at the first probe.

/// 2 to the 64, divided by the golden ratio.
const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
const MIN_ENTRIES: usize = 4;
/// Marks an unused entry. No zone has this key, since the bits within a zone are 0 in every key.
const VACANT: u64 = u64::MAX;

#[derive(Default)]
pub struct ZoneMap<V> {
    /// Their number is 0 or a power of two, and at most half are used.
    entries: Vec<(u64, V)>,
    used: usize,
    /// A hash that is shifted right by this many bits is an index into `entries`.
    shift: u32,
}

impl<V: Default> ZoneMap<V> {
    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&V> {
        Some(&self.entries[self.find(key).ok()?].1)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        let index = self.find(key).ok()?;
        Some(&mut self.entries[index].1)
    }

    pub fn get_or_default(&mut self, key: u64) -> &mut V {
        if 2 * self.used == self.entries.len() {
            self.rebuild(self.used + 1);
        }
        let index = self.find(key).unwrap_or_else(|vacant| {
            (self.entries[vacant].0, self.used) = (key, self.used + 1);
            vacant
        });
        &mut self.entries[index].1
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &V)> {
        self.entries.iter().filter(|(key, _)| *key != VACANT).map(|(key, value)| (*key, value))
    }

    pub fn retain(&mut self, mut should_keep: impl FnMut(&mut V) -> bool) {
        for (key, value) in self.entries.iter_mut().filter(|(key, _)| *key != VACANT) {
            if !should_keep(value) {
                (*key, self.used) = (VACANT, self.used - 1);
            }
        }
        self.rebuild(self.used);
    }

    /// The index of the key's entry, or else of the one that it would get.
    #[inline(always)]
    fn find(&self, key: u64) -> Result<usize, usize> {
        let mut index = key.wrapping_mul(FACTOR).wrapping_shr(self.shift) as usize;
        loop {
            match self.entries.get(index) {
                Some((found, _)) if *found == key => return Ok(index),
                Some((VACANT, _)) | None => return Err(index),
                Some(_) => index = (index + 1) & (self.entries.len() - 1),
            }
        }
    }

    fn rebuild(&mut self, room: usize) {
        let length = (2 * room).next_power_of_two().max(MIN_ENTRIES);
        let vacant = std::iter::repeat_with(|| (VACANT, V::default())).take(length).collect();
        self.shift = u64::BITS - length.ilog2();
        for (key, value) in std::mem::replace(&mut self.entries, vacant).into_iter().filter(|(key, _)| *key != VACANT) {
            let (Ok(index) | Err(index)) = self.find(key);
            self.entries[index] = (key, value);
        }
    }
}
