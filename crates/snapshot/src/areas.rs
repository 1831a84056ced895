//! Says what each part of the memory outside the heap is: a binary, a stack frame, thread-locals, or nothing live.

use std::collections::BTreeSet;
use std::ops::Range;

use memtrace_format::{Area, AreaKind, ModuleId};
use rangemap::RangeMap;

use crate::arch::{Architecture, PAGE_BYTES, ThreadLocals};
use crate::image::{Frame, Image, MAIN_STACK, Region, Thread};
use crate::memory::Window;
use crate::modules::LoadedModule;

/// The frames further out count as one.
const MAX_FRAMES: usize = 64;
const MAX_GUARD_BYTES: u64 = 1 << 20;
/// glibc leaves room for the variables of libraries that are loaded later.
const SPARE_THREAD_LOCAL_BYTES: u64 = 4096;
/// Registers have no address, so each thread's get some beyond all real ones.
const FIRST_REGISTER_ADDRESS: u64 = 1 << 60;
const REGISTER_BYTES_PER_THREAD: u64 = 1 << 32;

/// `module` counts from 1, as ids do, and `thread` from 0.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Label {
    kind: AreaKind,
    module: u32,
    base: u64,
    thread: Option<usize>,
}

const MAPPING: Label = Label { kind: AreaKind::Mapping, module: 0, base: 0, thread: None };

/// Where the words of a thread's registers are said to be. Those that the kernel keeps follow the last thread's.
pub fn registers_of(thread: usize) -> Range<u64> {
    let start = FIRST_REGISTER_ADDRESS + thread as u64 * REGISTER_BYTES_PER_THREAD;
    start..start + REGISTER_BYTES_PER_THREAD
}

/// The areas in order of address. An area's module is its place in `modules`, counted from 1.
pub fn find_areas(image: &Image, modules: &[LoadedModule], window: &mut Window) -> Vec<Area> {
    let thread_pointers = image.threads.iter().map(|thread| thread.thread_pointer).collect();
    let mut map = AreaMap { labels: RangeMap::new(), image, modules, thread_pointers };
    for region in image.regions.iter().filter(|region| region.has_data) {
        map.set(region.range.clone(), Some(MAPPING));
    }
    map.remove_dead_stacks(window);
    for (module, loaded) in (1..).zip(modules) {
        map.set(
            loaded.range.clone(),
            Some(Label { kind: AreaKind::Module, module, base: loaded.load_bias, ..MAPPING }),
        );
        map.reclaim_holes(loaded);
    }
    for (index, thread) in image.threads.iter().enumerate() {
        map.add_stack(index, thread);
        map.add_thread_locals(index, thread);
    }
    map.set(registers_of(image.threads.len()), Some(MAPPING));
    for range in image.recorder_memory.iter() {
        map.set(range.clone(), None);
    }
    let to_area = |(range, Label { kind, module, base, thread }): (Range<u64>, Label)| {
        let thread_name = thread.map(|index| image.threads[index].name.clone()).unwrap_or_default();
        Area { kind, range, module: ModuleId(module), base, thread_name }
    };
    map.labels.into_iter().map(to_area).collect()
}

struct AreaMap<'a> {
    labels: RangeMap<u64, Label>,
    image: &'a Image,
    modules: &'a [LoadedModule],
    thread_pointers: BTreeSet<u64>,
}

