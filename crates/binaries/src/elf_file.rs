use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSegment, ReadCache};
use sha2::{Digest, Sha256};

/// Starts the id of a file that was linked without a build id.
const HASH_PREFIX: &str = "sha256-";

/// How much a file knows about its functions, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Exports,
    SymbolTable,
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
    pub detail: Detail,
    /// False for a separate debug file.
    pub has_code: bool,
    /// The summed sizes of its segments in memory.
    pub loaded_bytes: u64,
    /// The name and CRC-32 of its separate debug file.
    pub debug_link: Option<(PathBuf, u32)>,
    /// The path and build id of the file into which dwz moved shared debug information.
    pub supplement: Option<(PathBuf, String)>,
}

/// Refuses FIFOs and devices without waiting on them, since the path may come from a trace.
pub fn open_regular_file(path: &Path) -> io::Result<File> {
    let refuse = || io::Error::new(io::ErrorKind::InvalidInput, "not a regular file");
    if !path.metadata()?.is_file() {
        return Err(refuse());
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(refuse()) }
}

/// Whether `id` has the form of a module id, and so is safe in a path or a URL.
pub fn is_valid_id(id: &str) -> bool {
    let digits = id.strip_prefix(HASH_PREFIX).unwrap_or(id);
    (2..=128).contains(&digits.len()) && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn read_through(mut content: impl Read, mut consume: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 18];
    while let length @ 1.. = content.read(&mut buffer)? {
        consume(&buffer[..length]);
    }
    Ok(())
}

/// In hexadecimal.
pub fn sha256_of(content: impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new();
    read_through(content, |bytes| hasher.update(bytes)).map(|()| hex::encode(hasher.finalize()))
}

impl ElfFile {
    pub fn open(path: &Path) -> Result<Self, ElfError> {
        let data = ReadCache::new(open_regular_file(path)?);
        let elf = object::File::parse(&data)?;
        let has = |name| elf.section_by_name(name).is_some_and(|section| section.file_range().is_some());
        let as_path = |name: &[u8]| PathBuf::from(OsStr::from_bytes(name));
        let detail = match (has(".debug_info"), has(".symtab")) {
            (true, _) => Detail::Dwarf,
            (false, true) => Detail::SymbolTable,
            (false, false) => Detail::Exports,
        };
        Ok(Self {
            path: path.into(),
            build_id: elf.build_id().ok().flatten().filter(|id| !id.is_empty()).map(hex::encode),
            detail,
            has_code: has(".text") || elf.sections().next().is_none(),
            loaded_bytes: elf.segments().fold(0, |sum, segment| sum.wrapping_add(segment.size())),
            debug_link: elf.gnu_debuglink().ok().flatten().map(|(name, crc)| (as_path(name), crc)),
            supplement: elf.gnu_debugaltlink().ok().flatten().map(|(name, id)| (as_path(name), hex::encode(id))),
        })
    }

    /// The build id, or a hash of the content where there is none.
    pub fn id(&self) -> io::Result<String> {
        if let Some(id) = &self.build_id {
            return Ok(id.clone());
        }
        Ok(format!("{HASH_PREFIX}{}", sha256_of(open_regular_file(&self.path)?)?))
    }

    /// Whether this is the debug file of `program`: by build id, or else by the checksum in its debug link.
    pub fn is_debug_file_of(&self, program: &ElfFile) -> bool {
        if program.build_id.is_some() {
            return self.build_id == program.build_id;
        }
        let mut hasher = crc32fast::Hasher::new();
        program.debug_link.as_ref().is_some_and(|(_, checksum)| {
            open_regular_file(&self.path).and_then(|file| read_through(file, |bytes| hasher.update(bytes))).is_ok()
                && hasher.finalize() == *checksum
        })
    }
}
