//! Tells allocators, glibc and CPython by the names of their files.

use crate::preload::library;
use crate::procfs::files;

/// The starts of the file names of allocators other than glibc's.
pub const ALLOCATOR_LIBRARIES: [&str; 7] =
    ["libjemalloc", "libmimalloc", "libtcmalloc", "libtbbmalloc", "libasan", "liblsan", "libtsan"];
/// The same for glibc, with and without a version.
pub const GLIBC_FILE_NAMES: [&str; 2] = ["libc.so.6", "libc-2."];

/// Whether a thread that runs code from this path may be in the middle of a call of malloc.
pub fn may_be_allocator(path: &[u8]) -> bool {
    let path = files::without_deleted_suffix(path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut starts = ALLOCATOR_LIBRARIES.iter().chain(&GLIBC_FILE_NAMES);
    name.contains(library::file_name()) || starts.any(|start| name.starts_with(start))
}

/// Whether a module of this name is CPython and nothing else.
pub fn is_interpreter_file(name: &str) -> bool {
    name == "python" || name.starts_with("python3") || name.starts_with("libpython3")
}
