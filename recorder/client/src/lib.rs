//! The client of a memtrace server, shared by `memtrace-record` and `memtrace`.

mod server;
mod upload;

pub use server::{DEFAULT_SERVER, Server};
pub use upload::{Destination, NamedModule};
