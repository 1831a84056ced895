use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memtrace_client::{Destination, NamedModule};
use memtrace_ingest::{Keep, Module, NoFiles};
use tempfile::NamedTempFile;

use super::source::read_file;

pub fn upload(files: &[PathBuf], destination: &Destination) -> Result<()> {
    for path in files {
        let copy = copy_of_stream(path, &std::env::temp_dir())?;
        let file = copy.as_ref().map_or(path.as_path(), NamedTempFile::path);
        let trace = read_file(file, Keep::Totals, &mut NoFiles)?;
        let named = |module: &Module| {
            Some(NamedModule {
                path: module.path.clone(),
                id: module.id_here()?,
                is_known_by_path: module.id.is_none(),
            })
        };
        let modules: Vec<_> = trace.modules().iter().filter(|module| !module.is_symbolized).filter_map(named).collect();
        let link = destination.upload(file, &modules).with_context(|| format!("cannot upload {}", path.display()))?;
        writeln!(std::io::stdout(), "{link}")?;
    }
    Ok(())
}

/// A file with the content of standard input or a FIFO, for commands that read twice; `None` for a regular file.
pub fn copy_of_stream(path: &Path, folder: &Path) -> Result<Option<NamedTempFile>> {
    if path != Path::new("-") && path.is_file() {
        return Ok(None);
    }
    let mut copy = NamedTempFile::new_in(folder)?;
    let copied = match path == Path::new("-") {
        true => std::io::copy(&mut std::io::stdin(), &mut copy),
        false => std::fs::File::open(path).and_then(|mut stream| std::io::copy(&mut stream, &mut copy)),
    };
    copied.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(copy))
}
