//! Finds a function by name in the code of a process, for `--flow-function`.

use memchr::memmem;
use memtrace_binaries::demangle::demangle;
use memtrace_binaries::{ElfFile, MappedFile};
use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind};
use rustc_hash::FxHashMap;

use crate::arch::breakpoints::MAX_BREAKPOINTS;
use crate::module_cache::{CachedModule, CodeMap, ModuleCache, ModuleHandle, ModuleKind};

/// The loader calls this function after each change to its list of libraries.
const LOADER_HOOK: &str = "_dl_debug_state";
/// The loader's hook takes one of the breakpoints.
const MAX_WATCHED_ENTRIES: usize = MAX_BREAKPOINTS.saturating_sub(1);

/// The addresses in one process at which a thread that runs freely must stop.
#[derive(Default)]
pub struct WatchedAddresses {
    /// The first instructions of the functions that have the name.
    pub entries: Vec<u64>,
    pub loader_hook: Option<u64>,
}

impl WatchedAddresses {
    pub fn breakpoints(&self) -> Vec<u64> {
        self.entries.iter().copied().take(MAX_WATCHED_ENTRIES).chain(self.loader_hook).collect()
    }
}

/// What has been found in one module, as offsets in its file.
struct ModuleOffsets {
    entries: Vec<u64>,
    loader_hooks: Vec<u64>,
}

impl ModuleOffsets {
    fn find(module: &CachedModule, pid: u32, name: &str) -> Self {
        let offsets_of = |name| find_offsets(module, pid, name).unwrap_or_default();
        Self {
            loader_hooks: if module.kind == ModuleKind::Loader { offsets_of(LOADER_HOOK) } else { Vec::new() },
            entries: if module.kind == ModuleKind::Preload { Vec::new() } else { offsets_of(name) },
        }
    }
}

pub struct FunctionFinder {
    name: String,
    searched: FxHashMap<ModuleHandle, ModuleOffsets>,
    /// The most functions of that name that any process has had.
    max_entries: usize,
    pub was_called: bool,
}

impl FunctionFinder {
    pub fn new(name: String) -> Self {
        Self { name, searched: FxHashMap::default(), max_entries: 0, was_called: false }
    }

    pub fn find(&mut self, pid: u32, modules: &ModuleCache, code_map: &CodeMap) -> WatchedAddresses {
        let mut watched = WatchedAddresses::default();
        for (range, placement) in code_map.iter() {
            let module = &modules[placement.module];
            let offsets =
                self.searched.entry(placement.module).or_insert_with(|| ModuleOffsets::find(module, pid, &self.name));
            let first_offset = placement.module_address(range.start);
            let address_of = |offset: &u64| {
                let address = range.start.wrapping_add(offset.wrapping_sub(first_offset));
                range.contains(&address).then_some(address)
            };
            watched.entries.extend(offsets.entries.iter().filter_map(address_of));
            if module.kind == ModuleKind::Loader {
                watched.loader_hook = offsets.loader_hooks.iter().rev().find_map(address_of);
            }
        }
        watched.entries.sort_unstable();
        watched.entries.dedup();
        self.max_entries = self.max_entries.max(watched.entries.len());
        watched
    }

    /// Says why the trace may lack calls of the function, if it may.
    pub fn problem(&self) -> Option<String> {
        let name = &self.name;
        match self.max_entries {
            0 => Some(format!(
                "no function is named {name}; give its whole name as `nm -C` prints it, and keep it from being inlined"
            )),
            count if count > MAX_WATCHED_ENTRIES => Some(format!(
                "{count} functions are named {name}, and only {MAX_WATCHED_ENTRIES} were watched; add its parameters"
            )),
            _ if !self.was_called => {
                Some(format!("{name} was never called; it may have been inlined into its callers"))
            }
            _ => None,
        }
    }
}

/// Searches the module's own file and its debug file.
fn find_offsets(module: &CachedModule, pid: u32, name: &str) -> Option<Vec<u64>> {
    let own_file = MappedFile::of(&module.open(pid)?).ok()?;
    let layout = &module.unwind_tables(pid)?.layout;
    let build_id = own_file.elf()?.build_id().ok().flatten().map(hex::encode);
    let debug_file = build_id.and_then(|id| ElfFile::map(&memtrace_binaries::find(&module.path, &id).files.debug?));
    let files: Vec<_> = [&own_file].into_iter().chain(&debug_file).filter_map(MappedFile::elf).collect();

    let functions = files.iter().flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols())).filter(is_plain_function);
    let named = functions.filter(|symbol| symbol.name_bytes().is_ok_and(|raw| is_named(raw, name)));
    Some(named.filter_map(|symbol| layout.file_offset_of(symbol.address())).collect())
}

/// An indirect function does not count, since its symbol is the code that chooses an implementation, which runs once.
fn is_plain_function(symbol: &object::Symbol) -> bool {
    let is_direct =
        matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == object::elf::STT_FUNC);
    symbol.kind() == SymbolKind::Text && !symbol.is_undefined() && is_direct
}

/// Whether a symbol has the name as the symbol table spells it, or as the source does, with or without its parameters.
fn is_named(raw: &[u8], name: &str) -> bool {
    if raw == name.as_bytes() {
        return true;
    }
    // Demangling is slow, and a mangled name contains its last word as it is.
    let last_word = name.split(['(', '<']).next().and_then(|path| path.rsplit([':', ' ']).next()).unwrap_or(name);
    let contains = |part: &str| memmem::find(raw, part.as_bytes()).is_some();
    contains(last_word)
        && !contains(".cold")
        && demangle(raw).strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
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
