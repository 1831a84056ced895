//! Finds out whose a process's anonymous pages are.
//!
//! `smaps` would tell, but it holds the process's memory lock for a whole mapping, which can stall the process.
//! `pagemap` lets go every 2 MB. So the pages of the program's own mappings, its stacks and its global data are counted
//! there, and the rest is taken to be the allocator's. That includes the arenas of an allocator that reports its blocks,
//! and in a forked child the heap that it has inherited, which a reader can tell from the parent's.

use std::cell::LazyCell;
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
/// At a steady total, the pages are counted again after this long if the size of the mappings or what is shared has changed.
const RECOUNT_NS: u64 = 100_000_000;
/// `madvise` leaves no such sign, so a process with this many bytes of mappings is also counted at long intervals.
const MIN_QUIET_RECOUNT_BYTES: u64 = 4 << 20;
const QUIET_RECOUNT_NS: u64 = 5_000_000_000;
/// Counting the pages of more address space would keep the rings waiting.
const MAX_COUNTED_BYTES: u64 = 8 << 30;
const MAX_GUARD_BYTES: u64 = 64 << 10;
/// What seems to be a larger thread stack may be one that the kernel has merged with a mapping above it, so its
/// thread is asked for.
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

/// What is known of a process's anonymous pages without counting them.
#[derive(Clone, Copy, Default)]
pub struct AnonymousMemory {
    pub bytes: u64,
    /// `pagemap` shows a page that was only read like one that a fork shares, although the first is not resident. This
    /// bounds the second kind.
    pub max_shared_bytes: u64,
}

/// The state of a process at an attempt to count.
#[derive(Default)]
struct Attempt {
    time_ns: u64,
    memory: AnonymousMemory,
    mapped_bytes: u64,
    arena_stack_count: usize,
}

#[derive(Default)]
pub struct BreakdownSampler {
    last_attempt: Attempt,
    /// The bytes of the last count that were either shared or only read.
    uncertain_bytes: u64,
    /// The parts of the last breakdown in the file, if it is one with figures.
    written_parts: Option<[u64; 3]>,
}

impl BreakdownSampler {
    pub fn sample_if_due(
        &mut self,
        now_ns: u64,
        memory: AnonymousMemory,
        heap: &HeapView,
        inspector: &dyn Inspector,
    ) -> Option<RssBreakdown> {
        let arenas = &heap.memory.arenas;
        let now = Attempt {
            time_ns: now_ns,
            memory,
            mapped_bytes: arenas.mapped_bytes(),
            arena_stack_count: arenas.stack_count(),
        };
        let last = &self.last_attempt;
        let min_change = MIN_CHANGE_BYTES.max(memory.bytes * MIN_CHANGE_PERCENT / 100);
        let differ = |before: u64, after: u64| before.abs_diff(after) >= min_change;
        let has_changed = differ(last.memory.bytes, memory.bytes) || now.arena_stack_count != last.arena_stack_count;
        // Memory can also change its kind at a steady total, as when a mapped buffer is copied into blocks bit by bit.
        let shared_at = |attempt: &Attempt| self.uncertain_bytes.min(attempt.memory.max_shared_bytes);
        let has_sign = differ(last.mapped_bytes, now.mapped_bytes) || differ(shared_at(last), shared_at(&now));
        let recount_ns = if has_sign { RECOUNT_NS } else { QUIET_RECOUNT_NS };
        let may_have_moved = has_sign || now.mapped_bytes.min(memory.bytes) >= MIN_QUIET_RECOUNT_BYTES;
        let is_due = has_changed || (may_have_moved && now_ns.saturating_sub(last.time_ns) >= recount_ns);
        // In any other heap, the blocks from before the recording would pass for free space.
        let is_heap_known = heap.is_recorded_from_start || heap.has_recorded_ancestors;
        if !is_heap_known || !is_due {
            return None;
        }
        let pid = heap.local_pid?;
        self.last_attempt = now;
        let all_mappings = inspector.mappings(pid);
        if all_mappings.is_empty() {
            return None;
        }
        let descriptors = LazyCell::new(|| inspector.thread_descriptors(pid));
        let ends = Ends {
            of_module: &|start| inspector.module_end(pid, start),
            of_stack: &|mapping| descriptors.iter().copied().filter(|address| mapping.contains(address)).min(),
        };
        let ranges = CountedRanges::find(&all_mappings, &heap.memory, &heap.recorder_memory, &ends);
        if ranges.total_bytes() > MAX_COUNTED_BYTES {
            return self.written_parts.take().map(|_| RssBreakdown::default());
        }
        let breakdown = self.count(pid, &ranges, memory, inspector)?;
        let parts = [breakdown.allocator, breakdown.mappings, breakdown.other];
        let have_moved = |written: [u64; 3]| written.into_iter().zip(parts).any(|(old, new)| differ(old, new));
        if !has_changed && !has_sign && !self.written_parts.is_none_or(have_moved) {
            return None;
        }
        self.written_parts = Some(parts);
        Some(breakdown)
    }

