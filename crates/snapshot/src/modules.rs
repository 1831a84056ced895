//! Finds the binaries of a process by their headers in its memory, which core files have too.

use std::ops::Range;

use object::Endianness;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, PT_LOAD, PT_TLS};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::arch::PAGE_BYTES;
use crate::image::{Image, Region};
use crate::memory::Memory;

/// The starts of the file names of allocators that replace glibc's.
const ALLOCATORS: [&str; 7] =
    ["libjemalloc", "libmimalloc", "libtcmalloc", "libtbbmalloc_proxy", "libasan", "liblsan", "libtsan"];

/// Segments that are aligned for large pages leave a gap, which the kernel may fill with small mappings.
const MAX_GAP_BYTES: u64 = 128 << 10;
const MAX_REGIONS_IN_GAP: usize = 32;

#[derive(Clone, Debug)]
pub struct LoadedModule {
    pub path: Vec<u8>,
    /// In hexadecimal.
    pub build_id: Option<String>,
    pub range: Range<u64>,
    pub load_bias: u64,
    /// The size of its thread-local variables, rounded up to their alignment.
    pub thread_local_bytes: u64,
    pub thread_local_alignment: u64,
}

impl LoadedModule {
    fn at(region: &Region, memory: &dyn Memory) -> Option<Self> {
        let mut page = [0; PAGE_BYTES as usize];
        let length = memory.read(region.range.start, &mut page);
        let page = &page[..length];
        let header = FileHeader64::<Endianness>::parse(page).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, page).ok()?;
        let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(endian) == kind);
        let load_bias = region.range.start.wrapping_sub(of_type(PT_LOAD).next()?.p_vaddr(endian) & !(PAGE_BYTES - 1));
        let last = of_type(PT_LOAD).next_back()?;
        let end = load_bias.wrapping_add(last.p_vaddr(endian)).checked_add(last.p_memsz(endian))?;
        let notes = segments.iter().filter_map(|segment| segment.notes(endian, page).ok()?).flatten().flatten();
        let mut ids = notes.filter(|note| note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID);
        let thread_locals = of_type(PT_TLS).next();
        let aligned_size = |segment: &<FileHeader64<Endianness> as FileHeader>::ProgramHeader| {
            segment.p_memsz(endian).checked_next_multiple_of(segment.p_align(endian).max(1))
        };
        Some(Self {
            path: region.path.clone(),
            build_id: ids.next().map(|note| hex::encode(note.desc())),
            range: Some(region.range.start..end.checked_next_multiple_of(8)?).filter(|range| !range.is_empty())?,
            load_bias,
            thread_local_bytes: thread_locals.and_then(aligned_size).unwrap_or(0),
            thread_local_alignment: thread_locals.map_or(1, |segment| segment.p_align(endian)),
        })
    }

    pub fn file_name(&self) -> String {
        String::from_utf8_lossy(self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()).into_owned()
    }

    pub fn is_allocator(&self) -> bool {
        ALLOCATORS.iter().any(|name| self.file_name().starts_with(name))
    }

    /// Whether it is an allocator that takes its memory from `sbrk`.
    pub fn is_break_allocator(&self) -> bool {
        self.file_name().starts_with("libtcmalloc")
    }

    pub fn is_glibc(&self) -> bool {
        ["libc.so.6", "libc-2."].iter().any(|name| self.file_name().starts_with(name))
    }
}

/// In order of address. A file that the program has only mapped to read it is left out, since its headers would claim
/// the memory above it. It has one region, or several of which none is data.
pub fn find_modules(image: &Image, memory: &dyn Memory) -> Vec<LoadedModule> {
    let starts_file = |(_, region): &(usize, &Region)| region.is_file() && region.file_offset == 0;
    let starts_module = |&(index, region): &(usize, &Region)| {
        let mut later = image.regions[index + 1..].iter().take(MAX_REGIONS_IN_GAP + 1);
        let is_segment =
            |other: &Region| other.path == region.path && other.range.start - region.range.end <= MAX_GAP_BYTES;
        let has_more_regions =
            later.clone().next().is_some_and(|next| next.path == region.path) || later.any(is_segment);
        // In a static program, the data of the recorder's library is anonymous memory, which may leave its file one region.
        let is_recorders = image.recorder_memory.contains(&region.range.start);
        has_more_regions || is_recorders
    };
    let mut modules: Vec<LoadedModule> = Vec::new();
    for (index, region) in image.regions.iter().enumerate().filter(starts_file).filter(starts_module) {
        // The later segments of a small file start in its first page too.
        if modules.last().is_none_or(|last| last.range.end <= region.range.start) {
            let is_loaded = |module: &LoadedModule| {
                let mut within = image.regions[index..].iter().take_while(|other| other.range.start < module.range.end);
                let is_data = |other: &Region| other.path == region.path && (other.is_writable || other.has_data);
                within.any(is_data) || image.recorder_memory.contains(&region.range.start)
            };
            modules.extend(LoadedModule::at(region, memory).filter(is_loaded));
        }
    }
    modules
}
