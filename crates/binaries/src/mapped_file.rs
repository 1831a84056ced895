//! Maps a binary into memory, so that only the pages that are looked at get read.

use std::fs::File;

use crate::elf_file::ElfFile;
use crate::regular_file::open_regular_file;

pub struct MappedFile(memmap2::Mmap);

impl MappedFile {
    pub fn open(file: &ElfFile) -> Option<Self> {
        Self::of(&open_regular_file(&file.path).ok()?)
    }

    pub fn of(file: &File) -> Option<Self> {
        // SAFETY: a server's symbol files never change, and linkers replace a file instead of rewriting it.
        unsafe { memmap2::Mmap::map(file) }.ok().map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Parses the headers anew on each call.
    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }
}
