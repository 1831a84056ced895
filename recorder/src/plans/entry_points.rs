//! Tells from a module's symbols which allocators it has, and which of its functions are to be patched.

use memtrace_shm::allocators::{
    ENTRY_POINTS, HOUSEKEEPING, JEMALLOC_MARKERS, SIZE_RETURNING_NEW, SLOW_PATHS, STANDARD_COUNT,
};
use memtrace_shm::effect::Effect;
use memtrace_shm::plan::{LibcFunction, Role};
use rustc_hash::{FxHashMap, FxHashSet};

use super::symbols::Symbol;
use crate::named_function::NamedFunction;

/// What a compiler appends to a copy of a function that takes other arguments, or that lacks its start.
pub const SPECIALISED_COPIES: [&str; 3] = ["part", "isra", "constprop"];
/// What it appends to the function itself, once it has seen all of its callers.
const RENAMINGS: [&str; 3] = ["lto_priv", "llvm", "localalias"];
const MIMALLOC_MARKERS: [&str; 4] = ["mi_malloc", "mi_malloc_aligned", "mi_heap_malloc", "_mi_malloc_generic"];
const TCMALLOC_MARKERS: [&str; 4] = ["tc_malloc", "tc_new", "TCMallocInternalMalloc", "TCMallocInternalNew"];
/// The other names that glibc and musl give their `malloc`.
const LIBC_MALLOCS: [&str; 2] = ["__libc_malloc", "default_malloc"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Allocator {
    Jemalloc,
    Mimalloc,
    Tcmalloc,
    /// Whatever defines `malloc`.
    Malloc,
}

/// A function that is to be patched.
#[derive(Debug, PartialEq)]
pub struct Target {
    pub name: String,
    pub address: u64,
    pub role: Role,
    /// It is a function of a well-known allocator, as that is usually compiled.
    pub is_conventional: bool,
}

pub struct Recognition {
    pub allocators: Vec<Allocator>,
    /// In order of address, with one name for each.
    pub targets: Vec<Target>,
    /// The names that the user has given and that are among the targets.
    pub found_names: Vec<String>,
}

/// What a module's names say of its allocators.
struct Evidence<'a> {
    jemalloc_prefixes: Vec<&'a str>,
    has_mimalloc: bool,
    has_tcmalloc: bool,
    has_malloc: bool,
    has_libc_malloc: bool,
    entry_indices: FxHashMap<&'static str, u16>,
}

