//! What `memtrace-record` and `memtrace` share: the client of a server, a progress bar, and their manuals.

#![forbid(unsafe_code)]

mod agent;
mod manuals;
mod progress;
mod retry;
mod server;
mod sources;
#[cfg(test)]
mod stub_server;
mod transfer;
mod upload;

pub use agent::fetch;
pub use manuals::write_manuals;
pub use progress::with_progress;
pub use server::{DEFAULT_SERVER, Server};
pub use sources::{parse_folder, read_sources};
pub use upload::{Destination, NamedModule, ProjectOptions, SymbolCounts};
