//! Divides a process's memory into heap and roots, and has both scanned.

use std::collections::BTreeMap;
use std::ops::Range;

use memtrace_format::{Area, AreaKind, ModuleId, ProcessId, Record, SnapshotList, for_each_pair};
use memtrace_model::units::bytes;
use rangemap::RangeSet;

use crate::allocator_memory::{AllocatorMemory, find_allocator_memory, remove_all};
use crate::areas::{find_areas, registers_of};
use crate::error::Result;
use crate::image::{Image, KnownBlocks, MAIN_STACK};
use crate::memory::{Memory, Window};
use crate::modules::{LoadedModule, find_modules};
use crate::python_types;
use crate::scan::{ListSink, Piece, Scanner};
use crate::targets::Target;

/// Memory outside the heap is worth a note if it is larger than the heap, and than this.
const MIN_NOTED_BYTES: u64 = 16_000_000;

/// What is known once the lists have been sent.
pub struct Snapshot {
    /// Those that have roots or vtables. A module is its place in `modules`, counted from 1.
    areas: Vec<Area>,
    modules: Vec<LoadedModule>,
    /// `None` unless the whole heap was walked.
    free_bytes: Option<u64>,
    /// The names of Python's types, by address.
    python_types: BTreeMap<u64, Vec<u8>>,
    /// Says so if most of a process that was not recorded is no part of the heap.
    pub note: Option<String>,
}

impl Snapshot {
    /// The records that follow the lists. `define` gives a module its id in the trace.
    pub fn last_records(
        self,
        process: ProcessId,
        pause_ns: Option<u64>,
        mut define: impl FnMut(&LoadedModule) -> ModuleId,
    ) -> Vec<Record> {
        let mut ids = vec![None; self.modules.len()];
        let mut records = Vec::new();
        for mut area in self.areas {
            if let Some(index) = (area.module.0 as usize).checked_sub(1) {
                area.module = *ids[index].get_or_insert_with(|| define(&self.modules[index]));
            }
            records.push(Record::SnapshotArea { process, area });
        }
        records.extend(self.python_types.into_iter().map(|(address, name)| Record::SnapshotType {
            process,
            address,
            name,
        }));
        records.push(Record::SnapshotEnd { process, pause_ns, free_bytes: self.free_bytes });
        records
    }
}

/// Sends the lists of a snapshot to `sink`, in parts. Up to `max_helpers` further threads search large roots.
pub fn take(image: &Image, memory: &dyn Memory, max_helpers: usize, sink: ListSink) -> Result<Snapshot> {
    let window = &mut Window::new(memory);
    let modules = find_modules(image, memory);
    let areas = find_areas(image, &modules, window);
    let data: RangeSet<u64> =
        image.regions.iter().filter(|region| region.has_data).map(|region| region.range.clone()).collect();
    let mut anonymous = ranges_of(areas.iter().filter(|area| area.kind == AreaKind::Mapping));
    anonymous.remove(registers_of(image.threads.len()));
    let files = image.regions.iter().filter(|region| region.is_file()).map(|region| &region.range);
    remove_all(&mut anonymous, files.chain(image.memory_without_blocks.iter()));
    let allocator = find_allocator_memory(image, &modules, &areas, &anonymous, window)?;

    let managed: RangeSet<u64> = allocator.walked.union(&allocator.unwalked).collect();
    let outside_heap =
        |area: &Area| managed.gaps(&area.range).map(|range| Area { range, ..area.clone() }).collect::<Vec<_>>();
    let areas: Vec<_> = areas.iter().flat_map(outside_heap).collect();
    let mut roots: RangeSet<u64> = ranges_of(areas.iter()).intersection(&data).collect();
    remove_all(&mut roots, allocator.state.iter());
    let mut base_type_places = Vec::new();
    let mut watching_sink = |list, pairs: Vec<u8>| {
        if let Some(base_type) = image.python_base_type.filter(|_| list == SnapshotList::Pointers) {
            let _ = for_each_pair(&pairs, |place, address| {
                base_type_places.extend((address == base_type).then_some(place))
            });
        }
        sink(list, pairs)
    };
    let mut scanner = Scanner::new(targets(image, &areas, &allocator), &mut watching_sink);
    scanner.address_mask = image.architecture().address_mask;
    scanner.max_helpers = max_helpers;
    scanner.python_base_type = image.python_base_type;
    let is_always_needed =
        |area: &Area| area.kind == AreaKind::Stack || area.range == registers_of(image.threads.len());
    let mut is_needed: Vec<_> = areas.iter().map(is_always_needed).collect();
    // Each piece with the index of its area, if it is a root.
    let mut pieces: Vec<_> = allocator.unwalked.intersection(&data).map(|range| (range, None)).collect();
    for (index, area) in areas.iter().enumerate() {
        let overlap = |root: &Range<u64>| root.start.max(area.range.start)..root.end.min(area.range.end);
        pieces.extend(roots.overlapping(&area.range).map(|root| (overlap(root), Some(index))));
    }
    pieces.sort_by_key(|(range, _)| range.start);

    let blocks = allocator.heap.as_ref().map_or(&[][..], |heap| &heap.blocks);
    let mut upcoming = blocks.iter().peekable();
    for (range, area) in pieces {
        while let Some(block) = upcoming.next_if(|block| block.start < range.start) {
            scanner.scan(block.clone(), Piece::Block, window)?;
        }
        let has_pointer = scanner.scan(range, if area.is_some() { Piece::Root } else { Piece::Heap }, window)?;
        area.inspect(|&index| is_needed[index] |= has_pointer);
    }
    for block in upcoming {
        scanner.scan(block.clone(), Piece::Block, window)?;
    }
    let registers = image.threads.iter().map(|thread| &thread.registers).chain([&image.kernel_words]);
    for (index, words) in registers.enumerate() {
        scanner.scan_registers(registers_of(index), words)?;
    }
    for target in scanner.finish(blocks)? {
        target.module_area.inspect(|&index| is_needed[index] |= target.is_hit);
    }

    let note = outside_note(image, anonymous.intersection(&roots), blocks, memory)?;
    let areas = areas.into_iter().zip(is_needed).filter(|(_, is_needed)| *is_needed).map(|(area, _)| area).collect();
    let free_bytes = allocator.heap.filter(|_| !allocator.has_other_allocator).map(|heap| heap.free_bytes);
    Ok(Snapshot { areas, modules, free_bytes, python_types: python_types::find(&base_type_places, memory), note })
}

