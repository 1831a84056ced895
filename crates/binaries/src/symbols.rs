//! The functions in ELF symbol tables.

use object::{Object, ObjectSymbol, SymbolKind};

use crate::address::ImageAddress;

pub struct Symbol<'a> {
    pub start: ImageAddress,
    pub end: ImageAddress,
    /// As the file has it, and so perhaps mangled.
    pub name: &'a [u8],
}

/// The functions of all `files`, sorted by address, with one name for each.
pub fn function_symbols<'a>(files: impl Iterator<Item = &'a object::File<'a>>) -> Vec<Symbol<'a>> {
    let mut symbols: Vec<_> = files
        .flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()))
        .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined() && symbol.size() > 0)
        .filter_map(|symbol| {
            let start = symbol.address();
            Some(Symbol { start, end: start.saturating_add(symbol.size()), name: symbol.name_bytes().ok()? })
        })
        .collect();
    // Of aliases such as `strdup` and `__GI___strdup`, the plainest comes first and is kept.
    symbols
        .sort_unstable_by_key(|symbol| (symbol.start, symbol.name.starts_with(b"_"), symbol.name.len(), symbol.name));
    symbols.dedup_by_key(|symbol| symbol.start);
    symbols
}

/// The name of the symbol that covers `address`. The nearest one will not do: in a stripped file, that is usually
/// another function.
pub fn symbol_at<'a>(symbols: &[Symbol<'a>], address: ImageAddress) -> Option<&'a [u8]> {
    let before = &symbols[..symbols.partition_point(|symbol| symbol.start <= address)];
    before.last().filter(|symbol| address < symbol.end).map(|symbol| symbol.name)
}