impl<'a> Evidence<'a> {
    fn gather(symbols: &[(&'a str, &Symbol)]) -> Self {
        let functions = symbols.iter().filter(|(_, symbol)| symbol.is_function);
        let address_of = |wanted: &str| Some(functions.clone().rfind(|(name, _)| *name == wanted)?.1.addresses.start);
        let has_any = |names: &[&str]| names.iter().any(|name| address_of(name).is_some());
        let mut markers = FxHashMap::<_, FxHashSet<_>>::default();
        for (name, marker) in symbols.iter().flat_map(|&(name, _)| JEMALLOC_MARKERS.map(|marker| (name, marker))) {
            if let Some(prefix) = name.strip_suffix(marker) {
                markers.entry(prefix).or_default().insert(marker);
            }
        }
        let has_tcmalloc = has_any(&TCMALLOC_MARKERS);
        // Google's tcmalloc has two of jemalloc's functions.
        markers.retain(|prefix, found| found.len() >= if has_tcmalloc && prefix.is_empty() { 3 } else { 2 });
        let malloc = address_of("malloc");
        Self {
            jemalloc_prefixes: markers.into_keys().collect(),
            has_mimalloc: has_any(&MIMALLOC_MARKERS),
            has_tcmalloc,
            has_malloc: malloc.is_some(),
            has_libc_malloc: malloc.is_some() && LIBC_MALLOCS.iter().any(|name| address_of(name) == malloc),
            entry_indices: ENTRY_POINTS.iter().zip(0..).map(|(entry, index)| (entry.name, index)).collect(),
        }
    }

    fn allocators(&self) -> Vec<Allocator> {
        let found = [
            (Allocator::Jemalloc, !self.jemalloc_prefixes.is_empty()),
            (Allocator::Mimalloc, self.has_mimalloc),
            (Allocator::Tcmalloc, self.has_tcmalloc),
            (Allocator::Malloc, self.has_malloc),
        ];
        found.into_iter().filter_map(|(allocator, is_there)| is_there.then_some(allocator)).collect()
    }

    /// The function's role, and whether it is conventional.
    fn role_of(&self, name: &str) -> Option<(Role, bool)> {
        let is_well_known = !self.jemalloc_prefixes.is_empty() || self.has_mimalloc || self.has_tcmalloc;
        let index_of = |name: &str| self.entry_indices.get(name).copied();
        let mut unprefixed = self.jemalloc_prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix));
        if let Some(index) =
            unprefixed.find_map(index_of).filter(|&index| !is_string_function(index) && !name.starts_with("mi_"))
        {
            return Some((Role::EntryPoint(index), true));
        }
        if self.has_tcmalloc && SIZE_RETURNING_NEW.iter().any(|start| name.starts_with(start)) {
            return Some((Role::EntryPoint(index_of("malloc")?), false));
        }
        if HOUSEKEEPING.contains(&name) && (is_well_known || self.has_libc_malloc) {
            return Some((Role::Housekeeping, false));
        }
        if is_well_known && SLOW_PATHS.iter().any(|part| name.contains(part)) {
            return Some((Role::Inner, false));
        }
        let index = index_of(name)?;
        let replaces_malloc = self.has_mimalloc || self.has_tcmalloc;
        let is_entry = match name {
            _ if name.starts_with("mi_") => self.has_mimalloc,
            _ if name.starts_with("tc_") || name.starts_with("TCMalloc") => self.has_tcmalloc,
            // Beside the C library's malloc, the operators only call that.
            _ if name.starts_with("_Z") => is_well_known || (self.has_malloc && !self.has_libc_malloc),
            _ => self.has_malloc && (usize::from(index) < STANDARD_COUNT || replaces_malloc),
        };
        // An `*expand` function may be a leaf, so a compiler may keep values in scratch registers across a call of it.
        let is_conventional = (is_well_known || self.has_libc_malloc) && !name.ends_with("expand");
        is_entry.then_some((Role::EntryPoint(index), is_conventional))
    }
}

/// Whether it is `strdup` or the like. jemalloc defines none, so such a symbol is the C library's, and calls `malloc`.
fn is_string_function(index: u16) -> bool {
    matches!(ENTRY_POINTS[usize::from(index)].effect, Effect::AllocString(_))
}

fn libc_role(name: &str) -> Option<Role> {
    LibcFunction::ALL.into_iter().find(|(_, names)| names.contains(&name)).map(|(function, _)| Role::Libc(function))
}

/// A symbol without what the compiler has appended, and the first word of that.
pub fn split_suffix(symbol: &[u8]) -> (&[u8], &str) {
    if memchr::memchr(b'.', symbol).is_none() {
        return (symbol, "");
    }
    let is_suffix = |word: &str| SPECIALISED_COPIES.contains(&word) || RENAMINGS.contains(&word) || word == "cold";
    let word_after = |dot: usize| str::from_utf8(symbol[dot + 1..].split(|&byte| byte == b'.').next()?).ok();
    // The cold part of any copy is reached only from that copy.
    let is_cold = memchr::memchr_iter(b'.', symbol).any(|dot| word_after(dot) == Some("cold"));
    let suffix =
        memchr::memchr_iter(b'.', symbol).find_map(|dot| Some((dot, word_after(dot).filter(|word| is_suffix(word))?)));
    suffix.map_or((symbol, ""), |(dot, word)| (&symbol[..dot], if is_cold { "cold" } else { word }))
}

