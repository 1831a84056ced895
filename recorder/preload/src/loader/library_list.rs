//! The loader's lists of modules. A static program has none, and gets one that is made up here.

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::iter::successors;
use core::ptr::null;

use super::find_object::{self, Refresh};
use super::initial_stack;
use super::library::{Library, LinkMap};
use crate::imports;

const DT_DEBUG: u64 = 21;
const RT_CONSISTENT: c_int = 0;
/// glibc has this version once there is a second namespace, from 2.35 on.
const VERSION_WITH_NAMESPACES: c_int = 2;

/// `struct r_debug`, through which glibc and musl tell debuggers of their modules.
#[repr(C)]
struct DebugInterface {
    version: c_int,
    first: *const LinkMap,
    event_function: u64,
    state: c_int,
    loader_base: u64,
    /// It exists only in [`VERSION_WITH_NAMESPACES`].
    next_namespace: *const DebugInterface,
}

unsafe extern "C" {
    /// This library's own ELF header and dynamic section.
    static __ehdr_start: u8;
    static _DYNAMIC: u8;
}

/// The entries for modules that no loader lists.
struct MadeUpLinkMaps {
    program: UnsafeCell<LinkMap>,
    vdso: UnsafeCell<LinkMap>,
    own: UnsafeCell<LinkMap>,
}

// SAFETY: only `initialize` writes to them, whose caller rules out any reader.
unsafe impl Sync for MadeUpLinkMaps {}

// SAFETY: zeros are valid for them.
static MADE_UP: MadeUpLinkMaps = unsafe { core::mem::zeroed() };

/// # Safety
/// As for [`initial_stack::initialize`].
pub unsafe fn initialize() -> Option<()> {
    // SAFETY: passed on to the caller. The kernel has mapped the vDSO for good.
    unsafe {
        initial_stack::initialize()?;
        let info = initial_stack::info();
        *MADE_UP.own.get() = LinkMap::new(&raw const __ehdr_start as u64, &raw const _DYNAMIC as u64, null());
        if initial_stack::is_static_program() {
            *MADE_UP.vdso.get() = LinkMap::new(info.vdso, 0, null());
            let vdso = Library::from_link_map(MADE_UP.vdso.get()).filter(|_| info.vdso != 0);
            let dynamic = vdso.and_then(|vdso| vdso.segments(libc::PT_DYNAMIC).next());
            let next = if dynamic.is_some() { MADE_UP.vdso.get().cast_const() } else { null() };
            *MADE_UP.vdso.get() = LinkMap::new(info.vdso, dynamic.map_or(0, |segment| segment.range.start), null());
            *MADE_UP.program.get() = LinkMap::new(info.static_bias, 0, next);
        }
        LibraryList::program()?.set_as_program();
    }
    Some(())
}

/// The first namespace's interface, or null. The symbol may name a copy in the program, which is never updated.
fn debug_interface() -> *const DebugInterface {
    let live = LibraryList::program().and_then(|program| program.dynamic_value(DT_DEBUG));
    live.filter(|&address| address != 0).unwrap_or(initial_stack::info().debug_interface) as *const DebugInterface
}

fn namespaces() -> impl Iterator<Item = *const DebugInterface> {
    let present = |interface: *const DebugInterface| Some(interface).filter(|interface| !interface.is_null());
    successors(present(debug_interface()), move |&interface| {
        // SAFETY: an interface is never freed, and has that field in that version.
        unsafe { present(((*interface).version >= VERSION_WITH_NAMESPACES).then(|| (*interface).next_namespace)?) }
    })
}

/// On aarch64, musl leaves its own relocated data writable, and so always looks as if it were still being loaded.
fn is_loader(library: Library) -> bool {
    // SAFETY: an interface is never freed.
    namespaces().next().is_some_and(|interface| unsafe { (*interface).loader_base } == library.bias())
}

/// The empty function that the loader calls before and after it changes a list.
pub fn event_function() -> Option<u64> {
    // SAFETY: an interface is never freed.
    Some(unsafe { (*namespaces().next()?).event_function })
}

/// Whether the loader is not in the middle of a change, in any namespace that it shows.
pub fn is_consistent() -> bool {
    // SAFETY: an interface is never freed.
    namespaces().all(|interface| unsafe { (&raw const (*interface).state).read_volatile() } == RT_CONSISTENT)
}

/// Whether `dlmopen` makes namespaces that cannot be found, as it does before glibc 2.35.
pub fn hides_namespaces() -> bool {
    imports::glibc_debug_interface().is_some() && imports::glibc_find_object().is_none()
}

/// The main program and its libraries, in lookup order. Having one proves that the lists are not changing.
pub struct LibraryList {
    own: Library,
}

impl LibraryList {
    /// # Safety
    /// No module is loaded or unloaded while the result, or a library from it, is in use. That holds at start-up, and
    /// under the loader's lock.
    pub unsafe fn new() -> Option<Self> {
        let is_own = |library: &Library| library.dynamic_section() == &raw const _DYNAMIC as u64;
        // SAFETY: passed on to the caller.
        let own = unsafe { starting_with(Self::program()).find(is_own).or(Library::from_link_map(MADE_UP.own.get())) };
        Some(Self { own: own? })
    }

    /// The main program, which can be read at any time.
    pub fn program() -> Option<Library> {
        let interface = initial_stack::info().debug_interface as *const DebugInterface;
        // SAFETY: the loader fills in the interface before any library runs, and never unloads the program.
        unsafe { Library::from_link_map(if interface.is_null() { MADE_UP.program.get() } else { (*interface).first }) }
    }

    /// This library.
    pub fn own(&self) -> Library {
        self.own
    }

    /// Whether the recorder has mapped this library, and no loader knows of it.
    pub fn is_own_injected(&self) -> bool {
        self.own.link_map() == MADE_UP.own.get() as u64
    }

    /// Those of the first namespace, where all is that was not loaded with `dlmopen`.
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
        self.all().filter(|&library| library != self.own && (library.is_relocated() || is_loader(library)))
    }

    pub fn of_all_namespaces(&self) -> impl Iterator<Item = Library> {
        // SAFETY: the lists do not change while `self` is borrowed.
        let modules_of =
            |interface: *const DebugInterface| unsafe { starting_with(Library::from_link_map((*interface).first)) };
        self.all().chain(namespaces().skip(1).flat_map(modules_of))
    }

    /// Brings the table of modules up to date, and calls `on_unloaded` with the link map of each that is gone. Only one
    /// thread at a time may do so.
    pub fn refresh(&self, on_unloaded: impl FnMut(u64)) {
        let mut refresh = Refresh::begin();
        for library in self.of_all_namespaces().chain([self.own]) {
            refresh.visit(library.link_map(), library.dynamic_section(), || library.describe());
        }
        refresh.finish(on_unloaded);
    }

    /// The modules that the last [`Self::refresh`] has added.
    pub fn added(&self) -> impl Iterator<Item = Library> {
        // SAFETY: the lists do not change while `self` is borrowed.
        find_object::new_link_maps()
            .filter_map(|link_map| unsafe { Library::from_link_map(link_map as *const LinkMap) })
    }
}

/// # Safety
/// The list does not change while the iterator, or a library from it, is in use.
unsafe fn starting_with(first: Option<Library>) -> impl Iterator<Item = Library> {
    // SAFETY: passed on to the caller. The list ends in null.
    successors(first, |library| unsafe { Library::from_link_map(library.next_link_map()) })
}
