//! Sends a trace to the server, with the binaries that the server lacks.

use std::path::Path;

use anyhow::{Result, ensure};
use memtrace_client::{Destination, NamedModule};

use crate::trace::FinishedTrace;

/// Returns the link to the trace.
pub fn upload(trace: &FinishedTrace, path: &Path, destination: &Destination) -> Result<String> {
    ensure!(path.is_file(), "{} is not a regular file", path.display());
    let modules: Vec<_> =
        trace.modules.iter().filter_map(|module| NamedModule::find(module.path.clone(), module.id.clone())).collect();
    destination.upload(path, &modules)
}
