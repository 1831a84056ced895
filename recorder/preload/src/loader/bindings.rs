//! Changes which function a name is bound to.

use super::{Library, Name};
use crate::sys::{self, PAGE};

const DT_PLTRELSZ: u64 = 2;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const R_X86_64_64: u32 = 1;
const R_X86_64_GLOB_DAT: u32 = 6;
const R_X86_64_JUMP_SLOT: u32 = 7;

#[repr(C)]
struct Relocation {
    offset: u64,
    kind: u32,
    symbol: u32,
    addend: i64,
}

impl Library {
    /// Makes bindings to this library's `name` that are still to come (lazy ones, `dlopen`, `dlsym`) find `function`.
    pub fn redefine(self, name: Name, function: u64) -> bool {
        let Some(symbol) = self.symbols().and_then(|table| table.find(name)) else { return false };
        // SAFETY: `symbol` is an entry of this library's table.
        let (value, is_plain_function) = unsafe { (&raw const (*symbol).st_value as u64, (*symbol).st_info & 15 == 2) };
        is_plain_function && self.overwrite(value, function.wrapping_sub(self.bias()))
    }

    /// Changes the bindings that this library already has; false if one could not be written.
    pub fn rebind(self, replacement: impl Fn(u64) -> Option<u64>) -> bool {
        // Relative relocations come first, name no symbol, and are nine in ten.
        let relative = self.dynamic_value(DT_RELACOUNT).unwrap_or(0) as usize;
        let data = self.relocations(DT_RELA, DT_RELASZ).iter().skip(relative);
        let mut all_written = true;
        for relocation in data.chain(self.relocations(DT_JMPREL, DT_PLTRELSZ)) {
            let place = self.bias().wrapping_add(relocation.offset);
            if matches!(relocation.kind, R_X86_64_64 | R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT)
                // SAFETY: the loader wrote a pointer there.
                && let Some(function) = replacement(unsafe { (place as *const u64).read_unaligned() })
            {
                all_written &= place.is_multiple_of(8) && self.overwrite(place, function);
            }
        }
        all_written
    }

    fn relocations(self, start_tag: u64, size_tag: u64) -> &'static [Relocation] {
        let Some((start, size)) = self.dynamic_pointer(start_tag).zip(self.dynamic_value(size_tag)) else { return &[] };
        // SAFETY: the dynamic section describes this array.
        unsafe { core::slice::from_raw_parts(start, size as usize / size_of::<Relocation>()) }
    }

    fn overwrite(self, address: u64, value: u64) -> bool {
        let Some((_, segment)) = self.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address)) else {
            return false;
        };
        let page = |address: u64| address & !(PAGE - 1);
        let is_sealed = |range: core::ops::Range<u64>| (page(range.start)..page(range.end)).contains(&address);
        let is_writable =
            segment.p_flags & libc::PF_W != 0 && !self.segments(libc::PT_GNU_RELRO).any(|(range, _)| is_sealed(range));
        let protection = libc::PROT_READ | if segment.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        // SAFETY: no right is ever taken away that the page had, and an aligned word changes at once.
        unsafe {
            if !is_writable && !sys::protect_page(address, protection | libc::PROT_WRITE) {
                return false;
            }
            (address as *mut u64).write_volatile(value);
            is_writable || sys::protect_page(address, protection)
        }
    }
}
