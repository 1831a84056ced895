//! The code of each process, read from its modules' files as the decoder asks for it.

use memtrace_binaries::{FileLayout, MappedFile};
use memtrace_pt::{BlockCache, CodeReader, CodeRole, FunctionTag};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::profile::{CodeTables, LocationId, Module, ModuleId};
use crate::store::capture::{Capture, Mapping};
use crate::symbolize::SymbolSource;
use crate::symbolize::functions::{Stretch, name_at, stretches};

struct Binary {
    /// `None` if the capture holds the content.
    file: Option<MappedFile>,
    layout: Option<FileLayout>,
    stretches: Vec<Stretch>,
}

/// The modules and functions that all processes share.
pub struct Library<'a> {
    capture: &'a Capture,
    modules: Vec<Module>,
    files: &'a mut dyn SymbolSource,
    binaries: FxHashMap<u32, Option<Binary>>,
    /// By number: module and start.
    functions: Vec<(u32, u64)>,
    numbers: FxHashMap<(u32, u64), u32>,
    locations: FxHashMap<u32, LocationId>,
}

impl<'a> Library<'a> {
    pub fn new(capture: &'a Capture, modules: Vec<Module>, files: &'a mut dyn SymbolSource) -> Self {
        let (binaries, functions, numbers, locations) = Default::default();
        Self { capture, modules, files, binaries, functions, numbers, locations }
    }

    fn binary(&mut self, module: u32) -> Option<(&Binary, &[u8])> {
        let content = self.capture.embedded_files.get(&module);
        let load = || {
            let files = if content.is_none() {
                self.files.find(&self.modules[module as usize]).files
            } else {
                Default::default()
            };
            let [file, debug] = [&files.executable, &files.debug].map(|file| MappedFile::open(file.as_ref()?));
            let elf = object::File::parse(content.map(Vec::as_slice).or(file.as_ref().map(MappedFile::bytes))?).ok();
            let debug = debug.as_ref().and_then(MappedFile::elf);
            let stretches = elf.as_ref().map(|elf| stretches(elf, debug.as_ref())).unwrap_or_default();
            Some(Binary { layout: elf.as_ref().map(FileLayout::of), stretches, file })
        };
        let binary = self.binaries.entry(module).or_insert_with(load).as_ref()?;
        Some((binary, content.map(Vec::as_slice).or(binary.file.as_ref().map(MappedFile::bytes))?))
    }

    fn tag(&mut self, module: u32, offset: u64) -> Option<FunctionTag> {
        let (binary, _) = self.binary(module)?;
        let address = binary.layout.as_ref().and_then(|layout| layout.image_address_of(offset)).unwrap_or(offset);
        let before = &binary.stretches[..binary.stretches.partition_point(|stretch| stretch.start <= address)];
        let stretch =
            before.last().copied().unwrap_or(Stretch { start: 0, owner: 0, role: CodeRole::Body, is_named: false });
        let function = *self.numbers.entry((module, stretch.owner)).or_insert_with_key(|key| {
            self.functions.push(*key);
            self.functions.len() as u32 - 1
        });
        let role =
            if stretch.role == CodeRole::Entry && stretch.start != address { CodeRole::Body } else { stretch.role };
        Some(FunctionTag { function, module, role, is_named: stretch.is_named })
    }

    pub fn location(&mut self, function: u32, tables: &mut CodeTables) -> LocationId {
        if let Some(&location) = self.locations.get(&function) {
            return location;
        }
        let ((module, address), capture) = (self.functions[function as usize], self.capture);
        let name = capture.embedded_files.get(&module).map(|content| {
            let elf = object::File::parse(&**content).ok();
            elf.and_then(|elf| name_at(&elf, address))
                .unwrap_or_else(|| format!("{}+{address:#x}", self.modules[module as usize].name()))
        });
        let uses_offsets = self.modules[module as usize].uses_file_offsets;
        let offset = self.binary(module).and_then(|(binary, _)| binary.layout.as_ref()?.file_offset_of(address));
        let place = offset.filter(|_| uses_offsets).unwrap_or(address);
        *self.locations.entry(function).or_insert(tables.push_function_location(
            ModuleId(module),
            place,
            name.as_deref(),
        ))
    }
}

/// What turns an address into an offset in a module's file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    pub module: u32,
    shift: u64,
}

/// One process's code at one time.
pub struct Space<'a> {
    pub blocks: BlockCache,
    pub placements: RangeMap<u64, Placement>,
    coming: &'a [Mapping],
}

fn placement_of(mapping: &Mapping) -> Placement {
    Placement { module: mapping.module, shift: mapping.offset.wrapping_sub(mapping.range.start) }
}

impl<'a> Space<'a> {
    /// Every address starts with its first mapping, however late: a thread may run code that another has just mapped.
    pub fn new(mappings: &'a [Mapping]) -> Self {
        let usable = mappings.iter().rev().filter(|mapping| !mapping.range.is_empty());
        Self {
            blocks: BlockCache::default(),
            placements: usable.map(|it| (it.range.clone(), placement_of(it))).collect(),
            coming: mappings,
        }
    }

    pub fn advance_to(&mut self, time: u64) {
        let due =
            self.coming.split_off(..self.coming.iter().take_while(|it| it.time <= time).count()).unwrap_or_default();
        for mapping in due.iter().filter(|mapping| !mapping.range.is_empty()) {
            if self.placements.overlapping(&mapping.range).any(|(_, old)| *old != placement_of(mapping)) {
                self.placements.insert(mapping.range.clone(), placement_of(mapping));
                self.blocks = BlockCache::default();
            }
        }
    }
}

pub struct View<'a, 'b> {
    pub placements: &'a RangeMap<u64, Placement>,
    pub library: &'a mut Library<'b>,
}

impl CodeReader for View<'_, '_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let found = self.placements.get_key_value(&address).and_then(|(range, placement)| {
            let (_, bytes) = self.library.binary(placement.module)?;
            Some((bytes.get(usize::try_from(address.wrapping_add(placement.shift)).ok()?..)?, range.end - address))
        });
        let (bytes, room) = found.unwrap_or_default();
        bytes.iter().take(room as usize).zip(buffer).map(|(byte, place)| *place = *byte).count()
    }

    fn tag(&mut self, address: u64) -> FunctionTag {
        let placement = self.placements.get(&address);
        placement.and_then(|it| self.library.tag(it.module, address.wrapping_add(it.shift))).unwrap_or_default()
    }
}
