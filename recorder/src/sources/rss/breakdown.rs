//! Finds out whose a process's anonymous pages are.
//!
//! `smaps` would tell, but it holds the process's memory lock for a whole mapping, which can stall the process.
//! `pagemap` lets go every 2 MB. So the pages of the program's own mappings, its stacks and its global data are counted
//! there, and the rest is taken to be the allocator's. That includes the arenas of an allocator that reports its blocks,
//! and in a forked child the heap that it has inherited, which a reader can tell from the parent's.

use std::cmp::Reverse;
use std::ops::Range;

use memtrace_format::{ProcessId, Record, StackId};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use crate::processes::{HeapView, ProcessMemory};
use crate::procfs::{Inspector, Mapping};
use crate::trace::TraceWriter;

/// For a new breakdown, anonymous memory must have changed by this many bytes and by this many percent.
const MIN_CHANGE_BYTES: u64 = 1 << 20;
const MIN_CHANGE_PERCENT: u64 = 1;
/// Counting the pages of more address space would keep the rings waiting.
const MAX_COUNTED_BYTES: u64 = 8 << 30;
const MAX_GUARD_BYTES: u64 = 64 << 10;
/// What seems to be a larger thread stack may be one that the kernel has merged with a mapping above it.
const MAX_STACK_BYTES: u64 = 8 << 20;
/// Up to this size, the mapping after a file's data is taken for its `.bss` without a look at the file's headers.
const MAX_UNCHECKED_BSS_BYTES: u64 = 128 << 10;
/// The heaps of glibc's further arenas start at multiples of this. The unused end of one looks like a guard.
const GLIBC_HEAP_ALIGNMENT: u64 = 64 << 20;
/// The stacks whose resident mappings are listed one by one.
const MAX_LISTED_STACKS: usize = 16;

/// Anonymous resident bytes. All parts are 0 if they can no longer be told apart.
#[derive(Default)]
pub struct RssBreakdown {
    allocator: u64,
    /// In the mappings that the process has made itself.
    mappings: u64,
    /// Stacks, global data, inherited mappings, and pages whose owner is uncertain.
    other: u64,
    /// The largest parts of `mappings`.
    by_stack: Vec<ResidentMappings>,
}

/// The direct mappings that were made at one stack.
struct ResidentMappings {
    /// The start of the first of them.
    address: u64,
    bytes: u64,
}

impl RssBreakdown {
    pub fn write(self, process: ProcessId, writer: &mut TraceWriter) {
        let Self { allocator, mappings, other, by_stack } = self;
        writer.write(Record::RssBreakdown { process, allocator, mappings, other });
        for ResidentMappings { address, bytes } in by_stack {
            writer.write(Record::ResidentMappings { process, address, bytes });
        }
    }
}

#[derive(Default)]
pub struct BreakdownSampler {
    /// The anonymous bytes at the last attempt.
    last_anonymous: u64,
    last_arena_stack_count: usize,
    /// The last breakdown in the file is one with figures.
    has_figures: bool,
}

impl BreakdownSampler {
    pub fn sample_if_due(
        &mut self,
        anonymous: u64,
        heap: &HeapView,
        inspector: &dyn Inspector,
    ) -> Option<RssBreakdown> {
        let min_change = MIN_CHANGE_BYTES.max(anonymous * MIN_CHANGE_PERCENT / 100);
        let arena_stack_count = heap.memory.arenas.stack_count();
        let has_changed =
            anonymous.abs_diff(self.last_anonymous) >= min_change || arena_stack_count != self.last_arena_stack_count;
        // In any other heap, the blocks from before the recording would pass for free space.
        let is_heap_known = heap.is_recorded_from_start || heap.has_recorded_ancestors;
        if !is_heap_known || !has_changed {
            return None;
        }
        let pid = heap.local_pid?;
        self.last_anonymous = anonymous;
        self.last_arena_stack_count = arena_stack_count;
        let all_mappings = inspector.mappings(pid);
        if all_mappings.is_empty() {
            return None;
        }
        let module_end = |start| inspector.module_end(pid, start);
        let ranges = CountedRanges::find(&all_mappings, &heap.memory, &heap.recorder_memory, &module_end);
        if ranges.total_bytes() > MAX_COUNTED_BYTES {
            return std::mem::take(&mut self.has_figures).then(RssBreakdown::default);
        }
        let in_others = inspector.residency(pid, &ranges.stacks_and_data)?;
        let mut uncertain = in_others.uncertain;
        let mut by_stack = Vec::new();
        for pages in ranges.direct_mappings.values() {
            let residency = inspector.residency(pid, pages)?;
            uncertain += residency.uncertain;
            if residency.anonymous > 0 {
                by_stack.push(ResidentMappings { address: pages.first()?.start, bytes: residency.anonymous });
            }
        }
        let mappings = by_stack.iter().map(|resident| resident.bytes).sum::<u64>().min(anonymous);
        let other = (in_others.anonymous + uncertain).min(anonymous - mappings);
        by_stack.sort_by_key(|resident| Reverse(resident.bytes));
        by_stack.truncate(MAX_LISTED_STACKS);
        self.has_figures = true;
        Some(RssBreakdown { allocator: anonymous - mappings - other, mappings, other, by_stack })
    }
}

