//! Where binaries and debug files come from.

use memtrace_binaries::SearchResult;

use crate::profile::Module;

/// Finds a module's files: on this machine for the command line, and among the uploads for the server.
pub trait SymbolSource {
    fn find(&mut self, module: &Module) -> SearchResult;
}

/// Finds nothing, so frames have only the names that the trace itself holds.
pub struct NoFiles;

impl SymbolSource for NoFiles {
    fn find(&mut self, _: &Module) -> SearchResult {
        SearchResult::default()
    }
}
