//! Names the addresses in a module's data: globals with their fields, thread-locals, and the types that vtables are for.

use std::collections::BTreeSet;
use std::rc::Rc;

use memtrace_binaries::demangle::demangle;
use memtrace_binaries::dwarf::DebugSections;
use memtrace_binaries::symbols::{Symbol, symbol_at, symbols_of_kind};
use memtrace_binaries::{ElfFile, ModuleFiles, SymbolDetail};
use object::{Object, SymbolKind};
use rustc_hash::FxHashMap;

use super::dwarf::{VariableNames, name_variables};

/// A C++ object points this far into its class's vtable, past the offset and the type information.
const VTABLE_HEADER_BYTES: u64 = 16;

/// Addresses as the module's file numbers them.
#[derive(Default)]
pub struct WantedData {
    pub globals: BTreeSet<u64>,
    /// Offsets in its block of thread-local variables.
    pub thread_locals: BTreeSet<u64>,
    pub vtables: BTreeSet<u64>,
}

/// Each map lacks the addresses that have no name.
#[derive(Default)]
pub struct DataNames {
    pub globals: FxHashMap<u64, Rc<str>>,
    /// The members that lead to the address within its global, such as `.pending.head`.
    pub fields: FxHashMap<u64, String>,
    pub thread_locals: FxHashMap<u64, Rc<str>>,
    /// For a vtable that a C++ object starts with, its class.
    pub classes: FxHashMap<u64, String>,
    /// For a vtable that follows the pointer of a Rust trait object, the type behind that pointer.
    pub trait_objects: FxHashMap<u64, String>,
}

/// Reading DWARF takes time, so it is left out where nobody will care for fields.
pub fn name_data(files: &ModuleFiles, wanted: &WantedData, reads_dwarf: bool) -> DataNames {
    let mapped = [&files.debug, &files.executable].map(|file| ElfFile::map(file.as_ref()?));
    let elves = mapped.each_ref().map(|file| file.as_ref()?.elf());
    let symbols = symbols_of_kind(elves.iter().flatten(), SymbolKind::Data);
    let mut names = DataNames {
        globals: name_each(&symbols, &wanted.globals),
        thread_locals: name_each(&symbols_of_kind(elves.iter().flatten(), SymbolKind::Tls), &wanted.thread_locals),
        classes: wanted.vtables.iter().filter_map(|&address| Some((address, class_of(&symbols, address)?))).collect(),
        ..DataNames::default()
    };

    let is_in_structure = |&address: &u64| {
        let symbol = symbols[..symbols.partition_point(|symbol| symbol.start <= address)].last();
        symbol.is_some_and(|symbol| address < symbol.end && symbol.end - symbol.start > size_of::<u64>() as u64)
    };
    let places: BTreeSet<_> = wanted.globals.iter().copied().filter(is_in_structure).collect();
    let is_rust = || elves.iter().flatten().any(|elf| elf.symbol_by_name("rust_eh_personality").is_some());
    if reads_dwarf && (!places.is_empty() || (!wanted.vtables.is_empty() && is_rust())) {
        let found = read_dwarf(files, &places, &wanted.vtables).unwrap_or_default();
        (names.fields, names.trait_objects) = (found.fields, found.trait_objects);
    }
    names
}

fn name_each(symbols: &[Symbol], addresses: &BTreeSet<u64>) -> FxHashMap<u64, Rc<str>> {
    let mut demangled = FxHashMap::<&[u8], Rc<str>>::default();
    let mut name_of = |address| {
        let raw = symbol_at(symbols, address)?;
        Some(demangled.entry(raw).or_insert_with(|| demangle(raw).into()).clone())
    };
    addresses.iter().filter_map(|&address| Some((address, name_of(address)?))).collect()
}

fn class_of(symbols: &[Symbol], address: u64) -> Option<String> {
    // The vtable of a class without virtual functions ends with its header.
    let raw = symbol_at(symbols, address.checked_sub(VTABLE_HEADER_BYTES)?).filter(|raw| raw.starts_with(b"_ZTV"))?;
    Some(demangle(raw).strip_prefix("vtable for ")?.into())
}

/// Damage costs only these details, and the look-up of functions reports it.
fn read_dwarf(files: &ModuleFiles, places: &BTreeSet<u64>, vtables: &BTreeSet<u64>) -> Option<VariableNames> {
    let mapped = ElfFile::map(files.best().filter(|file| file.detail == SymbolDetail::Dwarf)?)?;
    let sections = DebugSections::load(&mapped.elf()?).ok()?;
    let mapped_supplement = files.supplement.as_ref().and_then(ElfFile::map);
    let supplement = mapped_supplement.as_ref().and_then(|mapped| DebugSections::load(&mapped.elf()?).ok());
    name_variables(&sections.dwarf(supplement.as_ref()), places, vtables).ok()
}