/// Gives the end of the binary that is loaded at an address.
type ModuleEnd<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// The addresses whose pages are not the allocator's.
#[derive(Default)]
struct CountedRanges {
    direct_mappings: FxHashMap<StackId, RangeSet<u64>>,
    stacks_and_data: RangeSet<u64>,
}

impl CountedRanges {
    fn find(
        all_mappings: &[Mapping],
        memory: &ProcessMemory,
        recorder_memory: &RangeSet<u64>,
        module_end: ModuleEnd,
    ) -> Self {
        let mut ranges = Self::default();
        let own_mappings = memory.arenas.own_mappings();
        // Shared memory has an inode too, and no anonymous pages.
        let can_be_anonymous =
            |mapping: &Mapping| mapping.is_accessible && (mapping.inode == 0 || mapping.is_private_data);
        for (index, mapping) in all_mappings.iter().enumerate().filter(|(_, mapping)| can_be_anonymous(mapping)) {
            let cut = |range: &Range<u64>| range.start.max(mapping.range.start)..range.end.min(mapping.range.end);
            for (range, &stack) in own_mappings.overlapping(&mapping.range) {
                if !memory.arenas.is_arena(stack) {
                    ranges.direct_mappings.entry(stack).or_default().insert(cut(range));
                }
            }
            // Once the process's own mappings are taken out below, this leaves the inherited ones.
            ranges.stacks_and_data.extend(memory.anonymous_mappings().overlapping(&mapping.range).map(cut));
            ranges.stacks_and_data.extend(stack_or_data(mapping, &all_mappings[..index], module_end));
        }
        for range in own_mappings.iter().map(|(range, _)| range).chain(recorder_memory.iter()) {
            ranges.stacks_and_data.remove(range.clone());
        }
        ranges
    }

    fn total_bytes(&self) -> u64 {
        let sets = self.direct_mappings.values().chain([&self.stacks_and_data]);
        sets.flat_map(RangeSet::iter).map(|range| range.end - range.start).sum()
    }
}

/// The part of a mapping that is a stack or global data. One without a name is known by the mapping just below it:
/// `.bss` follows a file's data, and a thread's stack lies above its guard. The kernel may have merged either with
/// large blocks above it.
fn stack_or_data(mapping: &Mapping, earlier: &[Mapping], module_end: ModuleEnd) -> Option<Range<u64>> {
    let is_file_data = |mapping: &Mapping| mapping.inode != 0 && mapping.is_private_data;
    let is_guard =
        |mapping: &Mapping| !mapping.is_accessible && mapping.range.end - mapping.range.start <= MAX_GUARD_BYTES;
    let Range { start, end } = mapping.range;
    if is_file_data(mapping) || mapping.is_main_stack() {
        return Some(start..end);
    }
    let below = earlier.last().filter(|previous| previous.range.end == start && mapping.path.is_empty())?;
    let limit = if is_file_data(below) {
        // The later segments of a small file start in its first page too.
        let segments = earlier.iter().rev().take_while(|other| other.inode == below.inode || !other.is_accessible);
        let first = segments.filter(|other| other.inode == below.inode && other.offset == 0).last();
        first.filter(|_| end - start > MAX_UNCHECKED_BSS_BYTES).and_then(|first| module_end(first.range.start))
    } else if is_guard(below) && !start.is_multiple_of(GLIBC_HEAP_ALIGNMENT) {
        Some(start + MAX_STACK_BYTES)
    } else {
        return None;
    };
    Some(start..end.min(limit.unwrap_or(end))).filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_and_global_data_are_told_from_the_allocators_memory() {
        let maps = "00001000-00002000 r-xp 00000000 08:01 7 /app\n\
                    00002000-00003000 rw-p 00001000 08:01 7 /app\n\
                    00003000-00005000 rw-p 00000000 00:00 0\n\
                    00005000-00009000 rw-p 00000000 00:00 0 [heap]\n\
                    00010000-00020000 rw-p 00000000 00:00 0\n\
                    00020000-00021000 ---p 00000000 00:00 0\n\
                    00021000-01000000 rw-p 00000000 00:00 0\n\
                    02000000-02001000 r-xp 00000000 08:01 8 /late.so\n\
                    02001000-02002000 rw-p 00000000 08:01 8 /late.so\n\
                    02002000-03fff000 rw-p 00000000 00:00 0\n\
                    03fff000-04000000 ---p 00000000 00:00 0\n\
                    04000000-05000000 rw-p 00000000 00:00 0\n\
                    7f000000-7f008000 rw-p 00000000 00:00 0 [stack]";
        let mappings: Vec<_> = maps.lines().map(|line| Mapping::parse(line.as_bytes()).unwrap()).collect();
        let set = |start, end| RangeSet::from_iter(std::iter::once(start..end));
        let mut memory = ProcessMemory::default();
        memory.arenas.map(0x1f000..0x21000, StackId(1));
        let module_end = |start| (start == 0x200_0000).then_some(0x200_5000);
        let ranges = CountedRanges::find(&mappings, &memory, &set(0x4000, 0x5000), &module_end);

        assert_eq!(ranges.direct_mappings[&StackId(1)], set(0x1f000, 0x20000), "the part without access is left out");
        let expected = [0x2000..0x4000, 0x21000..0x821000, 0x200_1000..0x200_5000, 0x7f00_0000..0x7f00_8000];
        assert_eq!(ranges.stacks_and_data, RangeSet::from_iter(expected));
    }
}
