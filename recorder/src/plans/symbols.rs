//! The defined symbols of a module, from its own tables or from a debug file.

use std::ops::Range;
use std::path::Path;

use memtrace_binaries::{ElfFile, MappedFile, mini_debug_info};
use object::{Object, ObjectSymbol, SymbolKind};

pub struct Symbol<'a> {
    pub name: &'a [u8],
    /// It is empty for a function in assembly that has not declared its size.
    pub addresses: Range<u64>,
    pub is_function: bool,
}

/// A separate file with the symbol table of the binary at `path`.
pub fn find_debug_file(path: &Path) -> Option<ElfFile> {
    let binary = ElfFile::open(path).ok().filter(|file| file.build_id.is_some() || file.debug_link.is_some())?;
    memtrace_binaries::find(path, &binary.id().ok()?).files.debug.filter(|debug| debug.has_symbol_table)
}

/// What stands in for the symbol table of a stripped file.
pub enum DebugSymbols {
    File(MappedFile),
    Embedded(Vec<u8>),
}

impl DebugSymbols {
    /// Unpacking MiniDebugInfo takes milliseconds, so that is done only if it `is_likely` to have an allocator.
    pub fn find(elf: &object::File, path: &Path, is_likely: impl FnOnce() -> bool) -> Option<Self> {
        if elf.symbol_table().is_some() {
            return None;
        }
        let in_file = || ElfFile::map(&find_debug_file(path)?).map(Self::File);
        let has_embedded = elf.section_by_name(".gnu_debugdata").is_some();
        in_file().or_else(|| (has_embedded && is_likely()).then(|| mini_debug_info(elf).ok()?.map(Self::Embedded))?)
    }

    pub fn elf(&self) -> Option<object::File<'_>> {
        match self {
            Self::File(file) => file.elf(),
            Self::Embedded(content) => object::File::parse(&content[..]).ok(),
        }
    }
}

/// A name may come twice. It is without the version that some linkers append.
pub fn defined_in<'a, 'f>(files: impl IntoIterator<Item = &'f object::File<'a>>) -> Vec<Symbol<'a>>
where
    'a: 'f,
{
    let all = files.into_iter().flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
    let defined =
        all.filter(|symbol| symbol.is_definition() && matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data));
    let convert = |symbol: object::Symbol<'a, '_>| {
        let name = symbol.name_bytes().ok()?;
        Some(Symbol {
            name: &name[..memchr::memchr(b'@', name).unwrap_or(name.len())],
            addresses: symbol.address()..symbol.address().checked_add(symbol.size())?,
            is_function: symbol.kind() == SymbolKind::Text,
        })
    };
    defined.filter_map(convert).collect()
}
