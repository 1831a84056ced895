//! Finds the memory that a process's allocators manage, which holds no roots.

use std::ops::Range;

use memtrace_format::{Area, AreaKind};
use rangemap::RangeSet;

use crate::error::{Error, Result};
use crate::glibc::{self, Arenas, Heap};
use crate::image::{Image, KnownBlocks};
use crate::memory::Window;
use crate::modules::LoadedModule;

/// The memory that allocators manage. A pointer in it counts only if it lies in a block.
#[derive(Default)]
pub struct AllocatorMemory {
    /// Where glibc's blocks are known.
    pub walked: RangeSet<u64>,
    pub heap: Option<Heap>,
    /// Where only the trace knows the blocks.
    pub unwalked: RangeSet<u64>,
    /// The allocator's own state, among a binary's globals.
    pub state: Option<Range<u64>>,
    /// The process has another allocator, so glibc's free bytes are not its total.
    pub has_other_allocator: bool,
}

/// `anonymous` is the memory that has no known use. Fails only if the trace does not have the blocks itself.
pub fn find_allocator_memory(
    image: &Image,
    modules: &[LoadedModule],
    areas: &[Area],
    anonymous: &RangeSet<u64>,
    window: &mut Window,
) -> Result<AllocatorMemory> {
    let other = modules.iter().find(|module| module.is_allocator());
    let needs_walk = image.known_blocks == KnownBlocks::Partial;
    if let Some(module) = other.filter(|_| needs_walk) {
        return Err(Error::OtherAllocator(module.file_name()));
    }
    let has_other_allocator = other.is_some() || image.has_unwalked_allocator;
    // Where the other allocator's blocks are not all known, any word in its memory may hold one of glibc's.
    let unwalked = if needs_walk { RangeSet::new() } else { image.allocator_memory.clone() };
    let mut found = AllocatorMemory { unwalked, has_other_allocator, ..AllocatorMemory::default() };
    let walked = Arenas::find(image, modules, window).and_then(|arenas| {
        found.state = Some(arenas.main_state());
        found.walked = arenas.spans.iter().map(|span| span.range.clone()).collect();
        let mut rest = anonymous.clone();
        remove_all(&mut rest, found.walked.iter().chain(found.unwalked.iter()));
        glibc::walk(&arenas, &rest, window)
    });
    let heaps = image.regions.iter().filter(|region| region.path == b"[heap]");
    let mut heaps: RangeSet<u64> = heaps.map(|region| region.range.clone()).collect();
    // Where glibc moves the break, the rest of the heap may be the program's own.
    let is_break_glibcs = match walked {
        Ok(_) => heaps.intersection(&found.walked).next().is_some(),
        Err(ref error) => *error == Error::ForeignBreak,
    };
    match walked {
        Ok(heap) => {
            found.walked.extend(heap.mapped_chunks.iter().cloned());
            found.heap = Some(heap);
        }
        Err(error) if needs_walk => return Err(error),
        // What the program has taken for itself holds roots, and cannot be told from the rest.
        Err(Error::ForeignBreak) => found.walked.clear(),
        Err(_) => found.unwalked.extend(std::mem::take(&mut found.walked)),
    }
    // tcmalloc, musl and a static glibc grow the heap with sbrk.
    let may_use_break = image.has_unwalked_allocator || other.is_some_and(LoadedModule::is_break_allocator);
    if may_use_break && !is_break_glibcs && !needs_walk {
        // A static glibc takes its first thread's variables from there too, and some kernels count the end of `.bss` to it.
        let roots = areas.iter().filter(|area| matches!(area.kind, AreaKind::ThreadLocals | AreaKind::Module));
        remove_all(&mut heaps, roots.map(|area| &area.range));
        found.unwalked.extend(heaps);
    }
    remove_all(&mut found.unwalked, found.walked.iter());
    if image.known_blocks == KnownBlocks::Own {
        // Inherited blocks may be anywhere in it, and may hold the process's own.
        found.unwalked.clear();
    }
    Ok(found)
}

pub fn remove_all<'a>(set: &mut RangeSet<u64>, ranges: impl Iterator<Item = &'a Range<u64>>) {
    for range in ranges.filter(|range| !range.is_empty()) {
        set.remove(range.clone());
    }
}
