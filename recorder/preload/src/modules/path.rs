//! Finds the absolute path of a loaded module's file.

use core::ffi::CStr;
use core::ops::Range;

use crate::loader::{Library, initial_stack};
use crate::{sys, text};

const MAP_FILES: &[u8] = b"/proc/self/map_files/";
/// The folder, two addresses of 16 digits with a dash between them, and a NUL.
const MAX_LINK_BYTES: usize = MAP_FILES.len() + 16 + 1 + 16 + 1;

/// Puts the path in `buffer`, and returns its length.
pub fn write(library: Library, buffer: &mut [u8]) -> usize {
    let name = library.name().to_bytes();
    if name.starts_with(b"/") {
        return text::copy(name, buffer);
    }
    // The loader has no name for the main program, and a relative one is stale after `chdir`, so ask the kernel.
    if let Some(length) = ask_kernel(library, buffer) {
        return length;
    }
    let name = if library.is_program() { initial_stack::program_path().to_bytes() } else { name };
    write_from_current_directory(name, buffer)
}

fn ask_kernel(library: Library, buffer: &mut [u8]) -> Option<usize> {
    if library.is_program() && !initial_stack::is_loader_run_as_program() {
        return sys::read_link(c"/proc/self/exe", buffer);
    }
    let link = map_files_link(library.first_mapping()?)?;
    sys::read_link(CStr::from_bytes_until_nul(&link).ok()?, buffer)
}

/// `/proc/self/map_files/START-END`, padded with NUL. The kernel accepts no leading zeros there.
fn map_files_link(mapping: Range<u64>) -> Option<[u8; MAX_LINK_BYTES]> {
    let mut link = [0; MAX_LINK_BYTES];
    let mut length = 0;
    for (prefix, address) in [(MAP_FILES, mapping.start), (b"-", mapping.end)] {
        length += text::copy(prefix, &mut link[length..]);
        let positions = (0..=address.checked_ilog2()? / 4).rev();
        let digits = positions.map(|position| &b"0123456789abcdef"[(address >> (position * 4)) as usize & 15]);
        length += text::copy(digits, &mut link[length..]);
    }
    Some(link)
}

/// A name without a slash, such as the vDSO's, is no path and is left as it is.
fn write_from_current_directory(name: &[u8], buffer: &mut [u8]) -> usize {
    let is_relative_path = !name.starts_with(b"/") && name.contains(&b'/');
    let mut length = 0;
    if is_relative_path && let Some(directory_length) = sys::current_directory(buffer) {
        length = directory_length + text::copy(b"/", &mut buffer[directory_length..]);
    }
    length + text::copy(name, &mut buffer[length..])
}
