//! Identifies an ELF file by its headers, and says how much it knows about its functions.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSegment};

use crate::mapped_file::MappedFile;
use crate::mini_debug_info;
use crate::module_id::{content_id, crc32_of};
use crate::regular_file::open_regular_file;

/// How much a file knows about its functions, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolDetail {
    /// It is stripped, and names only the functions that it exports.
    Exports,
    SymbolTable,
    /// It also has source lines and inlined calls.
    Dwarf,
}

#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    #[error("not an ELF file")]
    NotElf(#[from] object::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What the headers of an ELF file say.
#[derive(Clone, Debug)]
pub struct ElfFile {
    pub path: PathBuf,
    /// In hexadecimal.
    pub build_id: Option<String>,
    pub detail: SymbolDetail,
    /// Whether it has a symbol table of its own, which MiniDebugInfo is not.
    pub has_symbol_table: bool,
    /// Whether it is a `.dwo` or `.dwp` file.
    pub is_split_dwarf: bool,
    /// False for a separate debug file.
    pub has_code: bool,
    /// The summed sizes of its segments in memory.
    pub loaded_bytes: u64,
    /// The name and CRC-32 of its separate debug file.
    pub debug_link: Option<(PathBuf, u32)>,
    /// The path and build id of the file into which dwz moved shared debug information.
    pub supplement: Option<(PathBuf, String)>,
}

impl ElfFile {
    /// Reads only the headers, and keeps no descriptor.
    pub fn open(path: &Path) -> Result<Self, ElfError> {
        // The parser takes hold of the symbol tables too, which are not read if they are mapped.
        let mapped = MappedFile::of(&open_regular_file(path)?)?;
        let elf = object::File::parse(mapped.bytes())?;
        let has_section = |name| elf.section_by_name(name).is_some_and(|section| section.file_range().is_some());
        let as_path = |name: &[u8]| PathBuf::from(OsStr::from_bytes(name));
        let detail = if has_section(".debug_info") {
            SymbolDetail::Dwarf
        } else if has_section(".symtab") || has_section(mini_debug_info::SECTION) {
            SymbolDetail::SymbolTable
        } else {
            SymbolDetail::Exports
        };
        Ok(Self {
            path: path.into(),
            build_id: elf.build_id().ok().flatten().filter(|id| !id.is_empty()).map(hex::encode),
            detail,
            has_symbol_table: has_section(".symtab"),
            is_split_dwarf: has_section(".debug_info.dwo"),
            has_code: has_section(".text") || elf.sections().next().is_none(),
            loaded_bytes: elf.segments().fold(0, |sum, segment| sum.wrapping_add(segment.size())),
            debug_link: elf.gnu_debuglink().ok().flatten().map(|(name, crc)| (as_path(name), crc)),
            supplement: elf.gnu_debugaltlink().ok().flatten().map(|(name, id)| (as_path(name), hex::encode(id))),
        })
    }

    pub fn map(&self) -> Option<MappedFile> {
        MappedFile::at(&self.path)
    }

    /// The build id, or a hash of the content where there is none.
    pub fn id(&self) -> io::Result<String> {
        match &self.build_id {
            Some(id) => Ok(id.clone()),
            None => content_id(open_regular_file(&self.path)?),
        }
    }

    /// Whether this is the debug file of `program`: by build id, or else by the checksum in its debug link.
    pub fn is_debug_file_of(&self, program: &ElfFile) -> bool {
        if program.build_id.is_some() {
            return self.build_id == program.build_id;
        }
        let Some((_, expected)) = program.debug_link else { return false };
        open_regular_file(&self.path).and_then(crc32_of).is_ok_and(|checksum| checksum == expected)
    }
}
