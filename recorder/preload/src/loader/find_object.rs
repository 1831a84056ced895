//! Finds the module at an address without a lock: through glibc's `_dl_find_object`, or else in a table of our own.
//!
//! The table also tells which modules are new since it was last refreshed, so it is kept in either case.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::imports;

const MAX_MODULES: usize = 8192;

/// glibc's `struct dl_find_object`. A module with gaps between its segments is reported one segment at a time.
#[repr(C)]
#[derive(Default)]
pub struct FoundObject {
    flags: u64,
    pub start: u64,
    pub end: u64,
    pub link_map: u64,
    /// The address of `.eh_frame_hdr`, or 0 if the module has none.
    pub eh_frame_header: u64,
    reserved: [u64; 7],
}

impl FoundObject {
    pub fn new(start: u64, end: u64, link_map: u64, eh_frame_header: u64) -> Self {
        Self { start, end, link_map, eh_frame_header, ..Self::default() }
    }
}

/// Only one thread at a time changes the table, while any may search it.
struct Slot {
    /// It is 0 in a free slot, and is stored last.
    end: AtomicU64,
    start: AtomicU64,
    /// The addresses between those two that are not the module's.
    gap_start: AtomicU64,
    gap_end: AtomicU64,
    link_map: AtomicU64,
    /// It tells a module from an earlier one that had the same link map.
    dynamic_section: AtomicU64,
    eh_frame_header: AtomicU64,
    first_refresh: AtomicU64,
    last_refresh: AtomicU64,
}

// SAFETY: they hold only atomics.
static SLOTS: [Slot; MAX_MODULES] = unsafe { core::mem::zeroed() };
static USED_END: AtomicUsize = AtomicUsize::new(0);
static REFRESHES: AtomicU64 = AtomicU64::new(0);

fn used_slots() -> &'static [Slot] {
    SLOTS.get(..USED_END.load(Relaxed)).unwrap_or(&[])
}

/// `None` for an address outside all modules.
#[inline(always)]
pub fn find_object(address: u64) -> Option<FoundObject> {
    let Some(function) = imports::glibc_find_object() else { return search_table(address) };
    let mut found = FoundObject::default();
    // SAFETY: it takes any address, fills in `found`, and is safe in signal handlers.
    (unsafe { function(address, (&raw mut found).cast()) } == 0).then_some(found)
}

fn search_table(address: u64) -> Option<FoundObject> {
    used_slots().iter().find_map(|slot| {
        // Pairs with the release store in `Refresh::visit`.
        let end = slot.end.load(Acquire);
        let start = slot.start.load(Relaxed);
        let found = || FoundObject::new(start, end, slot.link_map.load(Relaxed), slot.eh_frame_header.load(Relaxed));
        let is_in_gap = || (slot.gap_start.load(Relaxed)..slot.gap_end.load(Relaxed)).contains(&address);
        ((start..end).contains(&address) && !is_in_gap()).then(found)
    })
}

/// Gives a module that has no `.eh_frame_hdr` one that was built for it.
pub fn set_eh_frame_header(link_map: u64, header: u64) {
    for slot in used_slots().iter().filter(|slot| slot.link_map.load(Relaxed) == link_map) {
        slot.eh_frame_header.store(header, Relaxed);
    }
}

/// The link maps of the modules that the last refresh has added.
pub fn new_link_maps() -> impl Iterator<Item = u64> {
    let is_new = |slot: &&Slot| slot.first_refresh.load(Relaxed) == REFRESHES.load(Relaxed);
    used_slots().iter().filter(is_new).map(|slot| slot.link_map.load(Relaxed))
}

/// One pass over the loader's lists.
pub struct Refresh {
    number: u64,
    /// The table is mostly in the order of the lists, so each search starts after the last one's result.
    next_index: usize,
}

impl Refresh {
    pub fn begin() -> Self {
        Self { number: REFRESHES.fetch_add(1, Relaxed) + 1, next_index: 0 }
    }

    /// The module is still loaded. `describe` is called if it is new, and also gives the widest gap in it.
    pub fn visit(&mut self, link_map: u64, dynamic_section: u64, describe: impl FnOnce() -> (FoundObject, Range<u64>)) {
        let slots = used_slots();
        let is_same = |slot: &Slot| {
            (slot.link_map.load(Relaxed), slot.dynamic_section.load(Relaxed)) == (link_map, dynamic_section)
        };
        let mut indices = (self.next_index..slots.len()).chain(0..self.next_index);
        if let Some(index) = indices.find(|&index| is_same(&slots[index])) {
            slots[index].last_refresh.store(self.number, Relaxed);
            self.next_index = index + 1;
            return;
        }
        let Some((index, slot)) = SLOTS.iter().enumerate().find(|(_, slot)| slot.link_map.load(Relaxed) == 0) else {
            return;
        };
        let (found, gap) = describe();
        slot.start.store(found.start, Relaxed);
        slot.gap_start.store(gap.start, Relaxed);
        slot.gap_end.store(gap.end, Relaxed);
        slot.link_map.store(link_map, Relaxed);
        slot.dynamic_section.store(dynamic_section, Relaxed);
        slot.eh_frame_header.store(found.eh_frame_header, Relaxed);
        slot.first_refresh.store(self.number, Relaxed);
        slot.last_refresh.store(self.number, Relaxed);
        // Pairs with the acquire load in `search_table`.
        slot.end.store(found.end, Release);
        USED_END.fetch_max(index + 1, Relaxed);
    }

    /// Removes the modules that were not visited, and calls `on_unloaded` with the link map of each.
    pub fn finish(self, mut on_unloaded: impl FnMut(u64)) {
        let is_gone = |slot: &&Slot| slot.link_map.load(Relaxed) != 0 && slot.last_refresh.load(Relaxed) != self.number;
        for slot in used_slots().iter().filter(is_gone) {
            slot.end.store(0, Relaxed);
            on_unloaded(slot.link_map.swap(0, Relaxed));
        }
    }
}
