//! Steps from chunk to chunk, and checks each against its neighbour.

use std::ops::Range;

use rangemap::RangeSet;

use super::arenas::{Arenas, Span};
use super::caches::UsedChunks;
use super::chunk::{FLAGS, HEADER_BYTES, IS_MAPPED, MIN_CHUNK_BYTES, PREVIOUS_IN_USE, SIZE_OFFSET};
use crate::arch::PAGE_BYTES;
use crate::error::{Error, Result};
use crate::memory::Window;

pub struct Heap {
    /// The usable bytes of each block that is in use, in order of address.
    pub blocks: Vec<Range<u64>>,
    /// The large blocks that are mappings of their own, with their headers.
    pub mapped_chunks: Vec<Range<u64>>,
    /// The bytes of the spans that are in no used chunk. They need not be resident.
    pub free_bytes: u64,
}

/// `other_memory` is where mapped chunks can be.
pub fn walk(arenas: &Arenas, other_memory: &RangeSet<u64>, window: &mut Window) -> Result<Heap> {
    let mut chunks = UsedChunks::default();
    for span in &arenas.spans {
        walk_span(span, window, &mut chunks)?;
    }
    let mut blocks = chunks.without_cached(arenas, window)?;
    let span_bytes: u64 = arenas.spans.iter().map(|span| span.range.end - span.first_chunk).sum();
    let used_bytes: u64 = blocks.iter().map(|block| block.end - block.start + SIZE_OFFSET).sum();

    let mut mapped_chunks = Vec::new();
    for range in other_memory.iter() {
        find_mapped_chunks(range, window, &mut mapped_chunks)?;
    }
    for chunk in mapped_chunks.iter() {
        blocks.push(chunk.start + HEADER_BYTES..chunk.end);
    }
    // Both parts are in order, which this sort makes use of.
    blocks.sort_by_key(|block| block.start);
    Ok(Heap { blocks, mapped_chunks, free_bytes: span_bytes.saturating_sub(used_bytes) })
}

fn walk_span(span: &Span, window: &mut Window, chunks: &mut UsedChunks) -> Result<()> {
    let last_chunk = span.top.unwrap_or(span.range.end - HEADER_BYTES);
    let mut chunk = span.first_chunk;
    let mut header = window.word(chunk + SIZE_OFFSET)?;
    while chunk != last_chunk {
        let size = header & !FLAGS;
        let next = chunk.saturating_add(size);
        if span.top.is_none() && next == last_chunk {
            // It is a fence, which keeps the last real chunk from being merged with what follows.
            return Ok(());
        }
        if size == HEADER_BYTES && span.top.is_some() {
            return Err(Error::ForeignBreak);
        }
        if size < MIN_CHUNK_BYTES || !size.is_multiple_of(HEADER_BYTES) || header & IS_MAPPED != 0 || next > last_chunk
        {
            return Err(Error::Damaged(chunk));
        }
        let first_word = window.word(chunk + HEADER_BYTES)?;
        header = window.word(next + SIZE_OFFSET)?;
        if header & PREVIOUS_IN_USE != 0 {
            // A block may also use the first word of the next chunk.
            chunks.push(chunk + HEADER_BYTES..next + SIZE_OFFSET, first_word);
        } else if window.word(next)? != size {
            return Err(Error::Damaged(chunk));
        }
        chunk = next;
    }
    Ok(())
}

/// A mapped chunk starts a page, has no previous one, and fills whole pages.
fn find_mapped_chunks(range: &Range<u64>, window: &mut Window, chunks: &mut Vec<Range<u64>>) -> Result<()> {
    let mut page = range.start;
    for touched in window.memory.touched(range.clone())? {
        page = page.max(touched.start).next_multiple_of(PAGE_BYTES);
        while page.saturating_add(HEADER_BYTES) <= touched.end {
            let header = window.word(page + SIZE_OFFSET)?;
            let size = header & !FLAGS;
            let fits = size > 0 && size <= range.end - page;
            if header % PAGE_BYTES == IS_MAPPED && fits && window.word(page)? == 0 {
                chunks.push(page..page + size);
                page += size;
            } else {
                page += PAGE_BYTES;
            }
        }
    }
    Ok(())
}
