//! Looks addresses up in one module's DWARF, with its symbol tables as the fallback.

use std::borrow::Cow;

use addr2line::Context;
use gimli::{DwarfSections, EndianSlice, RunTimeEndian};
use memtrace_binaries::demangle::{demangle, is_mangled};
use memtrace_binaries::symbols::{function_symbols, symbol_at};
use memtrace_binaries::{FileLayout, MappedFile, ModuleFiles, SymbolDetail};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use crate::profile::NamedFrame;

/// Above the largest real debug section; a compressed one states its own size.
const MAX_SECTION: u64 = 8 << 30;

fn debug_sections<'a>(elf: &object::File<'a>) -> Option<DwarfSections<Cow<'a, [u8]>>> {
    use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
    let load = |id: gimli::SectionId| match elf.section_by_name(id.name()) {
        // Variables' locations are the bulk of many files, and not needed.
        Some(section) if ![DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro].contains(&id) => {
            let data = section.compressed_data().ok().filter(|data| data.uncompressed_size <= MAX_SECTION);
            data.and_then(|data| data.decompress().ok()).ok_or(())
        }
        _ => Ok(Cow::default()),
    };
    DwarfSections::load(load).ok()
}

/// A raw name, file and line.
type RawFrame<'a> = (Option<&'a [u8]>, Option<&'a str>, u32);

/// Innermost first.
fn dwarf_frames<'a>(context: &'a Context<EndianSlice<'a, RunTimeEndian>>, address: u64) -> Vec<RawFrame<'a>> {
    let Ok(mut frames) = context.find_frames(address).skip_all_loads() else { return Vec::new() };
    let raw = |frame: addr2line::Frame<'a, EndianSlice<'a, RunTimeEndian>>| {
        let (file, line) = frame.location.map_or((None, None), |location| (location.file, location.line));
        (frame.function.map(|function| function.name.slice()), file, line.unwrap_or(0))
    };
    std::iter::from_fn(|| frames.next().ok().flatten()).map(raw).collect()
}

/// Calls `deliver` with each address's index and frames, outermost first. Returns how good the files turned out to be.
pub fn resolve(
    files: &ModuleFiles,
    are_file_offsets: bool,
    addresses: &[u64],
    mut deliver: impl FnMut(usize, &[NamedFrame]),
) -> Option<SymbolDetail> {
    let [executable, debug, supplement] =
        [&files.executable, &files.debug, &files.supplement].map(|it| MappedFile::open(it.as_ref()?));
    let [executable, debug, supplement] = [&executable, &debug, &supplement].map(|file| file.as_ref()?.elf());
    let has_dwarf = |elf: &&object::File| elf.section_by_name(".debug_info").is_some();
    let best = debug.iter().chain(&executable).find(has_dwarf).or(debug.as_ref()).or(executable.as_ref())?;
    // A separate debug file does not say where the code was in the real one.
    let layout = if are_file_offsets { Some(FileLayout::of(executable.as_ref()?)) } else { None };

    let symbols = function_symbols(debug.iter().chain(&executable));
    let (sections, supplement) =
        (debug_sections(best).filter(|_| has_dwarf(&best)), supplement.as_ref().and_then(debug_sections));
    let endian = if best.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    let dwarf =
        sections.as_ref().map(|it| it.borrow_with_sup(supplement.as_ref(), |data| EndianSlice::new(data, endian)));
    let context = dwarf.and_then(|dwarf| Context::from_dwarf(dwarf).ok());

    let mut names = FxHashMap::<&[u8], String>::default();
    for (index, &address) in addresses.iter().enumerate() {
        let Some(address) = layout.as_ref().map_or(Some(address), |layout| layout.image_address_of(address)) else {
            continue;
        };
        let mut frames = context.as_ref().map(|context| dwarf_frames(context, address)).unwrap_or_default();
        if frames.is_empty() {
            frames.push((None, None, 0));
        }
        // GCC leaves the qualified name of a C++ function with internal linkage out of DWARF.
        if let Some((name, ..)) = frames.last_mut() {
            let symbol = symbol_at(&symbols, address);
            // glibc's has the aliases by which it calls itself, such as `__GI_raise`.
            let is_worse =
                |name: &[u8], symbol| name.starts_with(b"__GI_") || (is_mangled(symbol) && !is_mangled(name));
            *name = name.filter(|name| !symbol.is_some_and(|symbol| is_worse(name, symbol))).or(symbol);
        }
        frames.iter().filter_map(|frame| frame.0).for_each(|raw| _ = names.entry(raw).or_insert_with(|| demangle(raw)));
        let named = frames
            .iter()
            .rev()
            .filter_map(|&(raw, file, line)| Some(NamedFrame { function: &names[raw?], file, line }));
        deliver(index, &named.collect::<Vec<_>>());
    }
    Some(files.best()?.detail.min(if context.is_some() { SymbolDetail::Dwarf } else { SymbolDetail::SymbolTable }))
}
