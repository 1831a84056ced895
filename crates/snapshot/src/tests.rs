//! Snapshots of a made-up process with glibc's layout.

use std::collections::BTreeMap;
use std::ops::Range;

use memtrace_format::{Record, SnapshotList, for_each_pair};

use super::*;

const LIBC: u64 = 0x7f00_0000_0000;
const ARENA: u64 = LIBC + 0x1100;
const GLOBAL: u64 = LIBC + 0x1008;
/// As in a program that is not position-independent.
const HEAP: Range<u64> = 0x100_0000..0x100_4000;
const STACK: Range<u64> = 0x7ffc_0000_0000..0x7ffc_0000_2000;

type Pairs = Vec<(u64, u64)>;

struct Process {
    words: BTreeMap<u64, u64>,
    top: u64,
    known_blocks: KnownBlocks,
}

impl Memory for Process {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        for (place, bytes) in (address..).step_by(8).zip(buffer.as_chunks_mut().0) {
            *bytes = self.words.get(&place).copied().unwrap_or(0).to_le_bytes();
        }
        buffer.len()
    }

    fn touched(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        Ok(vec![range])
    }
}

impl Process {
    fn new() -> Self {
        let mut process = Self { words: BTreeMap::new(), top: HEAP.start, known_blocks: KnownBlocks::Partial };
        // An ELF header with one segment of two pages.
        process.write(LIBC, &[0x0001_0102_464c_457f, 0, 0x1_003e_0003, 0, 64, 0, 0x38_0040 << 32, 1]);
        process.write(LIBC + 64, &[1, 0, 0, 0, 0x2000, 0x2000]);
        process.write(ARENA + 2128, &[ARENA + 2112, ARENA + 2112, 0, 0, ARENA, 0, 0, HEAP.end - HEAP.start]);
        process
    }

    fn write(&mut self, address: u64, words: &[u64]) {
        self.words.extend((address..).step_by(8).zip(words.iter().copied()));
    }

    fn malloc(&mut self, chunk_size: u64) -> u64 {
        let block = self.top + 16;
        self.write(block - 8, &[chunk_size | 1]);
        self.top += chunk_size;
        self.write(self.top + 8, &[(HEAP.end - self.top) | 1]);
        self.write(ARENA + 96, &[self.top]);
        block
    }

    /// Each list, and the snapshot's last record.
    fn snapshot(&self) -> Result<([Pairs; 4], Record)> {
        let region = |range, path: &[u8], is_writable| Region {
            range,
            path: path.into(),
            file_offset: 0,
            is_accessible: true,
            is_writable,
            has_data: is_writable,
        };
        let image = Image {
            regions: vec![
                region(HEAP, b"[heap]", true),
                region(LIBC..LIBC + 0x1000, b"/lib/libc.so.6", false),
                region(LIBC + 0x1000..LIBC + 0x2000, b"/lib/libc.so.6", true),
                region(STACK, MAIN_STACK, true),
            ],
            threads: vec![Thread { stack_pointer: STACK.start + 0x1000, ..Thread::default() }],
            known_blocks: self.known_blocks,
            ..Image::default()
        };
        let mut lists = [const { Vec::new() }; 4];
        let snapshot = take(&image, self, 1, &mut |list, bytes| {
            for_each_pair(&bytes, |address, value| lists[list as usize].push((address, value))).unwrap();
            Ok(())
        })?;
        let last = snapshot.last_records(Default::default(), None, |_| Default::default()).pop().unwrap();
        Ok((lists, last))
    }

    fn list(&self, list: SnapshotList) -> Pairs {
        self.snapshot().unwrap().0[list as usize].clone()
    }
}

#[test]
fn free_chunks_of_every_kind_are_no_blocks_and_their_pointers_do_not_count() {
    let mut process = Process::new();
    let [cache, cached, fast, freed, used] = [0x290, 48, 32, 256, 64].map(|size| process.malloc(size));
    process.write(cache + 128 + 8, &[cached]);
    process.write(cached, &[cached >> 12, 0xfeed, used]);
    process.write(ARENA + 16, &[fast - 16]);
    process.write(fast, &[fast >> 12, used]);
    process.write(freed + 16, &[used]);
    process.write(used - 16, &[256, 64]);

    let (lists, last) = process.snapshot().unwrap();
    assert_eq!(lists[SnapshotList::Blocks as usize], [(cache, 648), (used, 56)]);
    assert_eq!(lists[SnapshotList::Pointers as usize], [(cache + 136, cached)]);
    assert!(matches!(last, Record::SnapshotEnd { free_bytes: Some(bytes), .. } if bytes == 0x4000 - 0x290 - 64));
}