    fn count(
        &mut self,
        pid: u32,
        ranges: &CountedRanges,
        memory: AnonymousMemory,
        inspector: &dyn Inspector,
    ) -> Option<RssBreakdown> {
        let in_others = inspector.residency(pid, &ranges.stacks_and_data)?;
        let mut uncertain = in_others.uncertain;
        let mut shared_in_mappings = 0;
        let mut by_stack = Vec::new();
        for pages in ranges.direct_mappings.values() {
            let residency = inspector.residency(pid, pages)?;
            uncertain += residency.uncertain;
            // If they are more than can be shared, some were only read, and no function is blamed for any of them.
            let can_be_shared = shared_in_mappings + residency.uncertain <= memory.max_shared_bytes;
            let shared = if can_be_shared { residency.uncertain } else { 0 };
            shared_in_mappings += shared;
            let bytes = residency.anonymous + shared;
            if bytes > 0 {
                by_stack.push(ResidentMappings { address: pages.first()?.start, bytes });
            }
        }
        self.uncertain_bytes = uncertain;
        let shared_in_others = uncertain.min(memory.max_shared_bytes) - shared_in_mappings;
        let mappings = by_stack.iter().map(|resident| resident.bytes).sum::<u64>().min(memory.bytes);
        let other = (in_others.anonymous + shared_in_others).min(memory.bytes - mappings);
        by_stack.sort_by_key(|resident| Reverse(resident.bytes));
        by_stack.truncate(MAX_LISTED_STACKS);
        Some(RssBreakdown { allocator: memory.bytes - mappings - other, mappings, other, by_stack })
    }
}

/// Finds the ends of what the kernel may have merged with a mapping above it.
struct Ends<'a> {
    /// Of the binary that is loaded at an address.
    of_module: &'a dyn Fn(u64) -> Option<u64>,
    /// Of the lowest stack in a mapping, which is where its thread has its descriptor.
    of_stack: &'a dyn Fn(&Range<u64>) -> Option<u64>,
}

/// The addresses whose pages are not the allocator's.
#[derive(Default)]
struct CountedRanges {
    direct_mappings: FxHashMap<StackId, RangeSet<u64>>,
    stacks_and_data: RangeSet<u64>,
}

impl CountedRanges {
    fn find(all_mappings: &[Mapping], memory: &ProcessMemory, recorder_memory: &RangeSet<u64>, ends: &Ends) -> Self {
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
            ranges.stacks_and_data.extend(stack_or_data(mapping, &all_mappings[..index], ends));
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
fn stack_or_data(mapping: &Mapping, earlier: &[Mapping], ends: &Ends) -> Option<Range<u64>> {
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
        first.filter(|_| end - start > MAX_UNCHECKED_BSS_BYTES).and_then(|first| (ends.of_module)(first.range.start))
    } else if is_guard(below) && !start.is_multiple_of(GLIBC_HEAP_ALIGNMENT) {
        let top = if end - start > MAX_STACK_BYTES { (ends.of_stack)(&mapping.range) } else { None };
        top.or(Some(start + MAX_STACK_BYTES))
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
                    05000000-05001000 ---p 00000000 00:00 0\n\
                    05001000-08000000 rw-p 00000000 00:00 0\n\
                    7f000000-7f008000 rw-p 00000000 00:00 0 [stack]";
        let mappings: Vec<_> = maps.lines().map(|line| Mapping::parse(line.as_bytes()).unwrap()).collect();
        let set = |start, end| RangeSet::from_iter(std::iter::once(start..end));
        let mut memory = ProcessMemory::default();
        memory.arenas.map(0x1f000..0x21000, StackId(1));
        let ends = Ends {
            of_module: &|start| (start == 0x200_0000).then_some(0x200_5000),
            of_stack: &|mapping| Some(0x6f0_0000).filter(|top| mapping.contains(top)),
        };
        let ranges = CountedRanges::find(&mappings, &memory, &set(0x4000, 0x5000), &ends);

        assert_eq!(ranges.direct_mappings[&StackId(1)], set(0x1f000, 0x20000), "the part without access is left out");
        let expected = [
            0x2000..0x4000,
            0x21000..0x821000,
            0x200_1000..0x200_5000,
            0x500_1000..0x6f0_0000,
            0x7f00_0000..0x7f00_8000,
        ];
        assert_eq!(ranges.stacks_and_data, RangeSet::from_iter(expected));
    }
}
