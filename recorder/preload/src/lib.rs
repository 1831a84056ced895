//! The library that `memtrace-record` loads into the traced program.
//!
//! It takes no lock for an event, starts no thread, keeps no descriptor, has no cancellation point, and touches neither
//! the program's heap nor `errno`. `docs/architecture.md` explains how the parts meet those rules.
//!
//! A module imports only from its own row and the rows above it.
//!
//! | Modules | Job |
//! |---|---|
//! | `arch`, `sys`, `text`, `imports`, `wiped_on_fork` | The processor, the kernel, the C library, and doing without `std` |
//! | `config`, `last_block`, `tls_table`, `tls`, `session`, `identity`, `epoch`, `clock`, `sandbox`, `plans` | State that everyone reads |
//! | `descriptors`, `segment`, `backpressure`, `exit_snapshot`, `ring`, `ring_owner`, `loader` | Finding the shared memory, waiting for the recorder, writing, and reading the loader's tables |
//! | `sampling`, `modules`, `python` | Which blocks are recorded, which modules the recorder has been told of, and Python's frames |
//! | `unwind`, `patching` | Stacks, and changing the entries of functions |
//! | `thread_states`, `thread`, `process`, `events` | Each thread's ring, joining the recording, and one function for each event |
//! | `hooks` | What an intercepted call does, and which bindings and functions lead to it |
//! | `init`, `attach` | The two ways to start |
//! | `exports` | Every symbol that the program, the loader or the recorder calls |

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), target_env = "gnu"))]
#![cfg_attr(not(test), no_std)]
#![cfg_attr(test, allow(dead_code, unused_imports, unused_macros, reason = "tests are built without the exports"))]

mod arch;
mod attach;
mod backpressure;
mod clock;
mod config;
mod descriptors;
mod epoch;
mod events;
mod exit_snapshot;
// These would replace the test program's own malloc.
#[cfg(not(test))]
mod exports;
mod hooks;
mod identity;
mod imports;
mod init;
mod last_block;
mod loader;
mod modules;
mod patching;
mod plans;
mod process;
mod python;
mod ring;
mod ring_owner;
#[cfg(all(feature = "standalone", panic = "abort"))]
mod runtime;
mod sampling;
mod sandbox;
mod segment;
mod session;
mod sys;
#[cfg(test)]
mod test_recorder;
mod text;
mod thread;
mod thread_states;
mod tls;
mod tls_table;
mod unwind;
mod wiped_on_fork;
