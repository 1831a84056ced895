//! Reads memory word by word, and lists those that look like pointers, the runs of zeros, and equal blocks.

use std::ops::Range;

use memtrace_format::{PairEncoder, SnapshotList};

use crate::error::Result;
use crate::memory::Window;
use crate::python_pools;
use crate::targets::{Target, Targets};
use crate::word_search::find_words;

const PART_BYTES: usize = 128 << 10;
/// A thread that has searched less than this at a time spends much of it on being woken.
const ROOT_PART_BYTES: usize = 1 << 20;
const MIN_ZERO_RUN_BYTES: u64 = 64;
/// It is cheaper to read a smaller block than to ask which of its pages were touched.
const MIN_SPARSE_BYTES: u64 = 64 << 10;
/// Smaller blocks are often equal by chance, and sharing them would save nothing.
const MIN_DUPLICATE_BYTES: u64 = 32;
/// A C++ object starts with the address of its vtable, and blocks are aligned to this.
const BLOCK_ALIGNMENT: u64 = 16;

/// Takes a part of a list. An error ends the snapshot.
pub type ListSink<'a> = &'a mut dyn FnMut(SnapshotList, Vec<u8>) -> Result<()>;

/// What a scanned range is.
#[derive(Clone, Copy, PartialEq)]
pub enum Piece {
    /// It has roots, and perhaps blocks.
    Root,
    /// An allocator's memory, in which the blocks are not known.
    Heap,
    Block,
}

pub struct Scanner<'a> {
    targets: Targets,
    lists: [PairEncoder; SnapshotList::ALL.len()],
    /// A hash of each block's content, and its index among the scanned blocks. They never leave this process.
    hashes: Vec<(u64, u32)>,
    block_count: u32,
    sink: ListSink<'a>,
    /// The bits of a word that count as an address.
    pub address_mask: u64,
    /// The address of Python's type `object`, if the pointers to types are wanted.
    pub python_base_type: Option<u64>,
    /// How many further threads may search a large root.
    pub max_helpers: usize,
}

/// The state within one piece.
struct Progress {
    piece: Piece,
    zeros_start: u64,
    /// The place after the last pointer to a block. A Rust trait object has its vtable there.
    after_pointer: u64,
    has_pointer: bool,
    hash: u64,
}

impl<'a> Scanner<'a> {
    pub fn new(targets: Vec<Target>, sink: ListSink<'a>) -> Self {
        let (lists, hashes) = Default::default();
        Self {
            targets: Targets::new(targets),
            lists,
            hashes,
            block_count: 0,
            sink,
            address_mask: u64::MAX,
            python_base_type: None,
            max_helpers: 0,
        }
    }

    /// Pieces must come in order of address. Returns whether this one has a pointer to what may be a block.
    pub fn scan(&mut self, range: Range<u64>, piece: Piece, window: &mut Window) -> Result<bool> {
        let size = range.end - range.start;
        let mut progress =
            Progress { piece, zeros_start: range.start, after_pointer: 0, has_pointer: false, hash: size };
        if piece == Piece::Block && size < MIN_SPARSE_BYTES {
            window.for_each_word(range.clone(), |place, word| self.take(place, word, range.start, &mut progress))?;
        } else {
            let part_bytes = if piece == Piece::Root { ROOT_PART_BYTES } else { PART_BYTES };
            let touched = window.memory.touched(range.clone())?;
            let parts: Vec<_> = touched.into_iter().flat_map(|range| aligned_parts(range, part_bytes)).collect();
            match piece {
                Piece::Root => self.scan_root(&parts, range.start, &mut progress, window)?,
                Piece::Heap | Piece::Block => {
                    parts.into_iter().try_for_each(|part| self.scan_part(part, range.start, &mut progress, window))?;
                }
            }
        }
        self.end_zeros(range.end, &progress);
        if piece == Piece::Block {
            self.push(SnapshotList::Blocks, range.start, size);
            if size >= MIN_DUPLICATE_BYTES && progress.zeros_start != range.start {
                self.hashes.push((progress.hash, self.block_count));
            }
            self.block_count += 1;
        }
        self.flush(PART_BYTES)?;
        Ok(progress.has_pointer)
    }

    /// Of a root, only the pointers matter. `start` is that of the piece.
    fn scan_root(
        &mut self,
        parts: &[Range<u64>],
        start: u64,
        progress: &mut Progress,
        window: &mut Window,
    ) -> Result<()> {
        let (filter, mask, max_helpers) = (self.targets.filter(), self.address_mask, self.max_helpers);
        let take_all = |words: Vec<(u64, u64)>| {
            words.chunks(PART_BYTES / 8).try_for_each(|words| {
                words.iter().for_each(|&(place, word)| self.take(place, word, start, progress));
                self.flush(PART_BYTES)
            })
        };
        find_words(parts, window, max_helpers, move |word| filter.may_have(word & mask), take_all)
    }

