//! Finds a function by name in the code of a process.

use memtrace_binaries::MappedFile;
use memtrace_binaries::demangle::demangle;
use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind};
use rustc_hash::FxHashMap;

use crate::code::{Atlas, Code, Role, Space};

/// The loader calls this after each change to its list of libraries.
const LOADER_HOOK: &str = "_dl_debug_state";

pub struct Finder {
    name: String,
    /// By code: offsets in its file.
    known: FxHashMap<(usize, bool), Vec<u64>>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Found {
    pub entries: Vec<u64>,
    pub loader_hook: Option<u64>,
}

/// As in the source, with or without its parameters, or as in the symbol table.
fn is_named(raw: &[u8], name: &str) -> bool {
    let last_word = name.split(['(', '<']).next().and_then(|path| path.rsplit([':', ' ']).next()).unwrap_or(name);
    let contains = |part: &str| memchr::memmem::find(raw, part.as_bytes()).is_some();
    let reads_so =
        |shown: String| shown.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('));
    raw == name.as_bytes() || (contains(last_word) && !contains(".cold") && reads_so(demangle(raw)))
}

fn offsets_in(code: &Code, pid: u32, name: &str) -> Option<Vec<u64>> {
    let (own, layout) = (MappedFile::of(&code.open(pid)?)?, &code.tables(pid)?.layout);
    let id = own.elf()?.build_id().ok().flatten().map(hex::encode);
    let debug = id.and_then(|id| MappedFile::open(&memtrace_binaries::find(&code.path, &id).files.debug?));
    let files: Vec<_> = [&own].into_iter().chain(&debug).filter_map(MappedFile::elf).collect();
    let symbols = files.iter().flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
    // An indirect function's symbol is the code that chooses it, which runs once.
    let is_plain = |it: &object::Symbol| matches!(it.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == object::elf::STT_FUNC);
    let functions = symbols.filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined() && is_plain(it));
    let named = functions.filter(|it| it.name_bytes().is_ok_and(|raw| is_named(raw, name)));
    Some(named.filter_map(|it| layout.file_offset_of(it.address())).collect())
}

impl Finder {
    pub fn new(name: String) -> Self {
        Self { name, known: FxHashMap::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn find(&mut self, pid: u32, atlas: &Atlas, space: &Space) -> Found {
        let mut found = Found::default();
        for (range, region) in space.iter() {
            let code = &atlas.codes[region.code];
            let mut addresses = |name: &str, is_hook: bool| {
                let offsets = self
                    .known
                    .entry((region.code, is_hook))
                    .or_insert_with(|| offsets_in(code, pid, name).unwrap_or_default());
                offsets
                    .iter()
                    .map(|offset| offset.wrapping_sub(region.shift))
                    .filter(|it| range.contains(it))
                    .collect::<Vec<_>>()
            };
            if code.role == Role::Loader {
                found.loader_hook = addresses(LOADER_HOOK, true).pop();
            }
            if code.role != Role::Preload {
                found.entries.extend(addresses(&self.name, false));
            }
        }
        found.entries.sort_unstable();
        found.entries.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_whole_and_may_leave_out_parameters() {
        for (raw, name, fits) in [
            ("work", "work", true),
            ("work.constprop.0", "work", true),
            ("work.cold", "work", false),
            ("worker", "work", false),
            ("_ZN3app5Index4findEi", "app::Index::find", true),
            ("_ZN3app5Index4findEi", "app::Index::find(int)", true),
            ("_ZN3app5Index4findEi", "find", false),
            ("_ZN3app4load17h0123456789abcdefE", "app::load", true),
        ] {
            assert_eq!(is_named(raw.as_bytes(), name), fits, "{raw} as {name}");
        }
    }
}
