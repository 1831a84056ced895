//! Tells which of a process's own mappings are the arenas of an allocator that reports its blocks.
//!
//! Such an allocator calls `mmap` as the rest of the program does. A mapping is an arena once a reported block lies in
//! it, and so is every other that was made at the same stack, since a sampled heap does not show a block in each.

use std::ops::Range;

use memtrace_format::StackId;
use rangemap::RangeMap;
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Arenas {
    /// The stack of each mapping that this process has made. Those that it has inherited are not here.
    stacks: RangeMap<u64, StackId>,
    /// The size of all of those.
    mapped_bytes: u64,
    arena_stacks: FxHashSet<StackId>,
    /// The arena of the last block, which spares most blocks a look-up.
    last_arena: Range<u64>,
}

impl Arenas {
    /// Panics on an empty range.
    pub fn map(&mut self, pages: Range<u64>, stack: StackId) {
        self.mapped_bytes += pages.end - pages.start - self.bytes_within(&pages);
        self.stacks.insert(pages, stack);
        self.last_arena = 0..0;
    }

    /// Panics on an empty range.
    pub fn unmap(&mut self, pages: Range<u64>) {
        self.mapped_bytes -= self.bytes_within(&pages);
        self.stacks.remove(pages);
    }

    fn bytes_within(&self, pages: &Range<u64>) -> u64 {
        self.stacks.overlapping(pages).map(|(own, _)| own.end.min(pages.end) - own.start.max(pages.start)).sum()
    }

    pub fn mapped_bytes(&self) -> u64 {
        self.mapped_bytes
    }

    pub fn note_reported_block(&mut self, address: u64) {
        if !self.last_arena.contains(&address)
            && let Some((pages, &stack)) = self.stacks.get_key_value(&address)
        {
            self.last_arena = pages.clone();
            self.arena_stacks.insert(stack);
        }
    }

    /// Moves its stacks out of the way of the ids that the trace is about to use again. They are only compared.
    pub fn retire_stacks(&mut self) {
        let retire = |stack: &StackId| StackId(stack.0 | 1 << 31);
        self.stacks = self.stacks.iter().map(|(pages, stack)| (pages.clone(), retire(stack))).collect();
        self.arena_stacks = self.arena_stacks.iter().map(retire).collect();
    }

    /// It grows whenever more mappings turn out to be arenas.
    pub fn stack_count(&self) -> usize {
        self.arena_stacks.len()
    }

    /// The mappings that the process has made, among them the arenas.
    pub fn own_mappings(&self) -> &RangeMap<u64, StackId> {
        &self.stacks
    }

    pub fn is_arena(&self, stack: StackId) -> bool {
        self.arena_stacks.contains(&stack)
    }
}
