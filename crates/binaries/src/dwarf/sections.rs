//! The DWARF sections of one ELF file, decompressed.

use std::borrow::Cow;
use std::thread;

use gimli::{Dwarf, DwarfSections, EndianSlice, RunTimeEndian, SectionId};
use object::{Object, ObjectSection};

use crate::damage::Damage;

/// Above the largest real debug section. A compressed one states its own size, which is checked against this, and it
/// is never unpacked beyond that size.
const MAX_SECTION_BYTES: u64 = 8 << 30;
/// Variables' locations, macros and indexes are the bulk of many files, and are not needed.
const UNUSED_SECTIONS: [SectionId; 7] = [
    SectionId::DebugAranges,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

pub type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

pub struct DebugSections<'a> {
    sections: DwarfSections<Cow<'a, [u8]>>,
    endian: RunTimeEndian,
}

impl<'a> DebugSections<'a> {
    pub fn load(elf: &object::File<'a>) -> Result<Self, Damage> {
        let read = |id: SectionId| {
            let section = elf.section_by_name(id.name()).filter(|_| !UNUSED_SECTIONS.contains(&id));
            section.map_or(Ok(Cow::default()), |section| read_section(&section, id))
        };
        // The entries are the largest section by far, so the others are unpacked meanwhile.
        let (entries, others) = thread::scope(|scope| {
            let entries = scope.spawn(|| read(SectionId::DebugInfo));
            let others =
                DwarfSections::load(|id| if id == SectionId::DebugInfo { Ok(Cow::default()) } else { read(id) });
            (entries.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), others)
        });
        let sections = DwarfSections { debug_info: entries?.into(), ..others? };
        Ok(Self { sections, endian: endian_of(elf) })
    }

    /// `supplement` is the dwz file that this one refers to.
    pub fn dwarf<'b>(&'b self, supplement: Option<&'b Self>) -> Dwarf<Reader<'b>> {
        let supplement = supplement.map(|supplement| &supplement.sections);
        self.sections.borrow_with_sup(supplement, |data| EndianSlice::new(data, self.endian))
    }
}

pub(super) fn read_section<'a>(section: &object::Section<'a, '_>, id: SectionId) -> Result<Cow<'a, [u8]>, Damage> {
    let data = section.compressed_data().ok().filter(|data| data.uncompressed_size <= MAX_SECTION_BYTES);
    data.and_then(|data| data.decompress().ok()).ok_or(Damage::Section(id.name()))
}

pub(super) fn endian_of(elf: &object::File) -> RunTimeEndian {
    if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big }
}
