//! Stands in for the C++ library's own `operator new`.
//!
//! The library calls malloc, where the block would be seen anyway, but it first turns a size of 0 into 1 and rounds up
//! to the alignment. This does the same, and records the size that the program asked for.

use memtrace_shm::allocators::{ALIGNED_NEW, NEW};

use super::heap;
use super::next::{ALIGNED_ALLOC, MALLOC, Next};
use crate::arch::call_site::CallSite;
use crate::loader::Library;
use crate::tls;

const MIN_ALIGNMENT: u64 = size_of::<*const u8>() as u64;
const STANDARD_LIBRARIES: [&[u8]; 3] = [b"libstdc++.so", b"libc++.so", b"libc++abi.so"];

/// The library's plain and aligned form, which all its other forms call.
pub static STANDARD_FORMS: [Next; 2] = [Next::new(NEW), Next::new(ALIGNED_NEW)];

pub fn is_standard_library(library: Library) -> bool {
    let file_name = library.name().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or(&[]);
    STANDARD_LIBRARIES.iter().any(|name| file_name.starts_with(name))
}

/// # Safety
/// The program has called the one of [`STANDARD_FORMS`] that takes these arguments, and that has an address.
pub unsafe fn allocate(size: u64, alignment: Option<u64>, site: &CallSite) -> u64 {
    let nonzero_size = size.max(1);
    // SAFETY: these are the calls that the library would make, and glibc defines both functions.
    let block = unsafe {
        match alignment {
            None => MALLOC.call([nonzero_size]),
            Some(alignment) => match nonzero_size.checked_next_multiple_of(alignment.max(MIN_ALIGNMENT)) {
                Some(rounded_size) if alignment.is_power_of_two() => {
                    ALIGNED_ALLOC.call([alignment.max(MIN_ALIGNMENT), rounded_size])
                }
                _ => 0,
            },
        }
    };
    if block != 0 {
        return heap::record_alloc(block, size, site, tls::get());
    }
    // The library runs the new-handler and throws. Its malloc calls are recorded as anyone's.
    // SAFETY: passed on to the caller.
    unsafe { STANDARD_FORMS[usize::from(alignment.is_some())].call([size, alignment.unwrap_or(0)]) }
}
