//! `memtrace upload`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memtrace_analysis::{SymbolSource, Trace};
use memtrace_client::{Destination, NamedModule};

use super::input::{RegularFile, read_file};

pub fn run(paths: &[PathBuf], destination: &Destination) -> Result<()> {
    for path in paths {
        let file = RegularFile::of(path, &std::env::temp_dir())?;
        let modules = modules_of(file.path())?;
        let link =
            destination.upload(file.path(), &modules).with_context(|| format!("cannot upload {}", path.display()))?;
        writeln!(std::io::stdout(), "{link}")?;
    }
    Ok(())
}

/// The modules that the trace needs names from. One that the trace gives no id takes that of the file at its path.
fn modules_of(trace: &Path) -> Result<Vec<NamedModule>> {
    let (modules, mut binaries) = read_file(trace, |input, binaries| Trace::modules_of(input, binaries))?;
    let mut named = Vec::new();
    for module in modules {
        let files = binaries.find(&module).files;
        let is_known_by_path = module.id.is_none();
        if let Some(id) = module.id.or_else(|| files.executable.as_ref()?.id().ok()) {
            named.push(NamedModule { path: module.path, id, files, is_known_by_path });
        }
    }
    Ok(named)
}
