//! The three ways to say where a byte of a module is. Each has its own name, since mixing them up still gives a
//! plausible function.

/// An address in a running process. It differs from run to run.
pub type RuntimeAddress = u64;

/// A position in a module's file, as `mmap` and `/proc/PID/maps` give it.
pub type FileOffset = u64;

/// An address as the module's own symbols and unwind tables number it: the runtime address minus the load bias.
pub type ImageAddress = u64;
