//! The modules' files and their functions, which all processes share. Each is loaded when the decoder first enters it.

use indexmap::IndexMap;
use memtrace_binaries::{ElfFile, FileLayout, MappedFile, ModuleFiles, mini_debug_info};
use memtrace_pt::{CodeRole, FunctionTag};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::code_ranges::{CodeRange, code_ranges, function_name_at};
use crate::profile::{CodeTables, LocationId, Module, ModuleId};
use crate::store::capture::Capture;
use crate::symbolize::SymbolSource;

enum Content<'a> {
    /// The capture itself holds the file.
    Embedded(&'a [u8]),
    Mapped(MappedFile),
}

impl Content<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Embedded(bytes) => bytes,
            Self::Mapped(file) => file.bytes(),
        }
    }
}

struct Binary<'a> {
    content: Content<'a>,
    /// `None` for raw code that is no ELF file. Its offsets then serve as addresses.
    layout: Option<FileLayout>,
    ranges: Vec<CodeRange>,
}

impl<'a> Binary<'a> {
    fn new(content: Content<'a>, debug_file: Option<MappedFile>) -> Self {
        let elf = object::File::parse(content.bytes()).ok();
        let unpacked = elf.as_ref().and_then(|elf| mini_debug_info(elf).ok()?);
        let mini = || object::File::parse(unpacked.as_deref()?).ok();
        let debug_elf = debug_file.as_ref().and_then(MappedFile::elf).or_else(mini);
        let ranges = elf.as_ref().map(|elf| code_ranges(elf, debug_elf.as_ref())).unwrap_or_default();
        let layout = elf.as_ref().map(FileLayout::of);
        Self { content, layout, ranges }
    }

    fn from_files(files: &ModuleFiles) -> Option<Self> {
        let executable = ElfFile::map(files.executable.as_ref()?)?;
        Some(Self::new(Content::Mapped(executable), files.debug.as_ref().and_then(ElfFile::map)))
    }
}

pub struct BinaryCache<'a> {
    capture: &'a Capture,
    modules: Vec<Module>,
    files: &'a mut dyn SymbolSource,
    /// By module. `None` stands for a file that was not found.
    binaries: FxHashMap<u32, Option<Binary<'a>>>,
    /// By module and start: the function's location, once it has one. Its index is its number in the decoder's tags.
    functions: IndexMap<(u32, u64), Option<LocationId>, FxBuildHasher>,
}

impl<'a> BinaryCache<'a> {
    pub fn new(capture: &'a Capture, modules: Vec<Module>, files: &'a mut dyn SymbolSource) -> Self {
        Self { capture, modules, files, binaries: FxHashMap::default(), functions: IndexMap::default() }
    }

    fn binary(&mut self, module: u32) -> Option<&Binary<'a>> {
        let load = || match self.capture.embedded_files.get(&module) {
            Some(bytes) => Some(Binary::new(Content::Embedded(bytes), None)),
            None => Binary::from_files(&self.files.find(&self.modules[module as usize]).files),
        };
        self.binaries.entry(module).or_insert_with(load).as_ref()
    }

    /// The module's file from `offset` on.
    pub fn bytes_from(&mut self, module: u32, offset: u64) -> Option<&[u8]> {
        self.binary(module)?.content.bytes().get(usize::try_from(offset).ok()?..)
    }

    /// Says which function the code at an offset in the module's file belongs to.
    pub fn tag(&mut self, module: u32, offset: u64) -> Option<FunctionTag> {
        let binary = self.binary(module)?;
        let address = binary.layout.as_ref().and_then(|layout| layout.image_address_of(offset)).unwrap_or(offset);
        let started = &binary.ranges[..binary.ranges.partition_point(|range| range.start <= address)];
        let range = started.last().copied().unwrap_or(CodeRange::unnamed(0, CodeRole::Body));
        let role = if range.role == CodeRole::Entry && range.start != address { CodeRole::Body } else { range.role };

        let entry = self.functions.entry((module, range.function_start));
        let function = entry.index() as u32;
        entry.or_default();
        Some(FunctionTag { function, module, role, is_named: range.is_named })
    }

    /// The profile's location for the function of a tag.
    pub fn location_of(&mut self, function: u32, tables: &mut CodeTables) -> LocationId {
        let (&(module, start), known) = self.functions.get_index(function as usize).expect("a tag has numbered it");
        if let Some(location) = *known {
            return location;
        }
        let location = self.add_location(module, start, tables);
        self.functions[function as usize] = Some(location);
        location
    }

    fn add_location(&mut self, module: u32, start: u64, tables: &mut CodeTables) -> LocationId {
        // Symbolizing will not find a file that only the capture holds, so its functions get their names here.
        let name = self.capture.embedded_files.get(&module).map(|bytes| {
            let symbol = object::File::parse(bytes.as_slice()).ok().and_then(|elf| function_name_at(&elf, start));
            symbol.unwrap_or_else(|| format!("{}+{start:#x}", self.modules[module as usize].name()))
        });
        let uses_file_offsets = self.modules[module as usize].uses_file_offsets;
        let offset = self.binary(module).and_then(|binary| binary.layout.as_ref()?.file_offset_of(start));
        let address = offset.filter(|_| uses_file_offsets).unwrap_or(start);
        tables.push_function_location(ModuleId(module), address, name.as_deref())
    }
}
