//! Where a module's functions begin. Control flow needs that to tell a tail call from a jump.

use memtrace_binaries::demangle::demangle;
use memtrace_binaries::symbols::{function_symbols, symbol_at};
use memtrace_pt::CodeRole;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

/// It lasts until the next one.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub start: u64,
    /// The start of its function.
    pub owner: u64,
    /// Of its first byte.
    pub role: CodeRole,
    pub is_named: bool,
}

/// The search table of `.eh_frame_hdr` lists every function, also in a stripped file.
fn unwind_starts(elf: &object::File) -> Option<Vec<u64>> {
    let section = elf.section_by_name(".eh_frame_hdr")?;
    // The encodings that every linker uses: 32 bits each, and the table's relative to the section.
    let table = section.data().ok()?.strip_prefix(b"\x01\x1b\x03\x3b")?.get(8..)?;
    let start = |entry: &[u8; 8]| section.address().wrapping_add_signed((i64::from_le_bytes(*entry) as i32).into());
    Some(table.as_chunks().0.iter().map(start).collect())
}

/// Sorted by address.
pub fn stretches<'a>(code: &'a object::File<'a>, debug: Option<&'a object::File<'a>>) -> Vec<Stretch> {
    let symbols = function_symbols(debug.into_iter().chain([code]));
    let by_name: FxHashMap<_, _> = symbols.iter().map(|symbol| (symbol.name, symbol.start)).collect();
    let stubs: Vec<_> =
        [".plt", ".plt.got", ".plt.sec", ".iplt"].iter().filter_map(|name| code.section_by_name(name)).collect();
    let stubs: Vec<_> = stubs.iter().map(|it| it.address()..it.address().saturating_add(it.size())).collect();

    let unnamed = |start, role| Stretch { start, owner: start, role, is_named: false };
    let is_free =
        |address: &u64| symbol_at(&symbols, *address).is_none() && !stubs.iter().any(|it| it.contains(address));
    let ends = symbols.iter().map(|symbol| symbol.end).chain(stubs.iter().map(|stub| stub.end)).filter(is_free);
    let starts = unwind_starts(code).unwrap_or_default().into_iter().filter(is_free);
    let named = symbols.iter().map(|symbol| {
        let owner = memchr::memmem::find(symbol.name, b".cold").and_then(|at| by_name.get(&symbol.name[..at]));
        let role = if owner.is_some() { CodeRole::Part } else { CodeRole::Entry };
        Stretch { start: symbol.start, owner: owner.copied().unwrap_or(symbol.start), role, is_named: true }
    });
    // The better source for an address comes first, and stays.
    let mut all: Vec<_> = stubs.iter().map(|stub| unnamed(stub.start, CodeRole::Stub)).chain(named).collect();
    all.extend(starts.map(|start| unnamed(start, CodeRole::Entry)).chain(ends.map(|end| unnamed(end, CodeRole::Body))));
    all.sort_by_key(|stretch| stretch.start);
    all.dedup_by_key(|stretch| stretch.start);
    all
}

pub fn name_at(code: &object::File, address: u64) -> Option<String> {
    symbol_at(&function_symbols([code].into_iter()), address).map(demangle)
}
