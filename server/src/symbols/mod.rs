//! Binaries and debug files, which give traces their names. They are uploaded, or fetched from debuginfod servers.

mod debuginfod;
mod store;

pub use debuginfod::DebuginfodClient;
pub use store::SymbolStore;
