//! Changes which function a name is bound to.
//!
//! That takes two steps: [`redefine`] in the library that defines the name, for look-ups that are still to come, and
//! [`rebind`] in every library that has looked it up already.

use super::library::Library;
use super::symbols::{SymbolName, SymbolTable};
use crate::{arch, sys};

const DT_PLTRELSZ: u64 = 2;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_RELACOUNT: u64 = 0x6fff_fff9;

/// `Elf64_Rela`, with the two halves of `r_info` apart.
#[repr(C)]
struct Relocation {
    offset: u64,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// Rewrites the symbol `name` of `library`, so that lazy bindings, `dlopen` and `dlsym` find `function`. Returns
/// whether that worked.
///
/// # Safety
/// `function` can be called in place of the present definition.
pub unsafe fn redefine(library: Library, name: SymbolName, function: u64) -> bool {
    let Some(field) = SymbolTable::of(library).and_then(|table| table.function_value_field(name)) else { return false };
    // SAFETY: the field is an aligned word, and the caller vouches for its new value.
    unsafe { overwrite(library, field, function.wrapping_sub(library.bias())) }
}

/// Rewrites each address that the loader has bound in `library` and for which `replacement` gives another. Returns
/// whether all could be written.
///
/// # Safety
/// Each result of `replacement` can be called in place of its argument.
pub unsafe fn rebind(library: Library, replacement: impl Fn(u64) -> Option<u64>) -> bool {
    // Relative relocations come first, name no symbol, and are nine in ten.
    let relative_count = library.dynamic_value(DT_RELACOUNT).unwrap_or(0) as usize;
    let data_relocations = relocations(library, DT_RELA, DT_RELASZ).iter().skip(relative_count);
    let mut all_written = true;
    for relocation in data_relocations.chain(relocations(library, DT_JMPREL, DT_PLTRELSZ)) {
        if !arch::elf::is_address_relocation(relocation.kind) {
            continue;
        }
        let address = library.bias().wrapping_add(relocation.offset);
        // SAFETY: the loader wrote a pointer there.
        let bound = unsafe { (address as *const u64).read_unaligned() };
        if let Some(function) = replacement(bound) {
            // SAFETY: the word is aligned, and the caller vouches for its new value.
            all_written &= address.is_multiple_of(8) && unsafe { overwrite(library, address, function) };
        }
    }
    all_written
}

fn relocations(library: Library, start_tag: u64, size_tag: u64) -> &'static [Relocation] {
    match (library.dynamic_pointer(start_tag), library.dynamic_value(size_tag)) {
        // SAFETY: the dynamic section describes this array.
        (Some(start), Some(size)) => unsafe {
            core::slice::from_raw_parts(start, size as usize / size_of::<Relocation>())
        },
        _ => &[],
    }
}

/// Writes a word of the library's memory, and makes its page writable meanwhile if it is not.
///
/// # Safety
/// `address` is aligned, and the program works with either the old or the new value there.
unsafe fn overwrite(library: Library, address: u64, value: u64) -> bool {
    let Some(segment) = library.segments(libc::PT_LOAD).find(|segment| segment.range.contains(&address)) else {
        return false;
    };
    let flags = segment.header.p_flags;
    let may_be_protected = library.read_only_pages().is_some_and(|pages| pages.contains(&address));
    let is_writable = flags & libc::PF_W != 0 && (!may_be_protected || sys::is_writable(address));
    let protection = libc::PROT_READ | if flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
    // SAFETY: no right is ever taken away that the page had, and other threads see an aligned word change at once.
    unsafe {
        if !is_writable && !sys::protect_page(address, protection | libc::PROT_WRITE) {
            return false;
        }
        (address as *mut u64).write_volatile(value);
        is_writable || sys::protect_page(address, protection)
    }
}
