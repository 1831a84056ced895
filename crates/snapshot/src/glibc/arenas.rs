//! Finds the arenas, and the spans of memory that they have.

use std::ops::Range;

use super::chunk::{FLAGS, HEADER_BYTES, SIZE_OFFSET};
use crate::arch::PAGE_BYTES;
use crate::error::{Error, Result};
use crate::image::Image;
use crate::memory::Window;
use crate::modules::LoadedModule;

// The fields of `struct malloc_state`.
const FLAGS_OFFSET: u64 = 4;
const FAST_BINS: Range<u64> = 16..96;
const TOP_OFFSET: u64 = 96;
/// The last bin is never used, and so always points at itself.
const LAST_BIN_OFFSET: u64 = 2128;
const NEXT_OFFSET: u64 = 2160;
const SYSTEM_BYTES_OFFSET: u64 = 2184;
const ARENA_BYTES: u64 = 2200;
const IS_NOT_CONTIGUOUS: u64 = 2;

/// A span of a thread's arena is aligned to this, and starts with its arena, the previous span and its size.
const SPAN_ALIGNMENT: u64 = 64 << 20;
const MAX_SPAN_HEADER_BYTES: u64 = 64;
/// Real processes have eight arenas for each core at most, and this many spans are 64 TiB.
const MAX_ARENAS: usize = 1 << 14;
const MAX_SPANS: usize = 1 << 20;

pub struct Span {
    /// All of its memory, with its header.
    pub range: Range<u64>,
    pub first_chunk: u64,
    /// The free chunk at the end of an arena's newest span. An older span ends in a chunk of size 0.
    pub top: Option<u64>,
}

pub struct Arenas {
    /// The first lies among glibc's globals.
    addresses: Vec<u64>,
    /// In order of address.
    pub spans: Vec<Span>,
}

impl Arenas {
    pub fn find(image: &Image, modules: &[LoadedModule], window: &mut Window) -> Result<Self> {
        // A static program has glibc in it.
        let program = || modules.iter().find(|module| module.range.contains(&image.entry_point));
        let module = modules.iter().find(|module| module.is_glibc()).or_else(program).ok_or(Error::NoGlibcHeap)?;
        let mut candidates = Vec::new();
        for region in image.regions.iter().filter(|region| region.is_writable && region.is_file()) {
            if module.range.contains(&region.range.start) {
                window.for_each_word(region.range.clone(), |place, word| {
                    if word.wrapping_add(HEADER_BYTES) == place {
                        candidates.push(place.wrapping_sub(LAST_BIN_OFFSET));
                    }
                })?;
            }
        }
        let addresses = candidates.into_iter().find_map(|main| ring_from(main, window)).ok_or(Error::NoGlibcHeap)?;
        let mut spans = Vec::from_iter(main_span(addresses[0], window)?);
        for &arena in &addresses[1..] {
            add_thread_spans(arena, window, &mut spans)?;
        }
        spans.sort_by_key(|span| span.range.start);
        match spans.windows(2).find(|pair| pair[0].range.end > pair[1].range.start) {
            Some(pair) => Err(Error::Damaged(pair[1].range.start)),
            None => Ok(Self { addresses, spans }),
        }
    }

    /// The main arena's `malloc_state`. It is no root: it points at free chunks, whose headers overlap the ends of blocks.
    pub fn main_state(&self) -> Range<u64> {
        self.addresses[0]..self.addresses[0] + ARENA_BYTES
    }

    /// The places that hold the first chunk of each fast bin.
    pub fn fast_bins(&self) -> impl Iterator<Item = u64> {
        self.addresses.iter().flat_map(|&arena| FAST_BINS.step_by(8).map(move |offset| arena + offset))
    }
}

/// All arenas, if they form a ring through this address, and the others lie at the start of a span.
fn ring_from(main: u64, window: &mut Window) -> Option<Vec<u64>> {
    let mut ring = vec![main];
    loop {
        let next = window.word(ring[ring.len() - 1].checked_add(NEXT_OFFSET)?).ok()?;
        if next == main {
            return Some(ring);
        }
        let is_arena = next % SPAN_ALIGNMENT <= MAX_SPAN_HEADER_BYTES && window.word(span_of(next)) == Ok(next);
        if !is_arena || ring.len() == MAX_ARENAS {
            return None;
        }
        ring.push(next);
    }
}

fn span_of(address: u64) -> u64 {
    address & !(SPAN_ALIGNMENT - 1)
}

/// `None` if the arena has never had a block.
fn main_span(arena: u64, window: &mut Window) -> Result<Option<Span>> {
    let system_bytes = window.word(arena + SYSTEM_BYTES_OFFSET)?;
    if system_bytes == 0 {
        return Ok(None);
    }
    if (window.word(arena)? >> (8 * FLAGS_OFFSET)) & IS_NOT_CONTIGUOUS != 0 {
        return Err(Error::ForeignBreak);
    }
    let top = window.word(arena + TOP_OFFSET)?;
    let top_size = window.word(top.wrapping_add(SIZE_OFFSET)).map_err(|_| Error::Damaged(arena))? & !FLAGS;
    let end = top.checked_add(top_size).filter(|end| end % PAGE_BYTES == 0);
    let start = end.and_then(|end| end.checked_sub(system_bytes)).filter(|&start| start <= top);
    let (start, end) = start.zip(end).ok_or(Error::Damaged(top))?;
    let first_chunk = start.next_multiple_of(HEADER_BYTES);
    Ok(Some(Span { range: first_chunk..end, first_chunk, top: Some(top) }).filter(|span| !span.range.is_empty()))
}

fn add_thread_spans(arena: u64, window: &mut Window, spans: &mut Vec<Span>) -> Result<()> {
    let header_bytes = arena - span_of(arena);
    let mut top = Some(window.word(arena + TOP_OFFSET)?);
    let mut start = span_of(top.unwrap_or(0));
    loop {
        if window.word(start) != Ok(arena) || spans.len() == MAX_SPANS {
            return Err(Error::Damaged(arena));
        }
        let (previous, size) = (window.word(start + 8)?, window.word(start + 16)?);
        if !(PAGE_BYTES..=SPAN_ALIGNMENT).contains(&size) || previous != span_of(previous) {
            return Err(Error::Damaged(start));
        }
        let is_first = start == span_of(arena);
        let first_chunk = if is_first { arena + ARENA_BYTES } else { start + header_bytes };
        let first_chunk = first_chunk.next_multiple_of(HEADER_BYTES);
        spans.push(Span { range: start..start + size, first_chunk, top: top.take() });
        if is_first {
            return Ok(());
        }
        start = previous;
    }
}
