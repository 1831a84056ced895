//! Turns the memory of a process that stands still into the records of a snapshot: pointers, and never contents.
//!
//! The recorder gives it a live process, and [`CoreFile`] a dump. Both describe the process as an [`Image`]. `modules`
//! finds its binaries, `glibc` its heap, and `areas` says what the rest of its memory is. `scan` then reads all of it
//! once. Where in doubt, memory counts as a root, since an error may hide a leak but must never invent one.

#![forbid(unsafe_code)]

mod allocator_memory;
mod arch;
mod areas;
mod core_file;
mod error;
mod glibc;
mod image;
mod memory;
mod modules;
mod python_pools;
mod python_types;
mod scan;
mod snapshot;
mod targets;
mod word_search;

pub use core_file::{CoreFile, is_core_file};
pub use error::{Error, Result};
pub use image::{Frame, Image, KnownBlocks, MAIN_STACK, Region, Thread};
pub use memory::Memory;
pub use modules::LoadedModule;
pub use scan::ListSink;
pub use snapshot::{Snapshot, take};

#[cfg(test)]
mod tests;
