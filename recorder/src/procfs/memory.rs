//! A process's address space: its mappings, their content, and which of their pages are resident.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::NativeEndian;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use rangemap::RangeSet;

/// Reads `length` bytes of a process's memory, or as many of them as can be read.
pub fn memory(pid: u32, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let read = File::open(format!("/proc/{pid}/mem")).and_then(|file| file.read_at(&mut bytes, address));
    bytes.truncate(read.unwrap_or(0));
    bytes
}

/// `None` unless all of them can be read.
pub fn words<const N: usize>(pid: u32, address: u64) -> Option<[u64; N]> {
    Some(memory(pid, address, size_of::<[u64; N]>()).as_chunks().0.first_chunk()?.map(u64::from_ne_bytes))
}

/// The end of the segments of the binary whose ELF header lies at `start`.
pub fn module_end(pid: u32, start: u64) -> Option<u64> {
    let page_size = rustix::param::page_size();
    let page = memory(pid, start, page_size);
    let segments = FileHeader64::<NativeEndian>::parse(&*page).ok()?.program_headers(NativeEndian, &*page).ok()?;
    let mut loaded = segments.iter().filter(|segment| segment.p_type(NativeEndian) == PT_LOAD);
    let first_address = loaded.clone().next()?.p_vaddr(NativeEndian) & !(page_size as u64 - 1);
    let last = loaded.next_back()?;
    let length = last.p_vaddr(NativeEndian).checked_sub(first_address)?.checked_add(last.p_memsz(NativeEndian))?;
    start.checked_add(length)?.checked_next_multiple_of(page_size as u64)
}

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapping {
    pub range: Range<u64>,
    /// The offset of its start in the file.
    pub offset: u64,
    /// 0 if it has no file.
    pub inode: u64,
    pub is_code: bool,
    /// False for guard pages and for address space that is only reserved.
    pub is_accessible: bool,
    pub is_writable: bool,
    /// Readable, writable and not shared.
    pub is_private_data: bool,
    pub path: Vec<u8>,
}

impl Mapping {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next_field = || str::from_utf8(fields.next()?).ok();
        let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = next_field()?.split_once('-')?;
        let permissions = next_field()?;
        let offset = next_field()?;
        let _device = next_field()?;
        let inode = next_field()?;
        Some(Self {
            range: hexadecimal(start)?..hexadecimal(end)?,
            offset: hexadecimal(offset)?,
            inode: inode.parse().ok()?,
            is_code: permissions.contains('x'),
            is_accessible: !permissions.starts_with("---"),
            is_writable: permissions.contains('w'),
            is_private_data: permissions == "rw-p",
            path: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        })
    }

    /// Whether it is the stack of the process's first thread, which grows on demand.
    pub fn is_main_stack(&self) -> bool {
        self.path == b"[stack]"
    }
}

/// The mappings in order of address.
pub fn mappings(pid: u32) -> io::Result<Vec<Mapping>> {
    let text = fs::read(format!("/proc/{pid}/maps"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
}

/// The bytes that are present in some ranges of addresses.
#[derive(Clone, Copy, Default)]
pub struct RangeResidency {
    pub anonymous: u64,
    /// File-backed and shared pages.
    pub file: u64,
    /// Anonymous pages that a fork shares, or that are the kernel's page of zeros and so cost nothing.
    pub uncertain: u64,
}

/// Counts pages in `/proc/PID/pagemap`, which has one word for each.
pub fn residency(pid: u32, ranges: &RangeSet<u64>) -> Option<RangeResidency> {
    const ENTRY_BYTES: u64 = 8;
    const PRESENT: u64 = 1 << 63;
    const FILE_OR_SHARED: u64 = 1 << 61;
    // The kernel's page of zeros is present but not resident, and it is never exclusive.
    const EXCLUSIVE: u64 = 1 << 56;

    let page_size = rustix::param::page_size() as u64;
    let pagemap = File::open(format!("/proc/{pid}/pagemap")).ok()?;
    let mut found = RangeResidency::default();
    let mut entries = Vec::new();
    for range in ranges.iter() {
        let first_page = range.start / page_size;
        let page_count = range.end.div_ceil(page_size) - first_page;
        entries.resize((page_count * ENTRY_BYTES) as usize, 0);
        pagemap.read_exact_at(&mut entries, first_page * ENTRY_BYTES).ok()?;
        for entry in entries.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes)) {
            match (entry & PRESENT != 0, entry & FILE_OR_SHARED != 0, entry & EXCLUSIVE != 0) {
                (true, true, _) => found.file += page_size,
                (true, false, true) => found.anonymous += page_size,
                (true, false, false) => found.uncertain += page_size,
                (false, ..) => {}
            }
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_ends_after_its_zeroed_data() {
        static ZEROED: [std::sync::atomic::AtomicU8; 1 << 20] = [const { std::sync::atomic::AtomicU8::new(0) }; _];
        let (pid, program) = (std::process::id(), std::env::current_exe().unwrap());
        let is_program = |mapping: &Mapping| mapping.path == program.as_os_str().as_encoded_bytes();
        let start = mappings(pid).unwrap().into_iter().find(is_program).unwrap().range.start;
        let zeroed_end = std::hint::black_box(&ZEROED).as_ptr_range().end as u64;
        assert!((zeroed_end..zeroed_end + (1 << 20)).contains(&module_end(pid, start).unwrap()));
        assert_eq!(module_end(pid, zeroed_end - 8192), None);
    }

    #[test]
    fn a_path_may_contain_spaces() {
        let mapping = Mapping::parse(b"7f00-7f80 r-xp 00002000 08:01 42      /opt/my app (deleted)").unwrap();
        let expected = Mapping {
            range: 0x7f00..0x7f80,
            offset: 0x2000,
            inode: 42,
            is_code: true,
            is_accessible: true,
            is_writable: false,
            is_private_data: false,
            path: b"/opt/my app (deleted)".to_vec(),
        };
        assert_eq!(mapping, expected);
        assert_eq!(Mapping::parse(b""), None);
    }
}
