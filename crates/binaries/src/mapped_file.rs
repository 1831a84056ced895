//! Maps a binary into memory, so that only the pages that are looked at get read.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::damage::Damage;
use crate::regular_file::open_regular_file;

pub struct MappedFile(memmap2::Mmap);

impl MappedFile {
    pub fn at(path: &Path) -> Option<Self> {
        Self::of(&open_regular_file(path).ok()?).ok()
    }

    pub fn of(file: &File) -> io::Result<Self> {
        // SAFETY: a server's symbol files never change, and linkers replace a file instead of rewriting it.
        unsafe { memmap2::Mmap::map(file) }.map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Parses the headers anew on each call.
    pub fn elf(&self) -> Option<object::File<'_>> {
        self.parse().ok()
    }

    /// As [`Self::elf`], for a file that should hold debug information.
    pub fn parse(&self) -> Result<object::File<'_>, Damage> {
        object::File::parse(self.bytes()).map_err(|_| Damage::Headers)
    }
}
