//! Names the functions that stacks pass through, so that a trace says something without its binaries.

use std::collections::BTreeSet;

use memtrace_binaries::symbols::function_symbols;
use memtrace_binaries::{ElfFile, MappedFile, SymbolDetail, cached_path};
use memtrace_format::{ModuleId, Record};

use super::modules::TraceModule;
use super::writer::TraceWriter;

#[derive(Clone)]
pub struct FunctionName {
    pub start: u64,
    pub length: u64,
    pub name: Vec<u8>,
}

/// The symbols of a module that cover any of `addresses`. A file that is stripped or has changed gives none.
pub fn find_functions(entry: &TraceModule, addresses: &BTreeSet<u64>) -> Vec<FunctionName> {
    let content = find_symbol_table(entry).as_ref().and_then(ElfFile::map);
    let Some(elf) = content.as_ref().and_then(MappedFile::elf) else { return Vec::new() };
    let symbols = function_symbols([&elf].into_iter()).into_iter();
    let used = symbols.filter(|symbol| addresses.range(symbol.start..symbol.end).next().is_some());
    used.map(|symbol| FunctionName { start: symbol.start, length: symbol.end - symbol.start, name: symbol.name.into() })
        .collect()
}

pub fn write(module: ModuleId, entry: &TraceModule, addresses: &BTreeSet<u64>, writer: &mut TraceWriter) {
    for FunctionName { start, length, name } in find_functions(entry, addresses) {
        writer.write(Record::Function { module, start, length, name });
        writer.flush_if_full();
    }
}

/// The module's file, at its path or in the cache, if it has a symbol table.
fn find_symbol_table(entry: &TraceModule) -> Option<ElfFile> {
    let paths = [Some(entry.path.clone()), cached_path(&entry.id)];
    let mut files = paths.into_iter().flatten().filter_map(|path| ElfFile::open(&path).ok());
    let is_recorded = |file: &ElfFile| entry.is_at(&file.path) || file.id().is_ok_and(|id| id == entry.id);
    files.find(|file| file.detail >= SymbolDetail::SymbolTable && is_recorded(file))
}
