//! Finds the free chunks that their headers call used: those in fast bins, and in the threads' caches.

use std::ops::Range;

use super::arenas::Arenas;
use super::chunk::{HEADER_BYTES, MIN_CHUNK_BYTES, SIZE_OFFSET, reveal};
use crate::error::{Error, Result};
use crate::memory::Window;

/// A thread's cache is a block with a count for each bin, and then each bin's first block. These are its usable sizes
/// and the offsets of those blocks: in glibc 2.27, from 2.30, and from 2.42.
const CACHE_LAYOUTS: [(u64, u64); 3] = [(584, 64), (648, 128), (760, 152)];
const CACHE_BINS: u64 = 64;

/// The blocks of the chunks that their headers call used, in order of address.
#[derive(Default)]
pub struct UsedChunks {
    blocks: Vec<Range<u64>>,
    /// The first word of each. A list jumps all over the heap, so following it in memory would take a read for each link.
    links: Vec<u64>,
}

impl UsedChunks {
    pub fn push(&mut self, block: Range<u64>, first_word: u64) {
        self.blocks.push(block);
        self.links.push(first_word);
    }

    /// The blocks that the program really uses.
    pub fn without_cached(mut self, arenas: &Arenas, window: &mut Window) -> Result<Vec<Range<u64>>> {
        let mut is_free = vec![false; self.blocks.len()];
        for bin in arenas.fast_bins() {
            for index in self.list_from(window.word(bin)?, HEADER_BYTES, |_| true).ok_or(Error::Damaged(bin))? {
                is_free[index] = true;
            }
        }
        for block in &self.blocks {
            let layout = CACHE_LAYOUTS.iter().find(|(size, _)| *size == block.end - block.start);
            let cached = layout.and_then(|&(_, offset)| self.cached_blocks(block.start, offset, window));
            for index in cached.into_iter().flatten() {
                is_free[index] = true;
            }
        }
        let mut is_free = is_free.into_iter();
        self.blocks.retain(|_| is_free.next() == Some(false));
        Ok(self.blocks)
    }

    /// The indexes in a list whose links lead to `offset` bytes before each block, or `None` if it is no such list.
    ///
    /// From 2.32 on, glibc hides each link. At low addresses a hidden link can look like a plain one to another block, so
    /// only a whole list tells which kind it has.
    fn list_from(&self, first: u64, offset: u64, mut belongs: impl FnMut(usize) -> bool) -> Option<Vec<usize>> {
        [true, false].into_iter().find_map(|is_hidden| {
            let (mut list, mut next) = (Vec::new(), first);
            while next != 0 {
                let start = next.wrapping_add(offset);
                let index = self.blocks.binary_search_by_key(&start, |block| block.start).ok();
                // A list with more entries than there are blocks is a circle.
                let index = index.filter(|&index| list.len() < self.blocks.len() && belongs(index))?;
                list.push(index);
                next = if is_hidden { reveal(self.links[index], start) } else { self.links[index] };
            }
            Some(list)
        })
    }

    /// The blocks in the thread's cache at this address, or `None` if it is just another block of that size. In a cache,
    /// each bin lists blocks of its own size, and glibc marks them all with one key in their second word.
    fn cached_blocks(&self, cache: u64, bins_offset: u64, window: &mut Window) -> Option<Vec<usize>> {
        let mut cached = Vec::new();
        let mut key = None;
        for bin in 0..CACHE_BINS {
            let usable_size = MIN_CHUNK_BYTES + bin * HEADER_BYTES - SIZE_OFFSET;
            let first = window.word(cache + bins_offset + 8 * bin).ok()?;
            let is_cached = |index: usize| {
                let block = &self.blocks[index];
                let Ok(mark) = window.word(block.start + 8) else { return false };
                let is_hidden_or_keyed = self.links[index] != 0 || mark == cache;
                block.end - block.start == usable_size && *key.get_or_insert(mark) == mark && is_hidden_or_keyed
            };
            cached.extend(self.list_from(first, 0, is_cached)?);
        }
        Some(cached)
    }
}
