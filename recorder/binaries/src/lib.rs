//! Identifies ELF files and finds their debug files. A file is only ever used for the id that it really has.

mod elf_file;
mod search;

pub use elf_file::{Detail, ElfError, ElfFile, is_valid_id, open_regular_file};
pub use search::{Found, ModuleFiles, find};
