//! All that depends on the processor. Each architecture has a folder with the same file names and public items.
//!
//! Nothing here imports from the rest of the crate: where assembly needs a symbol of a higher layer, it is a macro that
//! takes the symbol as an argument.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
