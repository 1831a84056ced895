//! The functions in ELF symbol tables.

use object::{Object, ObjectSymbol, SymbolKind};

pub struct Symbol<'a> {
    pub start: u64,
    pub end: u64,
    pub name: &'a [u8],
}

/// Sorted by address, with one name for each.
pub fn function_symbols<'a>(files: impl Iterator<Item = &'a object::File<'a>>) -> Vec<Symbol<'a>> {
    let all = files.flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
    let functions =
        all.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined() && symbol.size() > 0);
    let read = |it: object::Symbol<'a, 'a>| {
        Some(Symbol { start: it.address(), end: it.address().saturating_add(it.size()), name: it.name_bytes().ok()? })
    };
    let mut symbols: Vec<_> = functions.filter_map(read).collect();
    // Of aliases such as `strdup` and `__GI___strdup`, the plainest.
    symbols.sort_unstable_by_key(|it| (it.start, it.name.starts_with(b"_"), it.name.len(), it.name));
    symbols.dedup_by_key(|symbol| symbol.start);
    symbols
}

/// Only a symbol that covers the address: in a stripped file, the nearest one is usually another function.
pub fn symbol_at<'a>(symbols: &[Symbol<'a>], address: u64) -> Option<&'a [u8]> {
    let before = &symbols[..symbols.partition_point(|symbol| symbol.start <= address)];
    before.last().filter(|symbol| address < symbol.end).map(|symbol| symbol.name)
}
