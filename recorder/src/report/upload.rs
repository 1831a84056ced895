//! Sends a trace to the server, with the binaries that the server lacks.

use std::path::Path;

use anyhow::{Result, ensure};
use memtrace_client::{Destination, NamedModule};

use crate::trace::FinishedTrace;

/// Returns the link to the trace.
pub fn upload(trace: &FinishedTrace, path: &Path, destination: &Destination) -> Result<String> {
    ensure!(path.is_file(), "{} is not a regular file", path.display());
    let with_files = trace.modules.iter().filter(|module| !module.id.is_empty() && module.path.is_absolute());
    let modules: Vec<_> = with_files
        .map(|module| NamedModule {
            files: memtrace_binaries::find(&module.path, &module.id).files,
            path: module.path.clone(),
            id: module.id.clone(),
            is_known_by_path: false,
        })
        .collect();
    destination.upload(path, &modules)
}
