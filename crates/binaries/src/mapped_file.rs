use std::fs::File;

use crate::{ElfFile, open_regular_file};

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

    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.0).ok()
    }
}