#[test]
fn a_hidden_link_that_looks_like_a_plain_one_frees_the_right_chunk() {
    let mut process = Process::new();
    let [first, second, filler, used] = [32, 32, 0x1000 - 32, 32].map(|size| process.malloc(size));
    let link = (second - 16) ^ first >> 12;
    assert_eq!(link, used - 16);
    process.write(ARENA + 16, &[first - 16]);
    process.write(first, &[link]);
    process.write(second, &[second >> 12]);
    let expected = [(filler, 0x1000 - 40), (used, 24)];
    assert_eq!(process.list(SnapshotList::Blocks), expected);

    // Before glibc 2.32, the links are plain.
    process.write(first, &[second - 16]);
    process.write(second, &[0]);
    assert_eq!(process.list(SnapshotList::Blocks), expected);
}

#[test]
fn an_array_of_pointers_with_the_size_of_a_cache_is_none() {
    let mut process = Process::new();
    let [array, item] = [0x290, 32].map(|size| process.malloc(size));
    process.write(array + 128, &[item]);
    assert_eq!(process.list(SnapshotList::Blocks).len(), 2);
}

#[test]
fn roots_are_globals_and_the_live_part_of_a_stack_and_no_other_word_is_kept() {
    let mut process = Process::new();
    let block = process.malloc(64);
    process.write(block, &[LIBC + 0x500, u64::from_le_bytes(*b"password"), LIBC + 0x600]);
    for place in [GLOBAL, STACK.start + 0x800, STACK.start + 0x1800] {
        process.write(place, &[block + 5]);
    }
    let expected = [(block, LIBC + 0x500), (GLOBAL, block + 5), (STACK.start + 0x1800, block + 5)];
    assert_eq!(process.list(SnapshotList::Pointers), expected);
}

#[test]
fn later_copies_are_duplicates_and_empty_blocks_are_zeros() {
    let mut process = Process::new();
    let [first, other, copy, empty, also_empty] = [80; 5].map(|size| process.malloc(size));
    for (block, last) in [(first, 3), (other, 4), (copy, 3)] {
        process.write(block, &[1, 2, last]);
    }
    assert_eq!(process.list(SnapshotList::Duplicates), [(copy, 72)]);
    assert_eq!(process.list(SnapshotList::Zeros), [(empty, 72), (also_empty, 72)]);
}

#[test]
fn a_damaged_heap_is_refused_unless_the_trace_has_the_blocks() {
    let mut process = Process::new();
    let [first, second] = [64; 2].map(|size| process.malloc(size));
    process.write(first, &[second]);
    process.write(second - 8, &[u64::from_le_bytes(*b"overflow")]);
    assert_eq!(process.snapshot().err(), Some(Error::Damaged(second - 16)));

    process.known_blocks = KnownBlocks::All;
    let (lists, last) = process.snapshot().unwrap();
    assert_eq!(lists[SnapshotList::Pointers as usize], [(first, second)]);
    assert!(matches!(last, Record::SnapshotEnd { free_bytes: None, .. }));
}

#[test]
fn a_binary_with_one_region_is_a_module_only_if_it_is_the_recorders() {
    let region = Region { range: LIBC..LIBC + 0x1000, path: b"/memfd:library".into(), ..Region::default() };
    let mut image = Image { regions: vec![region], ..Image::default() };
    assert!(modules::find_modules(&image, &Process::new()).is_empty());
    image.recorder_memory.insert(LIBC..LIBC + 0x2000);
    assert_eq!(modules::find_modules(&image, &Process::new())[0].range, LIBC..LIBC + 0x2000);
}

#[test]
fn memory_below_a_threads_stack_pointer_is_dead_only_above_a_guard() {
    const START: u64 = 0x7000_0000;
    let is_dropped = |bytes: u64, path: &[u8], is_accessible| {
        let below = Region { range: START - bytes..START, path: path.into(), is_accessible, ..Region::default() };
        let stack = Region { range: START..START + 0x10000, is_writable: true, has_data: true, ..Region::default() };
        let thread = Thread { stack_pointer: START + 0x8000, thread_pointer: START + 0xf000, ..Thread::default() };
        let image = Image { regions: vec![below, stack], threads: vec![thread], ..Image::default() };
        let areas = areas::find_areas(&image, &[], &mut memory::Window::new(&Process::new()));
        !areas.iter().any(|area| area.range.contains(&START))
    };
    assert!(is_dropped(0x1000, b"", false));
    assert!(!is_dropped(0x1000, b"", true));
    assert!(!is_dropped(0x1000, b"/lib/gap.so", false));
    assert!(!is_dropped(63 << 20, b"", false));
}

#[test]
fn a_binary_that_is_mapped_twice_for_reading_is_no_module() {
    let region = |start| Region { range: start..start + 0x1000, path: b"/bin/tool".into(), ..Region::default() };
    let mut image = Image { regions: vec![region(LIBC), region(LIBC + 0x1000)], ..Image::default() };
    assert!(modules::find_modules(&image, &Process::new()).is_empty());
    image.regions[1].has_data = true;
    assert_eq!(modules::find_modules(&image, &Process::new()).len(), 1);
}
