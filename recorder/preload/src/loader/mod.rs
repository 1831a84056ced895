//! The loader's view of the process, read without its lock. `dlsym` and `dl_iterate_phdr` would take it, and the
//! former also allocates and changes what `dlerror` returns.

mod bindings;
mod symbols;

use core::ffi::{CStr, c_char, c_int};
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::sys::PAGE;

pub use symbols::Name;

/// The public start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
    dynamic: *const [u64; 2],
    next: *const LinkMap,
    previous: *const LinkMap,
}

#[repr(C)]
struct Debug {
    version: c_int,
    first: *const LinkMap,
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
#[derive(Default)]
struct FoundObject {
    flags: u64,
    start: u64,
    end: u64,
    link_map: u64,
    eh_frame_header: u64,
    reserved: [u64; 7],
}

unsafe extern "C" {
    static _r_debug: Debug;
}

static FIND_OBJECT: AtomicU64 = AtomicU64::new(0);

/// False on a glibc before 2.35, which has no way to find unwind tables without a lock.
pub fn initialize() -> bool {
    let found = libraries().find_map(|library| library.function(Name::new("_dl_find_object")));
    FIND_OBJECT.store(found.unwrap_or(0), Ordering::Relaxed);
    found.is_some()
}

/// The main program and its libraries in lookup order. Only for start-up, or under the loader's lock.
pub fn libraries() -> impl Iterator<Item = Library> {
    // SAFETY: the loader fills in `_r_debug` before any library runs.
    let first = unsafe { _r_debug.first.as_ref() }.map(Library);
    first.into_iter().flat_map(|first| core::iter::once(first).chain(first.following()))
}

pub struct Found {
    pub library: Library,
    /// 0 if the module has none.
    pub eh_frame_header: u64,
    start: u64,
    end: u64,
}

impl Found {
    /// The module's memory from `address` on. Sections have no size at run time, so this ends with the module.
    pub fn bytes_from(&self, address: u64) -> Option<&'static [u8]> {
        let holder = if (self.start..self.end).contains(&address) { self.end } else { find(address)?.end };
        // SAFETY: the range is the module's. Readers follow the linker's offsets, which stay within one segment.
        Some(unsafe { core::slice::from_raw_parts(address as *const u8, (holder - address) as usize) })
    }
}

pub fn find(address: u64) -> Option<Found> {
    type FindObject = unsafe extern "C" fn(u64, *mut FoundObject) -> c_int;
    let mut found = FoundObject::default();
    // SAFETY: `initialize` found this function. It takes any address and is safe in signal handlers.
    unsafe {
        let function = core::mem::transmute::<u64, Option<FindObject>>(FIND_OBJECT.load(Ordering::Relaxed))?;
        (function(address, &mut found) == 0).then_some(())?;
        let library = Library((found.link_map as *const LinkMap).as_ref()?);
        Some(Found { library, eh_frame_header: found.eh_frame_header, start: found.start, end: found.end })
    }
}

/// For values that are always present, so `errno` stays as it is.
fn auxiliary(key: u64) -> u64 {
    // SAFETY: it only reads.
    unsafe { libc::getauxval(key) }
}

/// Whether the process was started as `ld.so PROGRAM`.
pub fn is_run_as_command() -> bool {
    auxiliary(libc::AT_BASE) == 0
}

pub fn program_as_given() -> &'static CStr {
    // SAFETY: the kernel passes a C string.
    unsafe { CStr::from_ptr(auxiliary(libc::AT_EXECFN) as *const c_char) }
}

