//! One loaded module, be it a shared library or the main program: its link map, its segments and its dynamic section.

use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{Elf64_Ehdr, Elf64_Phdr};

use super::find_object::{FoundObject, find_object};
use super::{initial_stack, notes};
use crate::arch::memory::page_size;
use crate::{imports, sys, text};

const DT_NULL: u64 = 0;
/// Program headers that reach beyond a module's first page are trusted only up to this number.
const MAX_PROGRAM_HEADERS: usize = 64;
/// How far below its dynamic section a module's start is looked for.
const MAX_MODULE_PAGES: u64 = 1 << 16;

/// The link map of the main program. It is set before any other thread can be in this library.
static PROGRAM: AtomicU64 = AtomicU64::new(0);

/// The public start of `struct link_map`, which glibc and musl share.
#[repr(C)]
pub(super) struct LinkMap {
    bias: u64,
    name: *const c_char,
    dynamic: *const DynamicEntry,
    next: *const LinkMap,
}

impl LinkMap {
    /// For a module that no loader lists.
    pub fn new(bias: u64, dynamic_section: u64, next: *const LinkMap) -> Self {
        Self { bias, name: core::ptr::null(), dynamic: dynamic_section as *const DynamicEntry, next }
    }
}

/// `Elf64_Dyn`.
#[repr(C)]
struct DynamicEntry {
    tag: u64,
    value: u64,
}

/// A loaded module. Whoever makes one vouches that it is not unloaded while it, or anything read from it, is in use.
#[derive(Clone, Copy)]
pub struct Library(&'static LinkMap);

/// A program header, with the addresses that it describes in this process.
pub(super) struct Segment {
    pub range: Range<u64>,
    pub header: &'static Elf64_Phdr,
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self.0, other.0)
    }
}

impl Library {
    /// # Safety
    /// `link_map` is null, or that of a module that stays loaded while the result is in use.
    pub(super) unsafe fn from_link_map(link_map: *const LinkMap) -> Option<Self> {
        // SAFETY: passed on to the caller.
        unsafe { link_map.as_ref() }.map(Self)
    }

    /// The link map of the next module in lookup order, or null.
    pub(super) fn next_link_map(self) -> *const LinkMap {
        self.0.next
    }

    /// The address of the loader's entry for this module, which identifies it for as long as it is loaded.
    pub fn link_map(self) -> u64 {
        core::ptr::from_ref(self.0) as u64
    }

    /// What the loader has added to the addresses in the module's file.
    pub fn bias(self) -> u64 {
        self.0.bias
    }