/// A static program has its own `mmap` and the like, which are patched along with its `malloc`.
pub fn recognise(symbols: &[Symbol], named: &[NamedFunction], is_static: bool) -> Recognition {
    // Nearly all names in a large library are mangled ones, and of those only the operators matter.
    let is_plain =
        |name: &&[u8]| !(name.starts_with(b"_ZN") || name.starts_with(b"_R")) || name.starts_with(b"_ZN8tcmalloc");
    let plain_name = |name| str::from_utf8(split_suffix(Some(name).filter(is_plain)?).0).ok();
    let plain: Vec<_> = symbols.iter().filter_map(|symbol| Some((plain_name(symbol.name)?, symbol))).collect();
    let evidence = Evidence::gather(&plain);
    let allocators = evidence.allocators();
    let (mut targets, mut found_names) = (Vec::new(), Vec::new());
    let is_worth_a_look = !allocators.is_empty() || !named.is_empty();
    for symbol in symbols.iter().filter(|symbol| is_worth_a_look && symbol.is_function) {
        let (base, suffix) = split_suffix(symbol.name);
        let known = plain_name(symbol.name).and_then(|name| {
            evidence
                .role_of(name)
                .or_else(|| Some((libc_role(name).filter(|_| is_static && evidence.has_malloc)?, false)))
        });
        let function = named.iter().find(|function| function.matches(base));
        let Some((role, is_conventional)) = known.or(function.map(|function| (Role::Named(function.signature), false)))
        else {
            continue;
        };
        let role = match role {
            _ if suffix == "cold" => continue,
            Role::EntryPoint(_) | Role::Named(_) if SPECIALISED_COPIES.contains(&suffix) => Role::Inner,
            Role::Libc(_) if SPECIALISED_COPIES.contains(&suffix) => continue,
            role => role,
        };
        found_names.extend(function.map(|function| function.name.clone()));
        let name = memtrace_binaries::demangle::demangle(symbol.name);
        targets.push(Target {
            name,
            address: symbol.addresses.start,
            role,
            is_conventional: is_conventional && suffix.is_empty(),
        });
    }
    targets.sort_by_key(|target| (target.address, !matches!(target.role, Role::EntryPoint(_)), target.name.len()));
    targets.dedup_by_key(|target| target.address);
    Recognition { allocators, targets, found_names }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each target as its name and the name of the entry point that it stands for, or else its role.
    fn recognised(names: &str, named: &[NamedFunction]) -> (Vec<Allocator>, String) {
        let symbol = |(name, address): (&'static str, u64)| Symbol {
            name: name.as_bytes(),
            addresses: address..address + 1,
            is_function: true,
        };
        let symbols: Vec<_> = String::from(names).leak().split(' ').zip(0..).map(symbol).collect();
        let Recognition { allocators, targets, .. } = recognise(&symbols, named, false);
        let describe = |target: &Target| match target.role {
            Role::EntryPoint(index) => format!("{}={}", target.name, ENTRY_POINTS[usize::from(index)].name),
            Role::Named(_) => format!("{}=Named", target.name),
            role => format!("{}={role:?}", target.name),
        };
        (allocators, targets.iter().map(describe).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn jemalloc_is_found_under_any_prefix_and_beside_mimalloc() {
        let (allocators, targets) =
            recognised("my_mallocx my_sdallocx my_free my_strdup other_free mi_malloc_aligned mi_free", &[]);
        assert_eq!(allocators, [Allocator::Jemalloc, Allocator::Mimalloc]);
        assert_eq!(
            targets,
            "my_mallocx=mallocx my_sdallocx=sdallocx my_free=free mi_malloc_aligned=mi_malloc_aligned mi_free=mi_free"
        );
    }

    #[test]
    fn names_that_only_look_like_an_allocator_are_left_alone() {
        assert_eq!(
            recognised("xmalloc g_malloc g_free my_mallocx my_malloc mi_free tc_free _Znwm strdup free", &[]),
            (vec![], String::new())
        );
    }

    #[test]
    fn a_specialised_copy_is_watched_and_a_cold_part_is_not() {
        let (_, targets) =
            recognised("mi_malloc.lto_priv.0 mi_free.part.0 mi_free.part.0.cold _mi_malloc_generic mi_heap_new", &[]);
        assert_eq!(targets, "mi_malloc=mi_malloc mi_free=Inner _mi_malloc_generic=Inner mi_heap_new=Housekeeping");
        let named = [NamedFunction::parse_alloc("take(size)").unwrap()];
        assert_eq!(recognised("take take.constprop.0 take_all", &named).1, "take=Named take=Inner");
    }
}
