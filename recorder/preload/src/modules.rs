//! The modules that stacks have passed through. Each is announced once and then named by its slot.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use memtrace_shm::{FrameWord, Kind, MODULE_SLOTS, ModuleRole};

use crate::loader::{self, Library};
use crate::process::{self, IMAGE};
use crate::ring::Writer;
use crate::{sampling, startup, sys};

const FREE: u64 = 0;
const BEING_ANNOUNCED: u64 = 1;
const FIRST_SLOT: usize = FrameWord::OWN_MODULE as usize + 1;

pub struct Table {
    used: AtomicUsize,
    slots: [Slot; MODULE_SLOTS],
}

struct Slot {
    link_map: AtomicU64,
    start: AtomicU64,
}

fn used_slots() -> impl Iterator<Item = (usize, &'static Slot)> {
    IMAGE.modules.slots.iter().enumerate().take(IMAGE.modules.used.load(Relaxed)).skip(FIRST_SLOT)
}

/// Two threads that meet a module at once each announce it, which is harmless and needs no lock.
pub fn slot_of(library: Library, ring: &mut Writer) -> u16 {
    // Pairs with the store below: the announcement is stamped before any stack that uses the slot.
    if let Some((number, _)) = used_slots().find(|(_, slot)| slot.link_map.load(Acquire) == library.key()) {
        return number as u16;
    }
    let start = library.extent().start;
    if start == startup::get().own.start {
        return FrameWord::OWN_MODULE;
    }
    let reserve = |slot: &Slot| slot.link_map.compare_exchange(FREE, BEING_ANNOUNCED, Relaxed, Relaxed).is_ok();
    let mut slots = IMAGE.modules.slots.iter().enumerate().skip(FIRST_SLOT);
    let Some((number, slot)) = slots.find(|(_, slot)| reserve(slot)) else { return FrameWord::NO_MODULE };

    let id = library.build_id();
    let role = match library.is_program() {
        true => ModuleRole::Program,
        false if startup::get().is_in_allocator(start) => ModuleRole::HookedAllocator,
        false => ModuleRole::Library,
    };
    let numbers = [number as u64, start, library.bias(), id.len() as u64, role as u64];
    ring.write_text_in_place(Kind::Module, &numbers, |text| {
        let id_length = copy(id, text);
        id_length + write_path(library, &mut text[id_length..])
    });
    IMAGE.modules.used.fetch_max(number + 1, Relaxed);
    slot.start.store(start, Relaxed);
    if sampling::is_on() {
        // For `note_loader_free`.
        sampling::watch(library.key());
    }
    slot.link_map.store(library.key(), Release);
    number as u16
}

/// The loader frees a link map after unmapping its library and before another can take its place.
pub fn note_loader_free(address: u64) {
    retire(|link_map, _| link_map == address && address > BEING_ANNOUNCED);
}

/// For programs with a malloc of their own, where the loader's frees do not reach us.
pub fn retire_unloaded() {
    retire(|link_map, start| {
        link_map > BEING_ANNOUNCED && loader::find(start).is_none_or(|found| found.library.key() != link_map)
    });
}

fn retire(is_gone: impl Fn(u64, u64) -> bool) {
    for (number, slot) in used_slots() {
        let link_map = slot.link_map.load(Acquire);
        if is_gone(link_map, slot.start.load(Relaxed))
            && slot.link_map.compare_exchange(link_map, BEING_ANNOUNCED, Relaxed, Relaxed).is_ok()
        {
            IMAGE.rules.forget_module(number as u16);
            process::begin_epoch();
            slot.link_map.store(FREE, Release);
        }
    }
}

fn copy(bytes: &[u8], out: &mut [u8]) -> usize {
    bytes.iter().zip(out).map(|(byte, place)| *place = *byte).count()
}

/// The loader has no name for the main program, and a relative one is stale after `chdir`: then ask the kernel.
fn write_path(library: Library, out: &mut [u8]) -> usize {
    let name = library.name().to_bytes();
    if name.starts_with(b"/") {
        return copy(name, out);
    }
    let from_kernel = match library.is_program() && !loader::is_run_as_command() {
        true => sys::read_link(c"/proc/self/exe", out),
        false => read_mapped_file(library, out),
    };
    from_kernel.unwrap_or_else(|| {
        let name = if library.is_program() { loader::program_as_given().to_bytes() } else { name };
        let is_relative = !name.starts_with(b"/") && name.contains(&b'/');
        let folder = is_relative.then(|| sys::current_directory(out)).flatten();
        let used = folder.map_or(0, |length| length + copy(b"/", &mut out[length..]));
        used + copy(name, &mut out[used..])
    })
}

fn read_mapped_file(library: Library, out: &mut [u8]) -> Option<usize> {
    let mapping = library.first_mapping()?;
    let mut link = [0; 56];
    let mut length = 0;
    for (before, number) in [(&b"/proc/self/map_files/"[..], mapping.start), (b"-", mapping.end)] {
        length += copy(before, &mut link[length..]);
        for place in (0..=number.checked_ilog2()? / 4).rev() {
            length += copy(&[b"0123456789abcdef"[(number >> (place * 4)) as usize & 15]], &mut link[length..]);
        }
    }
    sys::read_link(CStr::from_bytes_until_nul(&link).ok()?, out)
}
