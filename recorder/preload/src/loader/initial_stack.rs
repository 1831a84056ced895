//! What the kernel put on the main thread's stack: the arguments, the environment and the auxiliary vector.
//!
//! libc's own pointers to the first two are not set yet when this library is initialized, since it comes first.

use core::ffi::{CStr, c_char};

use libc::Elf64_Phdr;

use crate::text::CStringList;

unsafe extern "C" {
    /// Points at `argc`, which `argv` and the environment follow, each with its terminator.
    static __libc_stack_end: *const usize;
}

/// The address above the main thread's outermost frame.
pub fn top() -> u64 {
    // SAFETY: the loader sets it before any library runs.
    unsafe { __libc_stack_end as u64 }
}

pub fn arguments() -> CStringList {
    // SAFETY: the System V ABI fixes this layout.
    unsafe { __libc_stack_end.add(1).cast() }
}

pub fn environment() -> CStringList {
    // SAFETY: the System V ABI fixes this layout.
    unsafe { __libc_stack_end.add(*__libc_stack_end + 2).cast() }
}

/// Whether the process was started as `ld.so PROGRAM`, which makes the loader its executable.
pub fn is_loader_run_as_program() -> bool {
    auxiliary_value(libc::AT_BASE) == 0
}

/// The program's path, as it was given to exec.
pub fn program_path() -> &'static CStr {
    // SAFETY: the kernel passes a C string.
    unsafe { CStr::from_ptr(auxiliary_value(libc::AT_EXECFN) as *const c_char) }
}

/// The main program's ELF program headers.
pub fn program_headers() -> &'static [Elf64_Phdr] {
    let first = auxiliary_value(libc::AT_PHDR) as *const Elf64_Phdr;
    // SAFETY: the two values describe an array in the program's first segment.
    unsafe { core::slice::from_raw_parts(first, auxiliary_value(libc::AT_PHNUM) as usize) }
}

/// Only for keys that are always present: for any other, glibc would set `errno`.
fn auxiliary_value(key: u64) -> u64 {
    // SAFETY: it only reads.
    unsafe { libc::getauxval(key) }
}
