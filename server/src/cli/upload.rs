use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memtrace_analysis::{Module, SymbolSource, Trace, bundle_ptdump};
use memtrace_client::{Destination, NamedModule};
use tempfile::NamedTempFile;

use super::source::read_file;

pub fn upload(files: &[PathBuf], destination: &Destination) -> Result<()> {
    for path in files {
        let copy = copy_of_stream(path, &std::env::temp_dir())?;
        let file = copy.as_ref().map_or(path.as_path(), NamedTempFile::path);
        let (modules, mut local) = read_file(file, |input, files| Trace::modules_of(input, files))?;
        let named = |module: Module| {
            let files = local.find(&module).files;
            let id = module.id.clone().or_else(|| files.executable.as_ref()?.id().ok())?;
            Some(NamedModule { is_known_by_path: module.id.is_none(), path: module.path, id, files })
        };
        let modules: Vec<_> = modules.into_iter().filter_map(named).collect();
        let link = destination.upload(file, &modules).with_context(|| format!("cannot upload {}", path.display()))?;
        writeln!(std::io::stdout(), "{link}")?;
    }
    Ok(())
}

/// One file with the content of standard input, a FIFO or a dump's four files; `None` for a trace that is one already.
pub fn copy_of_stream(path: &Path, folder: &Path) -> Result<Option<NamedTempFile>> {
    let bundle = bundle_ptdump(path).transpose()?;
    if bundle.is_none() && path != Path::new("-") && path.is_file() {
        return Ok(None);
    }
    let mut copy = NamedTempFile::new_in(folder)?;
    if let Some(bundle) = bundle {
        copy.write_all(&bundle)?;
        // Binaries that are newer than the dump are not trusted.
        copy.as_file().set_modified(path.metadata()?.modified()?)?;
        return Ok(Some(copy));
    }
    let copied = match path == Path::new("-") {
        true => std::io::copy(&mut std::io::stdin(), &mut copy),
        false => std::fs::File::open(path).and_then(|mut stream| std::io::copy(&mut stream, &mut copy)),
    };
    copied.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(copy))
}