    /// The path that the module was loaded by. It is empty for the main program.
    pub fn name(self) -> &'static CStr {
        if self.is_program() {
            return c"";
        }
        // SAFETY: the loader keeps a C string there.
        unsafe { text::c_string_or_empty(self.0.name) }
    }

    pub fn is_program(self) -> bool {
        self.link_map() == PROGRAM.load(Relaxed)
    }

    pub(super) fn set_as_program(self) {
        PROGRAM.store(self.link_map(), Relaxed);
    }

    pub fn is_vdso(self) -> bool {
        self.address_range().start == initial_stack::info().vdso
    }

    /// False while another thread's `dlopen` is still relocating the module.
    pub(super) fn is_relocated(self) -> bool {
        if imports::glibc_find_object().is_some() {
            return find_object(self.dynamic_section()).is_some();
        }
        // The loader's last step is to make this part read-only. A module without one is never harmed by a write.
        self.read_only_pages().is_none_or(|pages| !sys::is_writable(pages.start))
    }

    /// The pages that are read-only after relocation. The loader rounds both ends of that segment down.
    pub(super) fn read_only_pages(self) -> Option<Range<u64>> {
        let range = self.segments(libc::PT_GNU_RELRO).next()?.range;
        Some(sys::page_start(range.start)..sys::page_start(range.end)).filter(|pages| !pages.is_empty())
    }

    pub fn has_code_at(self, address: u64) -> bool {
        self.code_ranges().any(|range| range.contains(&address))
    }

    /// The addresses of the executable segments.
    pub fn code_ranges(self) -> impl Iterator<Item = Range<u64>> {
        let is_code = |segment: &Segment| segment.header.p_flags & libc::PF_X != 0;
        self.segments(libc::PT_LOAD).filter(is_code).map(|segment| segment.range)
    }

    /// The address of `.eh_frame_hdr`, be it the module's own or one that was built for it, or 0.
    pub fn eh_frame_header(self) -> u64 {
        let own = self.segments(libc::PT_GNU_EH_FRAME).next().map(|segment| segment.range.start);
        own.or_else(|| Some(find_object(self.address_range().start)?.eh_frame_header)).unwrap_or(0)
    }

    pub(super) fn describe(self) -> (FoundObject, Range<u64>) {
        let Range { start, end } = self.address_range();
        let header = self.segments(libc::PT_GNU_EH_FRAME).next().map_or(0, |segment| segment.range.start);
        (FoundObject::new(start, end, self.link_map(), header), self.widest_gap())
    }

    /// The most pages that lie between two segments. In a module that the kernel has loaded, they are free for other
    /// mappings. The loader of an older glibc has 2 MB of them, where a small library or generated code may come to lie.
    fn widest_gap(self) -> Range<u64> {
        let mut last_end = None;
        let gaps = self.segments(libc::PT_LOAD).filter_map(|Segment { range, .. }| {
            Some(last_end.replace(range.end.next_multiple_of(page_size()))?..sys::page_start(range.start))
        });
        gaps.max_by_key(|gap| gap.end.saturating_sub(gap.start)).unwrap_or(0..0)
    }

    pub(super) fn dynamic_section(self) -> u64 {
        self.0.dynamic as u64
    }

    /// The value of the first entry of the dynamic section that has this tag.
    pub(super) fn dynamic_value(self, tag: u64) -> Option<u64> {
        let mut pointer = self.0.dynamic;
        loop {
            // SAFETY: the pointer is null, or in a dynamic section and not past the `DT_NULL` that ends it.
            let entry = unsafe { pointer.as_ref() }.filter(|entry| entry.tag != DT_NULL)?;
            if entry.tag == tag {
                return Some(entry.value);
            }
            pointer = pointer.wrapping_add(1);
        }
    }

    /// Likewise for an address. The loader has added the bias in place, unless the section is read-only.
    pub(super) fn dynamic_pointer<T>(self, tag: u64) -> Option<*const T> {
        let value = self.dynamic_value(tag)?;
        let address = if value < self.bias() { value + self.bias() } else { value };
        Some(address as *const T)
    }

    /// From the start of the first segment to the end of the last.
    pub fn address_range(self) -> Range<u64> {
        let ranges = self.segments(libc::PT_LOAD).map(|segment| segment.range);
        if let Some(range) = ranges.reduce(|first, last| first.start..last.end) {
            return range;
        }
        // Without program headers, the dynamic section is the last address that is known to be the module's.
        find_object(self.dynamic_section()).map_or(0..0, |found| found.start..self.dynamic_section())
    }

    /// The pages of the first segment, as `/proc/self/maps` lists them.
    pub fn first_mapping(self) -> Option<Range<u64>> {
        let range = self.segments(libc::PT_LOAD).next()?.range;
        Some(sys::page_start(range.start)..range.end.next_multiple_of(page_size()))
    }

    /// Empty if there is none.
    pub fn build_id(self) -> &'static [u8] {
        let mut readable = self.segments(libc::PT_NOTE).filter(|segment| sys::is_readable(segment.range.start));
        let build_id = readable.find_map(|Segment { range, header }| {
            // SAFETY: notes that are readable lie in a loaded segment.
            let notes = unsafe { core::slice::from_raw_parts(range.start as *const u8, header.p_memsz as usize) };
            notes::find_build_id(notes, header.p_align.clamp(4, 8) as usize)
        });
        build_id.unwrap_or(&[])
    }

    /// The segments whose `p_type` is `kind`.
    pub(super) fn segments(self, kind: u32) -> impl Iterator<Item = Segment> {
        self.program_headers().iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.bias().wrapping_add(header.p_vaddr);
            Segment { range: start..start.wrapping_add(header.p_memsz), header }
        })
    }

    /// Empty if they are not mapped.
    fn program_headers(self) -> &'static [Elf64_Phdr] {
        if self.is_program() {
            return initial_stack::program_headers();
        }
        let Some(header) = self.elf_header() else { return &[] };
        let first = (core::ptr::from_ref(header) as u64).wrapping_add(header.e_phoff);
        let count = usize::from(header.e_phnum);
        let is_in_first_page = header.e_phoff + (count * size_of::<Elf64_Phdr>()) as u64 <= page_size();
        if is_in_first_page || (sys::is_readable(first) && count <= MAX_PROGRAM_HEADERS) {
            // SAFETY: the ELF header describes this array, and it is mapped.
            unsafe { core::slice::from_raw_parts(first as *const Elf64_Phdr, count) }
        } else {
            &[]
        }
    }

    fn elf_header(self) -> Option<&'static Elf64_Ehdr> {
        // For a module with gaps, the loader reports the start of a later segment. The bias is then the better guess.
        let reported_start = find_object(self.dynamic_section()).filter(|found| found.link_map == self.link_map());
        let reported_start = reported_start.map_or(0, |found| found.start);
        // SAFETY: the bytes are read only if the kernel has found them readable.
        let has_magic = |&start: &u64| sys::is_readable(start) && unsafe { *(start as *const [u8; 4]) } == *b"\x7fELF";
        // A prelinked module does not start at its bias.
        let dynamic_page = sys::page_start(self.dynamic_section());
        let pages_below = (0..MAX_MODULE_PAGES).map_while(|count| dynamic_page.checked_sub(count * page_size()));
        let start = [reported_start, self.bias()].into_iter().chain(pages_below).find(has_magic)?;
        // SAFETY: the module's first page starts there, with its ELF header.
        Some(unsafe { &*(start as *const Elf64_Ehdr) })
    }
}

