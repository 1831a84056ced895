//! Identifies ELF files and finds their debug files. A file is only ever used for the id that it really has.

mod address;
mod address_map;
pub mod arch;
pub mod demangle;
mod elf_file;
pub mod kallsyms;
mod layout;
mod mapped_file;
mod search;
pub mod symbols;
pub mod unwind;
mod vdso;

pub use address::{FileOffset, ImageAddress, RuntimeAddress};
pub use address_map::{AddressMap, Placement};
pub use elf_file::{Detail, ElfError, ElfFile, is_valid_id, open_regular_file, sha256_of};
pub use layout::FileLayout;
pub use mapped_file::MappedFile;
pub use search::{Found, ModuleFiles, cached_path, find};
pub use vdso::{VDSO, own_vdso};
