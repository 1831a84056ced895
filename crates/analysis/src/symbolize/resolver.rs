//! Looks addresses up in one module's DWARF, with its symbol tables as the fallback.

use std::borrow::Cow;

use addr2line::Context;
use gimli::{DwarfSections, EndianSlice, RunTimeEndian, SectionId};
use memtrace_binaries::demangle::{demangle, is_mangled};
use memtrace_binaries::symbols::{function_symbols, symbol_at};
use memtrace_binaries::{FileLayout, MappedFile, ModuleFiles, SymbolDetail};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use crate::profile::NamedFrame;

/// Above the largest real debug section. A compressed one states its own size, which is checked against this.
const MAX_SECTION_BYTES: u64 = 8 << 30;
/// Variables' locations and macros are the bulk of many files, and are not needed.
const UNUSED_SECTIONS: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacinfo, SectionId::DebugMacro];

type DwarfReader<'a> = EndianSlice<'a, RunTimeEndian>;

/// A frame whose name is not demangled yet.
#[derive(Default)]
struct RawFrame<'a> {
    name: Option<&'a [u8]>,
    file: Option<&'a str>,
    line: u32,
}

/// Calls `deliver` with each address's index and frames, outermost first. Returns how good the files turned out to
/// be, or `None` if they are of no use.
pub fn resolve(
    files: &ModuleFiles,
    are_file_offsets: bool,
    addresses: &[u64],
    mut deliver: impl FnMut(usize, &[NamedFrame]),
) -> Option<SymbolDetail> {
    let mapped = [&files.executable, &files.debug, &files.supplement].map(|file| MappedFile::open(file.as_ref()?));
    let [executable, debug, supplement] = mapped.each_ref().map(|file| file.as_ref()?.elf());
    if executable.is_none() && debug.is_none() {
        return None;
    }
    // A separate debug file does not say where the code was in the real one.
    let layout = if are_file_offsets { Some(FileLayout::of(executable.as_ref()?)) } else { None };
    let symbols = function_symbols(debug.iter().chain(&executable));

    let with_dwarf = debug.iter().chain(&executable).find(|elf| elf.section_by_name(".debug_info").is_some());
    let sections = with_dwarf.and_then(load_sections);
    let supplement_sections = supplement.as_ref().and_then(load_sections);
    let context = with_dwarf.zip(sections.as_ref()).and_then(|(elf, sections)| {
        let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let dwarf = sections.borrow_with_sup(supplement_sections.as_ref(), |data| EndianSlice::new(data, endian));
        Context::from_dwarf(dwarf).ok()
    });

    let mut demangled = FxHashMap::<&[u8], String>::default();
    for (index, &address) in addresses.iter().enumerate() {
        let Some(address) = layout.as_ref().map_or(Some(address), |layout| layout.image_address_of(address)) else {
            continue;
        };
        let mut frames = context.as_ref().map(|context| dwarf_frames(context, address)).unwrap_or_default();
        let outermost = frames.pop().unwrap_or_default();
        frames.push(RawFrame { name: better_name(outermost.name, symbol_at(&symbols, address)), ..outermost });

        for name in frames.iter().filter_map(|frame| frame.name) {
            demangled.entry(name).or_insert_with(|| demangle(name));
        }
        let named = (frames.iter().rev()).filter_map(|frame| {
            Some(NamedFrame { function: &demangled[frame.name?], file: frame.file, line: frame.line })
        });
        deliver(index, &named.collect::<Vec<_>>());
    }
    let usable_detail = if context.is_some() { SymbolDetail::Dwarf } else { SymbolDetail::SymbolTable };
    Some(files.best()?.detail.min(usable_detail))
}

/// `None` if any section that is needed cannot be read.
fn load_sections<'a>(elf: &object::File<'a>) -> Option<DwarfSections<Cow<'a, [u8]>>> {
    let load = |id: SectionId| match elf.section_by_name(id.name()) {
        Some(section) if !UNUSED_SECTIONS.contains(&id) => {
            let data = section.compressed_data().ok().filter(|data| data.uncompressed_size <= MAX_SECTION_BYTES);
            data.and_then(|data| data.decompress().ok()).ok_or(())
        }
        _ => Ok(Cow::default()),
    };
    DwarfSections::load(load).ok()
}

/// The innermost frame comes first.
fn dwarf_frames<'a>(context: &'a Context<DwarfReader<'a>>, address: u64) -> Vec<RawFrame<'a>> {
    let Ok(mut frames) = context.find_frames(address).skip_all_loads() else { return Vec::new() };
    let raw_frame = |frame: addr2line::Frame<'a, DwarfReader<'a>>| RawFrame {
        name: frame.function.map(|function| function.name.slice()),
        file: frame.location.as_ref().and_then(|location| location.file),
        line: frame.location.and_then(|location| location.line).unwrap_or(0),
    };
    std::iter::from_fn(|| frames.next().ok().flatten()).map(raw_frame).collect()
}

/// Chooses between DWARF's name and the symbol table's for a function that is not inlined.
///
/// GCC leaves the qualified name of a C++ function with internal linkage out of DWARF. glibc's DWARF has the aliases by
/// which it calls itself, such as `__GI_raise`.
fn better_name<'a>(from_dwarf: Option<&'a [u8]>, from_symbol: Option<&'a [u8]>) -> Option<&'a [u8]> {
    match (from_dwarf, from_symbol) {
        (Some(name), Some(symbol)) if name.starts_with(b"__GI_") || (is_mangled(symbol) && !is_mangled(name)) => {
            Some(symbol)
        }
        _ => from_dwarf.or(from_symbol),
    }
}
