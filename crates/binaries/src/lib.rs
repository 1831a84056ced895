//! What the recorder and the server know of binaries: their ids, debug files, symbols, addresses and unwind tables.
//!
//! A file is only ever used for the id that it really has.

mod address;
mod address_map;
pub mod arch;
pub mod demangle;
mod elf_file;
pub mod kallsyms;
mod layout;
mod mapped_file;
mod module_id;
mod regular_file;
mod search;
pub mod symbols;
pub mod unwind;
mod vdso;

pub use address::{FileOffset, ImageAddress, RuntimeAddress};
pub use address_map::{AddressMap, Placement};
pub use elf_file::{ElfError, ElfFile, SymbolDetail};
pub use layout::FileLayout;
pub use mapped_file::MappedFile;
pub use module_id::{is_valid_id, sha256_of};
pub use regular_file::open_regular_file;
pub use search::{ModuleFiles, SearchResult, cached_path, find};
pub use vdso::{VDSO, own_vdso};