fn ranges_of<'a>(areas: impl Iterator<Item = &'a Area>) -> RangeSet<u64> {
    areas.map(|area| area.range.clone()).collect()
}

fn targets(image: &Image, areas: &[Area], allocator: &AllocatorMemory) -> Vec<Target> {
    let mut heap = RangeSet::new();
    let mut static_arenas = RangeSet::new();
    if image.known_blocks != KnownBlocks::Partial {
        // A block that was never touched lies in a region without data.
        let regions = image.regions.iter().filter(|region| region.is_writable);
        heap.extend(regions.map(|region| region.range.clone()));
        if image.may_have_static_arena {
            static_arenas.clone_from(&heap);
        }
        let other_uses = areas.iter().filter(|area| area.kind == AreaKind::Module).map(|area| &area.range);
        let stacks = image.regions.iter().filter(|region| region.path == MAIN_STACK && !image.may_have_static_arena);
        let without_blocks = image.memory_without_blocks.iter().chain(image.recorder_memory.iter());
        remove_all(&mut heap, other_uses.chain(without_blocks).chain(stacks.map(|region| &region.range)));
    }
    heap.extend(allocator.walked.iter().cloned());
    let target = |range, module_area, may_have_blocks| Target { range, module_area, may_have_blocks, is_hit: false };
    let mut targets: Vec<_> = heap.into_iter().map(|range| target(range, None, true)).collect();
    for (index, area) in areas.iter().enumerate().filter(|(_, area)| area.kind == AreaKind::Module) {
        let overlap = |range: &Range<u64>| range.start.max(area.range.start)..range.end.min(area.range.end);
        targets.extend(static_arenas.overlapping(&area.range).map(|range| target(overlap(range), Some(index), true)));
        targets.extend(static_arenas.gaps(&area.range).map(|range| target(range, Some(index), false)));
    }
    targets
}

fn outside_note(
    image: &Image,
    outside: impl Iterator<Item = Range<u64>>,
    blocks: &[Range<u64>],
    memory: &dyn Memory,
) -> Result<Option<String>> {
    if image.known_blocks != KnownBlocks::Partial {
        return Ok(None);
    }
    let size_of = |ranges: &[Range<u64>]| ranges.iter().map(|range| range.end - range.start).sum::<u64>();
    let outside_bytes = outside.map(|range| Ok(size_of(&memory.touched(range)?))).sum::<Result<u64>>()?;
    let is_noted = outside_bytes > MIN_NOTED_BYTES.max(size_of(blocks));
    Ok(is_noted.then(|| {
        format!(
            "{} of its memory lies outside glibc's heap, in mappings of its own or of another allocator; who holds that \
             is not known",
            bytes(outside_bytes)
        )
    }))
}
