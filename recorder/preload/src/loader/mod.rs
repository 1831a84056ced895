//! The dynamic loader's view of the process, read without its lock. `dlsym` and `dl_iterate_phdr` would take it, and
//! the former also allocates and changes what `dlerror` returns.

pub mod bindings;
mod find_object;
pub mod initial_stack;
mod library;
mod library_list;
mod notes;
pub mod symbols;

pub use library::{FoundLibrary, Library, find, link_map_at};
pub use library_list::LibraryList;
pub use symbols::SymbolName;

/// Looks up what [`find`] needs. It fails on a glibc before 2.35, which cannot find unwind tables without a lock.
pub fn initialize(libraries: &LibraryList) -> bool {
    let name = SymbolName::new("_dl_find_object");
    let Some(address) = libraries.all().find_map(|library| symbols::function(library, name)) else { return false };
    // SAFETY: it is the function of that name.
    unsafe { find_object::set_function(address) };
    true
}
