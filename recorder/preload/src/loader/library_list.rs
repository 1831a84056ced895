//! The loader's list of modules.

use core::ffi::c_int;

use super::library::{Library, LinkMap};

/// The start of glibc's `struct r_debug`.
#[repr(C)]
struct DebugInterface {
    version: c_int,
    first: *const LinkMap,
}

unsafe extern "C" {
    static _r_debug: DebugInterface;
    /// This library's own dynamic section.
    static _DYNAMIC: u8;
}

/// The main program and its libraries, in lookup order. Having one proves that the list is not changing.
pub struct LibraryList {
    own: Library,
}

impl LibraryList {
    /// `None` if this library is not in the list.
    ///
    /// # Safety
    /// No module is loaded or unloaded while the result, or a library from it, is in use. That holds at start-up, and
    /// under the loader's lock.
    pub unsafe fn new() -> Option<Self> {
        let is_own = |library: &Library| library.dynamic_section() == &raw const _DYNAMIC as u64;
        // SAFETY: passed on to the caller.
        let own = unsafe { starting_with(Self::program()) }.find(is_own)?;
        Some(Self { own })
    }

    /// The main program, which can be read at any time.
    pub fn program() -> Option<Library> {
        // SAFETY: the loader fills in `_r_debug` before any library runs, and never unloads the program.
        unsafe { Library::from_link_map(_r_debug.first) }
    }

    /// This library.
    pub fn own(&self) -> Library {
        self.own
    }

    pub fn all(&self) -> impl Iterator<Item = Library> {
        // SAFETY: the list does not change while `self` is borrowed.
        unsafe { starting_with(Self::program()) }
    }

    /// The libraries that `RTLD_NEXT` would search.
    pub fn after_own(&self) -> impl Iterator<Item = Library> {
        // SAFETY: the list does not change while `self` is borrowed.
        unsafe { starting_with(Some(self.own)) }.skip(1)
    }

    /// All but this library, and without those that another thread is still relocating.
    pub fn others(&self) -> impl Iterator<Item = Library> {
        self.all().filter(|&library| library != self.own && library.is_relocated())
    }
}

/// # Safety
/// The list does not change while the iterator, or a library from it, is in use.
unsafe fn starting_with(first: Option<Library>) -> impl Iterator<Item = Library> {
    // SAFETY: passed on to the caller. The list ends in null.
    core::iter::successors(first, |library| unsafe { Library::from_link_map(library.next_link_map()) })
}