    /// `start` is that of the piece.
    fn scan_part(&mut self, part: Range<u64>, start: u64, progress: &mut Progress, window: &mut Window) -> Result<()> {
        if progress.piece == Piece::Heap && self.python_base_type.is_some() {
            let mut words = Vec::with_capacity(PART_BYTES / 8);
            window.for_each_word(part.clone(), |_, word| words.push(word))?;
            python_pools::blank_free_blocks(part.start, &mut words);
            part.step_by(8).zip(words).for_each(|(place, word)| self.take(place, word, start, progress));
        } else {
            window.for_each_word(part, |place, word| self.take(place, word, start, progress))?;
        }
        self.flush(PART_BYTES)
    }

    /// Lists the registers of a thread as if they lay at `places`.
    pub fn scan_registers(&mut self, places: Range<u64>, words: &[u64]) -> Result<()> {
        for (place, word) in places.step_by(8).zip(words) {
            let word = word & self.address_mask;
            if self.targets.find(word).is_some_and(|target| target.may_have_blocks) {
                self.push(SnapshotList::Pointers, place, word);
            }
        }
        self.flush(PART_BYTES)
    }

    #[inline(always)]
    fn take(&mut self, place: u64, word: u64, start: u64, progress: &mut Progress) {
        if word == 0 {
            return;
        }
        self.end_zeros(place, progress);
        progress.zeros_start = place + 8;
        // Zeros are left out of the hash, so it is the same whether or not their pages were touched.
        progress.hash = mix(mix(progress.hash, place - start), word);
        let word = word & self.address_mask;
        let is_block_start = match progress.piece {
            Piece::Block => place == start,
            Piece::Heap => place.is_multiple_of(BLOCK_ALIGNMENT),
            Piece::Root => false,
        };
        let may_be_vtable = is_block_start || place == progress.after_pointer;
        // A Python object is aligned as a block is, and its second word points to its type.
        let may_be_type = self.python_base_type.is_some_and(|base| word == base || place % BLOCK_ALIGNMENT == 8);
        let Some(target) =
            self.targets.find(word).filter(|target| target.may_have_blocks || may_be_vtable || may_be_type)
        else {
            return;
        };
        target.is_hit = true;
        if target.may_have_blocks {
            progress.after_pointer = place + 8;
            progress.has_pointer = true;
        }
        self.push(SnapshotList::Pointers, place, word);
    }

    #[inline(always)]
    fn end_zeros(&mut self, end: u64, progress: &Progress) {
        if end - progress.zeros_start >= MIN_ZERO_RUN_BYTES && progress.piece != Piece::Root {
            self.push(SnapshotList::Zeros, progress.zeros_start, end - progress.zeros_start);
        }
    }

    #[inline(always)]
    fn push(&mut self, list: SnapshotList, address: u64, value: u64) {
        self.lists[list as usize].push(address, value);
    }

    #[inline]
    fn flush(&mut self, min_bytes: usize) -> Result<()> {
        for (list, encoder) in SnapshotList::ALL.into_iter().zip(&mut self.lists) {
            if encoder.byte_count() >= min_bytes {
                (self.sink)(list, encoder.take())?;
            }
        }
        Ok(())
    }

    /// `blocks` are those that were scanned. Returns the targets, which now say whether anything points at them.
    pub fn finish(mut self, blocks: &[Range<u64>]) -> Result<Vec<Target>> {
        let mut hashes = std::mem::take(&mut self.hashes);
        hashes.sort_unstable();
        let mut is_duplicate = vec![false; blocks.len()];
        for pair in hashes.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            is_duplicate[pair[1].1 as usize] = true;
        }
        for (block, _) in blocks.iter().zip(is_duplicate).filter(|(_, is_duplicate)| *is_duplicate) {
            self.push(SnapshotList::Duplicates, block.start, block.end - block.start);
            self.flush(PART_BYTES)?;
        }
        self.flush(1)?;
        Ok(self.targets.into_list())
    }
}

/// Splits a range at multiples of `bytes`, so that no part ends inside one of Python's pools.
fn aligned_parts(range: Range<u64>, bytes: usize) -> impl Iterator<Item = Range<u64>> {
    let starts = (range.start - range.start % bytes as u64..range.end).step_by(bytes);
    starts.map(move |start| start.max(range.start)..range.end.min(start + bytes as u64))
}

/// Folds a 128-bit product, so that each bit of both inputs bears on each of the result.
#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
