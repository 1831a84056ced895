//! Safe wrappers for the kernel's interfaces to processes, signals and shared memory.
//!
//! They use rustix wherever it has the call, and libc for the rest.

pub mod pidfd;
pub mod priority;
pub mod process;
pub mod ptrace;
pub mod shared_memory;
pub mod signals;
pub mod system_calls;