/// A loaded module. It must not be used after its `dlclose`, which cannot come while its code is on the stack.
#[derive(Clone, Copy)]
pub struct Library(&'static LinkMap);

impl Library {
    pub fn key(self) -> u64 {
        core::ptr::from_ref(self.0) as u64
    }

    pub fn bias(self) -> u64 {
        self.0.bias
    }

    pub fn name(self) -> &'static CStr {
        // SAFETY: the loader keeps a C string there.
        unsafe { self.0.name.as_ref().map_or(c"", |first| CStr::from_ptr(first)) }
    }

    pub fn is_program(self) -> bool {
        self.0.previous.is_null() && self.name().is_empty()
    }

    pub fn has_dynamic_section(self, address: *const u8) -> bool {
        self.0.dynamic.cast() == address
    }

    /// See [`libraries`].
    pub fn following(self) -> impl Iterator<Item = Library> {
        // SAFETY: the list ends in null.
        let next = |library: &Library| unsafe { library.0.next.as_ref() }.map(Library);
        core::iter::successors(next(&self), next)
    }

    /// All other libraries in lookup order, without those that another thread is still relocating.
    pub fn others(self) -> impl Iterator<Item = Library> {
        libraries().filter(move |library| library.key() != self.key() && find(library.0.dynamic as u64).is_some())
    }

    fn program_headers(self) -> &'static [Elf64_Phdr] {
        // SAFETY: the kernel names the program's headers. A library's are in its first page, after the ELF header.
        unsafe {
            if self.is_program() {
                let first = auxiliary(libc::AT_PHDR) as *const Elf64_Phdr;
                return core::slice::from_raw_parts(first, auxiliary(libc::AT_PHNUM) as usize);
            }
            // A module with gaps between its segments is reported one segment at a time.
            let candidates = [find(self.0.dynamic as u64).map_or(0, |found| found.start), self.bias()];
            let is_elf = |&start: &u64| crate::sys::is_readable(start) && *(start as *const [u8; 4]) == *b"\x7fELF";
            let Some(start) = candidates.into_iter().find(is_elf) else { return &[] };
            let header = &*(start as *const Elf64_Ehdr);
            let (first, count) = (start.wrapping_add(header.e_phoff), usize::from(header.e_phnum));
            let is_mapped = header.e_phoff + (count * size_of::<Elf64_Phdr>()) as u64 <= PAGE;
            let is_mapped = is_mapped || (crate::sys::is_readable(first) && count <= 64);
            if is_mapped { core::slice::from_raw_parts(first as *const Elf64_Phdr, count) } else { &[] }
        }
    }

    fn segments(self, kind: u32) -> impl Iterator<Item = (Range<u64>, &'static Elf64_Phdr)> {
        self.program_headers().iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.bias().wrapping_add(header.p_vaddr);
            (start..start.wrapping_add(header.p_memsz), header)
        })
    }

    pub fn extent(self) -> Range<u64> {
        let hull = self.segments(libc::PT_LOAD).map(|(range, _)| range).reduce(|first, last| first.start..last.end);
        hull.or_else(|| Some(find(self.0.dynamic as u64)?.start..self.0.dynamic as u64)).unwrap_or(0..0)
    }

    /// The pages of the first segment, as `/proc/self/maps` lists them.
    pub fn first_mapping(self) -> Option<Range<u64>> {
        let (range, _) = self.segments(libc::PT_LOAD).next()?;
        Some(range.start & !(PAGE - 1)..range.end.next_multiple_of(PAGE))
    }

    /// Empty if there is none.
    pub fn build_id(self) -> &'static [u8] {
        let found = self.segments(libc::PT_NOTE).find_map(|(range, header)| {
            crate::sys::is_readable(range.start).then_some(())?;
            // SAFETY: notes lie in a loaded segment.
            let notes = unsafe { core::slice::from_raw_parts(range.start as *const u8, header.p_memsz as usize) };
            find_build_id(notes, header.p_align.clamp(4, 8) as usize)
        });
        found.unwrap_or(&[])
    }
}

fn find_build_id(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let field = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let (name_length, length, kind) = (field(0)?, field(4)?, field(8)?);
        let start = (12 + name_length).next_multiple_of(alignment);
        if kind == NT_GNU_BUILD_ID && notes.get(12..12 + name_length)? == b"GNU\0" {
            return notes.get(start..start + length);
        }
        notes = notes.get((start + length).next_multiple_of(alignment)..)?;
    }
}
