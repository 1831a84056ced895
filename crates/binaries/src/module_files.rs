//! The files that describe one module, and the choice among several copies of them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;

use crate::damage::{Damage, DamagedFile};
use crate::dwarf::{self, DebugSections};
use crate::elf_file::{ElfFile, SymbolDetail};
use crate::module_id::READ_BUFFER_BYTES;
use crate::regular_file::open_regular_file;

#[derive(Debug, Default)]
pub struct ModuleFiles {
    pub executable: Option<ElfFile>,
    /// The separate debug file, if it is better than the executable.
    pub debug: Option<ElfFile>,
    /// The dwz file of whichever of the two has the DWARF.
    pub supplement: Option<ElfFile>,
}

impl ModuleFiles {
    /// Takes the best of `copies`, which include the executable, as the debug file. Adds to `damaged` those that it
    /// passes over for that reason.
    pub fn choose(executable: Option<ElfFile>, copies: Vec<ElfFile>, damaged: &mut Vec<DamagedFile>) -> Self {
        let is_executable = |file: &ElfFile| executable.as_ref().is_some_and(|executable| executable.path == file.path);
        let debug = best_copy(copies, damaged).filter(|best| !is_executable(best));
        Self { executable, debug, supplement: None }
    }

    /// The file that knows most. Of two equals it is the debug file.
    pub fn best(&self) -> Option<&ElfFile> {
        self.executable.iter().chain(&self.debug).max_by_key(|file| file.detail)
    }
}

#[derive(Debug, Default)]
pub struct SearchResult {
    pub files: ModuleFiles,
    /// There is a file at the module's path, but it is another build.
    pub is_replaced: bool,
    /// The files that were passed over because they are damaged.
    pub damaged: Vec<DamagedFile>,
}

/// The first of those that know most, unless its DWARF is damaged and another copy has DWARF too.
///
/// A check reads the whole file, so the last copy with DWARF is taken unchecked. That is usually the only one. Its
/// reader reports any damage that it meets, and uses the rest.
pub(crate) fn best_copy(mut copies: Vec<ElfFile>, damaged: &mut Vec<DamagedFile>) -> Option<ElfFile> {
    let mut inodes = HashSet::new();
    copies.retain(|copy| copy.path.metadata().is_ok_and(|metadata| inodes.insert((metadata.dev(), metadata.ino()))));
    copies.sort_by_key(|copy| (Reverse(copy.detail), !copy.has_symbol_table && copy.detail != SymbolDetail::Dwarf));
    let mut copies = copies.into_iter().peekable();
    loop {
        let copy = copies.next()?;
        // perf's cache often has a plain copy, and comparing is much quicker than checking.
        let is_twin =
            |next: &ElfFile| next.detail == SymbolDetail::Dwarf && have_same_content(&copy, next).unwrap_or(false);
        while copies.next_if(is_twin).is_some() {}
        let has_rival = copies.peek().is_some_and(|next| next.detail == SymbolDetail::Dwarf);
        match if has_rival { check_dwarf(&copy) } else { Ok(()) } {
            Ok(()) => return Some(copy),
            Err(damage) => damaged.push(DamagedFile { path: copy.path, damage }),
        }
    }
}

fn have_same_content(first: &ElfFile, second: &ElfFile) -> io::Result<bool> {
    let mut first = BufReader::with_capacity(READ_BUFFER_BYTES, open_regular_file(&first.path)?);
    let mut second = open_regular_file(&second.path)?;
    if first.get_ref().metadata()?.len() != second.metadata()?.len() {
        return Ok(false);
    }
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    while let piece @ [_, ..] = first.fill_buf()? {
        let length = piece.len();
        second.read_exact(&mut buffer[..length])?;
        if *piece != buffer[..length] {
            return Ok(false);
        }
        first.consume(length);
    }
    Ok(true)
}

fn check_dwarf(file: &ElfFile) -> Result<(), Damage> {
    let mapped = ElfFile::map(file).ok_or(Damage::Headers)?;
    dwarf::check(&DebugSections::load(&mapped.parse()?)?.dwarf(None))
}
