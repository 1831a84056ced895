//! One process's anonymous mappings, and the blocks and pages that it is in the middle of releasing.
//!
//! A `free` is published before the allocator runs. That is not possible for `realloc`, `munmap` and `mremap`, since
//! only their return tells whether they have released anything. By then another thread may have been given the same
//! address, and its allocation would come before the release. So such a call first announces a *pending free*, and
//! settles it when it returns. If the address is reused in between, that proves the release, and it is written just
//! before the reuse. Neither thread has to wait for the other.

use std::ops::Range;

use memtrace_format::{Record, StackId, ThreadId};
use rangemap::RangeSet;

use super::arenas::Arenas;
use crate::trace::TraceWriter;

/// No allocator gives a smaller block a mapping of its own.
const MIN_MAPPED_BLOCK_BYTES: u64 = 64 << 10;

/// Blocks lie in pages, so the reuse of one says nothing about the other.
#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Block,
    Pages,
}

struct PendingFree {
    thread: ThreadId,
    resource: Resource,
    /// For a block, only its first byte.
    range: Range<u64>,
}

fn first_byte(address: u64) -> Range<u64> {
    address..address.saturating_add(1)
}

#[derive(Default)]
pub struct ProcessMemory {
    /// The oldest comes first.
    pending_frees: Vec<PendingFree>,
    /// This is kept because `mremap` does not say what kind of pages it moves.
    anonymous: RangeSet<u64>,
    pub arenas: Arenas,
    /// The pages that allocators other than glibc's have mapped in this process, and not in an ancestor.
    pub allocator_mappings: RangeSet<u64>,
}

impl ProcessMemory {
    /// The pages that the process has mapped anonymously itself, and not through its allocator.
    pub fn anonymous_mappings(&self) -> &RangeSet<u64> {
        &self.anonymous
    }

    /// Takes over the mappings of the process that has forked this one.
    pub fn inherit_mappings(&mut self, anonymous: RangeSet<u64>) {
        self.anonymous = anonymous;
    }

    /// A child announces itself some time after the fork, so it may have taken over a mapping that its parent made later.
    /// Both have the same layout, and the child's next large block from malloc lands just there.
    #[inline(always)]
    pub fn note_malloc_block(&mut self, address: u64, size: u64) {
        if size >= MIN_MAPPED_BLOCK_BYTES {
            self.disinherit(address..address.saturating_add(size));
        }
    }

    #[cold]
    fn disinherit(&mut self, block: Range<u64>) {
        if !block.is_empty() && self.anonymous.overlaps(&block) && !self.arenas.own_mappings().overlaps(&block) {
            self.anonymous.remove(block);
        }
    }

    pub fn has_pending_frees(&self) -> bool {
        self.pending_frees.iter().any(|pending| pending.resource == Resource::Block)
    }

    /// The thread has begun a call that may free the block.
    pub fn begin_free(&mut self, thread: ThreadId, address: u64) {
        self.pending_frees.push(PendingFree { thread, resource: Resource::Block, range: first_byte(address) });
    }

    /// The thread has begun a call that may unmap the pages.
    pub fn begin_unmap(&mut self, thread: ThreadId, pages: Range<u64>) {
        self.pending_frees.push(PendingFree { thread, resource: Resource::Pages, range: pages });
    }

    /// The thread's latest call has released what it announced.
    pub fn commit(&mut self, thread: ThreadId, writer: &mut TraceWriter) {
        if let Some(pending) = self.take_latest(|pending| pending.thread == thread) {
            self.release(pending, writer);
        }
    }

    /// The thread's latest call has released nothing.
    pub fn cancel(&mut self, thread: ThreadId) {
        self.take_latest(|pending| pending.thread == thread);
    }

    /// Writes the pending frees that a new block proves to have happened. A free of the same address has, since the
    /// address is in use again. So has a free by the same thread, since the new block is the result of its `realloc`.
    #[inline(always)]
    pub fn settle_before_alloc(&mut self, thread: ThreadId, address: u64, writer: &mut TraceWriter) {
        if !self.pending_frees.is_empty() {
            self.settle_before(thread, Resource::Block, first_byte(address), writer);
        }
    }

    /// Does the same for new pages.
    pub fn settle_before_map(&mut self, thread: ThreadId, pages: Range<u64>, writer: &mut TraceWriter) {
        self.settle_before(thread, Resource::Pages, pages, writer);
    }

    #[cold]
    fn settle_before(&mut self, thread: ThreadId, resource: Resource, new: Range<u64>, writer: &mut TraceWriter) {
        let is_proven = |pending: &PendingFree| {
            let overlaps = pending.range.start < new.end && new.start < pending.range.end;
            pending.resource == resource && (pending.thread == thread || overlaps)
        };
        while let Some(pending) = self.take_latest(is_proven) {
            self.release(pending, writer);
        }
    }

    /// Calls can nest, as when an allocator's resize calls `munmap`, so the latest one ends first.
    fn take_latest(&mut self, matches: impl Fn(&PendingFree) -> bool) -> Option<PendingFree> {
        let index = self.pending_frees.iter().rposition(matches)?;
        Some(self.pending_frees.remove(index))
    }

    fn release(&mut self, pending: PendingFree, writer: &mut TraceWriter) {
        match pending.resource {
            Resource::Block => writer.free(pending.thread, pending.range.start),
            Resource::Pages => self.unmap(pending.thread, pending.range, writer),
        }
    }

    /// Writes a new anonymous mapping.
    pub fn map(&mut self, thread: ThreadId, pages: Range<u64>, stack: StackId, writer: &mut TraceWriter) {
        if !pages.is_empty() {
            writer.write_for(thread, Record::Map { address: pages.start, length: pages.end - pages.start, stack });
            self.arenas.map(pages.clone(), stack);
            self.anonymous.insert(pages);
        }
    }

    /// Writes that pages are gone, if any of them were mapped anonymously.
    pub fn unmap(&mut self, thread: ThreadId, pages: Range<u64>, writer: &mut TraceWriter) {
        if !pages.is_empty() && self.anonymous.overlaps(&pages) {
            writer.write_for(thread, Record::Unmap { address: pages.start, length: pages.end - pages.start });
            self.arenas.unmap(pages.clone());
            self.anonymous.remove(pages);
        }
    }
}