/// The module that holds some address, with what unwinding needs of it.
pub struct FoundLibrary {
    pub library: Library,
    /// The address of `.eh_frame_hdr`, or 0 if the module has none.
    pub eh_frame_header: u64,
    /// The whole module, or only the segment that holds the address.
    range: Range<u64>,
}

impl FoundLibrary {
    /// The module's memory from `address` on. Sections have no size at run time, so this ends with the module.
    ///
    /// # Safety
    /// `address` is 0 or the start of one of this module's sections, and only that section is read.
    pub unsafe fn bytes_from(&self, address: u64) -> Option<&'static [u8]> {
        let end = match find_object(address).filter(|_| !self.range.contains(&address)) {
            Some(segment) => segment.end,
            None if self.range.contains(&address) => self.range.end,
            // An index that was built for the module has 16 bytes for each function.
            None if address != 0 => address + 16 * (self.range.end - self.range.start),
            None => return None,
        };
        // SAFETY: the range is the module's, and the caller stays within one of its segments.
        Some(unsafe { core::slice::from_raw_parts(address as *const u8, (end - address) as usize) })
    }
}

/// # Safety
/// A module at `address` stays loaded while the result is in use. That holds for code on the calling thread's stack.
pub unsafe fn find(address: u64) -> Option<FoundLibrary> {
    let found = find_object(address)?;
    // SAFETY: passed on to the caller.
    let library = unsafe { Library::from_link_map(found.link_map as *const LinkMap) }?;
    Some(FoundLibrary { library, eh_frame_header: found.eh_frame_header, range: found.start..found.end })
}

/// The [`Library::link_map`] of the module that is at `address` at this moment.
pub fn link_map_at(address: u64) -> Option<u64> {
    find_object(address).map(|found| found.link_map)
}
