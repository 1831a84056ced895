//! Looks addresses up in one module's DWARF, with its symbol tables as the fallback.

use std::path::PathBuf;

use memtrace_binaries::demangle::demangle;
use memtrace_binaries::dwarf::DebugSections;
use memtrace_binaries::symbols::{Symbol, symbol_at, symbols_with_aliases};
use memtrace_binaries::{
    Damage, DamagedFile, ElfFile, FileLayout, MappedFile, ModuleFiles, SymbolDetail, mini_debug_info,
};
use rustc_hash::FxHashMap;

use super::dwarf::{DwarfFrame, DwarfLookup, SplitFileFinder};
use crate::profile::{Definition, NamedFrame};

pub struct ResolvedFrame<'a> {
    pub frame: NamedFrame<'a>,
    pub definition: Option<Definition<'a>>,
}

/// What kept a module's files from giving all that they promised.
#[derive(Default)]
pub struct FileProblems {
    pub damaged: Vec<DamagedFile>,
    /// The `.dwo` and dwz files that were not found.
    pub missing: Vec<PathBuf>,
    /// The `.dwo` and `.dwp` files that are from another build.
    pub stale: Vec<PathBuf>,
}

impl FileProblems {
    /// Notes the damage, if there is any.
    fn check<T>(&mut self, file: &ElfFile, result: Result<T, Damage>) -> Option<T> {
        result.map_err(|damage| self.damaged.push(DamagedFile { path: file.path.clone(), damage })).ok()
    }
}

/// Calls `deliver` with each address's index and frames, outermost first. Returns how good the files turned out to
/// be, or `None` if they are of no use.
pub fn resolve(
    files: &ModuleFiles,
    are_file_offsets: bool,
    addresses: &[u64],
    find_split_files: SplitFileFinder,
    problems: &mut FileProblems,
    mut deliver: impl FnMut(usize, &[ResolvedFrame]),
) -> Option<SymbolDetail> {
    let mapped = [&files.executable, &files.debug].map(|file| ElfFile::map(file.as_ref()?));
    let [executable, debug] = mapped.each_ref().map(|file| file.as_ref()?.elf());
    let best = files.best().filter(|_| executable.is_some() || debug.is_some())?;
    // A separate debug file does not say where the code was in the real one.
    let layout = if are_file_offsets { Some(FileLayout::of(executable.as_ref()?)) } else { None };
    let image_address = |address: u64| layout.as_ref().map_or(Some(address), |layout| layout.image_address_of(address));

    let has_symbol_table = files.executable.iter().chain(&files.debug).any(|file| file.has_symbol_table);
    let stripped = files.executable.as_ref().zip(executable.as_ref()).filter(|_| !has_symbol_table);
    let unpacked = stripped.and_then(|(file, elf)| problems.check(file, mini_debug_info(elf))?);
    let mini = unpacked.as_ref().and_then(|content| object::File::parse(&content[..]).ok());
    let symbols = symbols_with_aliases(debug.iter().chain(&executable).chain(&mini));

    let image_addresses = addresses.iter().copied().filter_map(image_address).collect();
    let lookup = look_up_in_dwarf(files, &symbols, image_addresses, find_split_files, problems);

    let mut demangled = FxHashMap::<&[u8], String>::default();
    let no_frame = [DwarfFrame::default()];
    for (index, &address) in addresses.iter().enumerate() {
        let Some(address) = image_address(address) else { continue };
        let frames = lookup.as_ref().map(|lookup| lookup.frames_at(address));
        let frames = frames.filter(|frames| !frames.is_empty()).unwrap_or(&no_frame);
        let symbol = symbol_at(&symbols, address).filter(|_| frames[0].function.is_none());
        let symbol = symbol.map(|name| demangled.entry(name).or_insert_with(|| demangle(name)).as_str());
        let resolved = frames.iter().enumerate().filter_map(|(depth, frame)| {
            let function = frame.function.as_deref().or(symbol.filter(|_| depth == 0))?;
            Some(ResolvedFrame {
                frame: NamedFrame { function, file: frame.file.as_deref(), line: frame.line },
                definition: frame
                    .definition
                    .file
                    .as_deref()
                    .map(|file| Definition { file, line: frame.definition.line }),
            })
        });
        deliver(index, &resolved.collect::<Vec<_>>());
    }
    let usable_detail = match lookup {
        Some(_) => SymbolDetail::Dwarf,
        None if has_symbol_table || mini.is_some() => SymbolDetail::SymbolTable,
        None => SymbolDetail::Exports,
    };
    Some(best.detail.min(usable_detail))
}

/// `None` if there is no DWARF, or if damage leaves nothing of it.
fn look_up_in_dwarf(
    files: &ModuleFiles,
    symbols: &[Symbol],
    addresses: Vec<u64>,
    find_split_files: SplitFileFinder,
    problems: &mut FileProblems,
) -> Option<DwarfLookup> {
    let file = files.best().filter(|file| file.detail == SymbolDetail::Dwarf)?;
    let mapped = ElfFile::map(file)?;
    let sections = problems.check(file, load_sections(&mapped))?;
    let mapped_supplement = files.supplement.as_ref().and_then(ElfFile::map);
    let supplement = files.supplement.as_ref().zip(mapped_supplement.as_ref());
    let supplement = supplement.and_then(|(file, mapped)| problems.check(file, load_sections(mapped)));
    if files.supplement.is_none() {
        problems.missing.extend(file.supplement.iter().map(|(path, _)| path.clone()));
    }

    let mut lookup = DwarfLookup::run(sections.dwarf(supplement.as_ref()), symbols, addresses, find_split_files);
    problems.damaged.append(&mut lookup.split_units.damaged_files);
    problems.missing.append(&mut lookup.split_units.missing_units);
    problems.stale.append(&mut lookup.split_units.stale_files);
    let is_whole = problems.check(file, lookup.damage.take().map_or(Ok(()), Err)).is_some();
    (is_whole || lookup.has_frames()).then_some(lookup)
}

fn load_sections(file: &MappedFile) -> Result<DebugSections<'_>, Damage> {
    DebugSections::load(&file.parse()?)
}
