//! Everything that depends on the processor.
//!
//! Each architecture has a folder with the same file names and the same public items. The rest of the recorder reaches
//! them only through this module, as in `arch::clock::read_counter`. The files beside the folders have what both use.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod rule_inference;
mod stack_write;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 steps"))]
pub mod steps;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
