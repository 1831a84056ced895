//! Everything that depends on the processor.
//!
//! Each architecture has a folder with the same file names and the same public items. The rest of the recorder reaches
//! them only through this module, as in `arch::clock::read_counter`.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
