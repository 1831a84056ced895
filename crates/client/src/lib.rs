//! What `memtrace-record` and `memtrace` share: the client of a server, and their manuals.

mod manuals;
mod progress;
mod server;
mod sources;
mod transfer;
mod upload;

pub use manuals::write_manuals;
pub use progress::with_progress;
pub use server::{DEFAULT_SERVER, Server, fetch};
pub use sources::{parse_folder, read_sources};
pub use upload::{Destination, NamedModule, Place};
