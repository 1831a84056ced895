//! `memtrace export`.

use std::fs::{File, Permissions};
use std::io::{BufWriter, Write, stdout};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::PossibleValuesParser;
use memtrace_analysis::ReadMode;
use memtrace_analysis::export::{self, EXPORTERS};
use memtrace_client::say;

use super::input::TraceArgument;
use super::query::QueryFlags;
use super::source::TraceSource;

#[derive(Args)]
pub struct ExportOptions {
    #[command(flatten)]
    trace: TraceArgument,
    #[command(flatten)]
    flags: QueryFlags,
    /// Which format
    #[arg(long, value_parser = PossibleValuesParser::new(EXPORTERS.iter().map(|exporter| exporter.name)))]
    format: String,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(options: &ExportOptions) -> Result<()> {
    let exporter = export::named(&options.format)?;
    let query = options.flags.query_for(options.trace.paths().first())?;
    let source = TraceSource::open(options.trace.paths(), ReadMode::for_export(exporter, &query))?;
    let summary = source.summary(&query)?;
    let warnings = [
        (!summary.complete).then_some("the trace is incomplete; `memtrace report` says what is missing"),
        summary.estimated.then_some("the heap was sampled, so its figures are estimates"),
        (exporter.caveat)(&summary),
    ];
    for warning in warnings.into_iter().flatten() {
        say(&format!("warning: {warning}"));
    }
    let write = |out: &mut dyn Write| source.export(exporter, &query, &mut BufWriter::new(out));
    match &options.output {
        Some(path) => write_file(path, write),
        None => write(&mut stdout().lock()),
    }
}

/// A regular file is replaced only once the export is whole, so that a failure does not cost the file that was there.
/// A link, a FIFO or a device is written in place.
fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let context = || format!("cannot write {}", path.display());
    if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return write(&mut File::create(path).with_context(context)?);
    }
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))
        .with_context(context)?;
    write(&mut draft.as_file())?;
    draft.persist(path).with_context(context)?;
    Ok(())
}