impl AreaMap<'_> {
    /// Takes the range in whole words.
    fn set(&mut self, range: Range<u64>, label: Option<Label>) {
        let range = range.start & !7..range.end & !7;
        match label {
            _ if range.is_empty() => {}
            Some(label) => self.labels.insert(range, label),
            None => self.labels.remove(range),
        }
    }

    /// Whether the region follows a guard page, as the stacks do that glibc makes for threads. The kernel merges a stack
    /// that has none with the large blocks below it, so a read-only file or the unused end of an arena must not pass for one.
    fn has_guard(&self, index: usize) -> bool {
        let (region, before) = (&self.image.regions[index], self.image.regions[..index].last());
        let is_guard = |guard: &Region| {
            !guard.is_accessible && !guard.is_file() && guard.range.end - guard.range.start <= MAX_GUARD_BYTES
        };
        let is_guarded = before.is_some_and(|guard| guard.range.end == region.range.start && is_guard(guard));
        is_guarded && region.is_writable && !region.is_file()
    }

    /// glibc keeps the stacks of ended threads for new ones. Only the descriptor at the top of one is still in use.
    fn remove_dead_stacks(&mut self, window: &mut Window) {
        let architecture = self.image.architecture();
        let are_locals_above = architecture.thread_locals != ThreadLocals::BelowPointer;
        let bytes_above =
            if are_locals_above { self.thread_local_bytes().saturating_add(SPARE_THREAD_LOCAL_BYTES) } else { 0 };
        let searched_bytes = bytes_above.saturating_add(PAGE_BYTES);
        for (index, region) in self.image.regions.iter().enumerate().filter(|(_, region)| region.has_data) {
            let Range { start, end } = region.range;
            if !self.has_guard(index) || self.thread_pointers.range(start..end).next().is_some() {
                continue;
            }
            let is_descriptor = |&address: &u64| {
                let mut pointers = architecture.self_pointers.iter();
                pointers.all(|(offset, target)| window.word(address + offset) == Ok(address + target))
            };
            let top = start.max(end.saturating_sub(searched_bytes) & !(PAGE_BYTES - 1))..end;
            if let Some(descriptor) = top.step_by(architecture.descriptor_alignment as usize).find(is_descriptor) {
                self.set(start..descriptor, None);
                if are_locals_above {
                    self.set(descriptor + architecture.descriptor_bytes..end, None);
                }
            }
        }
    }

    /// The kernel maps other memory into the gaps between a module's segments, which are wide where pages may be.
    fn reclaim_holes(&mut self, module: &LoadedModule) {
        let regions = &self.image.regions;
        let within = &regions[regions.partition_point(|region| region.range.start < module.range.start)
            ..regions.partition_point(|region| region.range.start < module.range.end)];
        let last_segment = within.iter().rposition(|region| region.path == module.path).unwrap_or(0);
        for region in within[..last_segment].iter().filter(|region| region.path != module.path) {
            self.set(region.range.clone(), region.has_data.then_some(MAPPING));
        }
    }

    /// An upper bound on the size of a thread's static variables. It also counts modules that were loaded later.
    fn thread_local_bytes(&self) -> u64 {
        self.modules.iter().fold(0, |sum, module| sum.saturating_add(module.thread_local_bytes))
    }

    /// Stacks without a mapping between them are one region. Each ends with the descriptor and the variables of its thread.
    fn own_part(&self, region: &Range<u64>, thread: &Thread) -> Range<u64> {
        let pointers = &self.thread_pointers;
        let below = pointers.range(region.start..thread.stack_pointer).next_back();
        let mut above = pointers.range(thread.stack_pointer..region.end);
        let own = above.next().filter(|_| above.next().is_some());
        let end_of = |&pointer: &u64| self.thread_locals_at(pointer).end.min(region.end);
        below.map_or(region.start, end_of).min(thread.stack_pointer)..own.map_or(region.end, end_of)
    }

    /// The descriptor and the static variables of a thread, at most.
    fn thread_locals_at(&self, pointer: u64) -> Range<u64> {
        let Architecture { thread_locals, descriptor_bytes, .. } = self.image.architecture();
        let (below, above) = match thread_locals {
            ThreadLocals::BelowPointer => (self.thread_local_bytes(), descriptor_bytes),
            ThreadLocals::AbovePointer(header_bytes) => {
                let alignment = self.program().map_or(1, |(_, loaded)| loaded.thread_local_alignment);
                (descriptor_bytes, header_bytes.max(alignment).saturating_add(self.thread_local_bytes()))
            }
        };
        pointer.saturating_sub(below)..pointer.saturating_add(above)
    }

    fn program(&self) -> Option<(u32, &LoadedModule)> {
        (1..).zip(self.modules).find(|(_, module)| module.range.contains(&self.image.entry_point))
    }

    fn add_stack(&mut self, index: usize, thread: &Thread) {
        let frame_label = |frame: Option<&Frame>| {
            let address = frame.map(|frame| &frame.address);
            let found = (1..).zip(self.modules).find(|(_, module)| address.is_some_and(|at| module.range.contains(at)));
            let code = found.zip(address).map(|((id, module), address)| (id, address.wrapping_sub(module.load_bias)));
            let (module, base) = code.unwrap_or_default();
            Some(Label { kind: AreaKind::Stack, module, base, thread: Some(index) })
        };
        let mut labels = vec![(registers_of(index), frame_label(thread.frames.first()))];
        // A coroutine's stack is a block or a part of some mapping, and counts as that.
        let own_stack = self.image.region_at(thread.stack_pointer).filter(|&found| {
            let region = &self.image.regions[found];
            region.path == MAIN_STACK || (self.has_guard(found) && region.range.contains(&thread.thread_pointer))
        });
        if let Some(Range { start, end }) =
            own_stack.map(|found| self.own_part(&self.image.regions[found].range, thread))
        {
            let red_zone_bytes = self.image.architecture().red_zone_bytes;
            let mut frame_start = start.max(thread.stack_pointer.saturating_sub(red_zone_bytes));
            labels.push((start..frame_start, None));
            // A frame ends where its caller's begins.
            for pair in thread.frames.windows(2).take(MAX_FRAMES) {
                if (frame_start..end).contains(&pair[1].stack_pointer) {
                    labels.push((frame_start..pair[1].stack_pointer, frame_label(pair.first())));
                    frame_start = pair[1].stack_pointer;
                }
            }
            labels.push((frame_start..end, frame_label(None)));
        }
        for (range, label) in labels {
            self.set(range, label);
        }
    }

    /// The thread-locals of libraries that were loaded later are left out, since they lie in heap blocks.
    fn add_thread_locals(&mut self, index: usize, thread: &Thread) {
        let pointer = thread.thread_pointer;
        let Some(region) = self.image.region_at(pointer).map(|found| self.image.regions[found].range.clone()) else {
            return;
        };
        let label = Label { kind: AreaKind::ThreadLocals, thread: Some(index), ..MAPPING };
        let clamped = |range: Range<u64>| region.start.max(range.start)..region.end.min(range.end);
        self.set(clamped(self.thread_locals_at(pointer)), Some(label));
        if let Some((module, program)) = self.program() {
            let start = match self.image.architecture().thread_locals {
                ThreadLocals::BelowPointer => pointer.saturating_sub(program.thread_local_bytes),
                ThreadLocals::AbovePointer(header_bytes) => {
                    pointer.saturating_add(header_bytes.max(program.thread_local_alignment))
                }
            };
            let own = clamped(start..start.saturating_add(program.thread_local_bytes));
            self.set(own.clone(), Some(Label { module, base: own.start, ..label }));
        }
    }
}
