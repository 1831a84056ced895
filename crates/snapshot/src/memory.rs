//! Reads a process's memory through a buffer.

use std::ops::Range;

use crate::arch::PAGE_BYTES;
use crate::error::{Error, Result};

const MAX_WINDOW_BYTES: usize = 256 << 10;

pub trait Memory: Sync {
    /// Fills the start of `buffer`, and returns how many bytes that were. It may stop at the end of any page.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// The parts of a range that may be other than zero, in order.
    fn touched(&self, range: Range<u64>) -> Result<Vec<Range<u64>>>;
}

/// Holds the last bytes that were read. It reads further ahead for as long as the addresses follow one another.
pub struct Window<'a> {
    pub memory: &'a dyn Memory,
    buffer: Vec<u8>,
    start: u64,
    length: usize,
    /// A range that is being searched, so that reading ahead is neither slow to start nor goes too far.
    wanted: Range<u64>,
}

impl<'a> Window<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, buffer: vec![0; MAX_WINDOW_BYTES], start: 0, length: 0, wanted: 0..0 }
    }

    /// At least one word from an aligned address on, and as many more as are at hand.
    #[inline]
    pub fn words_from(&mut self, address: u64) -> Result<&[[u8; 8]]> {
        if address.wrapping_sub(self.start) >= self.length as u64 {
            self.load(address)?;
        }
        let words = self.buffer[(address - self.start) as usize..self.length].as_chunks().0;
        if words.is_empty() { Err(Error::Unreadable(address)) } else { Ok(words) }
    }

    #[inline]
    pub fn word(&mut self, address: u64) -> Result<u64> {
        Ok(u64::from_le_bytes(self.words_from(address)?[0]))
    }

    /// Calls `visit` with the address and the value of each word in an aligned range.
    #[inline]
    pub fn for_each_word(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, u64)) -> Result<()> {
        let mut address = range.start;
        while address < range.end {
            for word in self.words_from(address)?.iter().take((range.end - address).div_ceil(8) as usize) {
                visit(address, u64::from_le_bytes(*word));
                address += 8;
            }
        }
        Ok(())
    }

    /// The address and the value of each word in an aligned range that `matches`.
    #[inline]
    pub fn find_words(&mut self, mut range: Range<u64>, matches: impl Fn(u64) -> bool) -> Result<Vec<(u64, u64)>> {
        let mut found = Vec::new();
        self.wanted = range.clone();
        while !range.is_empty() {
            let words = self.words_from(range.start)?;
            let words = &words[..words.len().min((range.end - range.start).div_ceil(8) as usize)];
            let index = words.iter().position(|word| matches(u64::from_le_bytes(*word)));
            found.extend(index.map(|index| (range.start + 8 * index as u64, u64::from_le_bytes(words[index]))));
            range.start += 8 * index.map_or(words.len(), |index| index + 1) as u64;
        }
        Ok(found)
    }

    #[cold]
    fn load(&mut self, address: u64) -> Result<()> {
        let goes_on = address.wrapping_sub(self.start) < self.length as u64 + PAGE_BYTES;
        let guess = if goes_on { 2 * self.length } else { 0 };
        self.start = address & !(PAGE_BYTES - 1);
        let needed =
            self.wanted.contains(&address).then(|| (self.wanted.end - self.start).next_multiple_of(PAGE_BYTES));
        let bytes = needed.map_or(guess, |needed| needed as usize).clamp(PAGE_BYTES as usize, MAX_WINDOW_BYTES);
        self.length = self.memory.read(self.start, &mut self.buffer[..bytes]);
        if address - self.start < self.length as u64 { Ok(()) } else { Err(Error::Unreadable(address)) }
    }
}
