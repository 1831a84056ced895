//! `memtrace export`.

use std::fs::File;
use std::io::{BufWriter, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use memtrace_analysis::export::Exporter;

use super::Question;
use super::source::Source;

pub fn run(question: &Question, exporter: &Exporter, output: Option<PathBuf>) -> Result<()> {
    let query = question.query()?;
    let source = Source::open(&question.trace, memtrace_analysis::ReadMode::for_export(exporter, &query))?;
    let summary = source.summary(&query)?;
    let incomplete = (!summary.complete).then_some("the trace is incomplete; `memtrace report` says what is missing");
    incomplete
        .into_iter()
        .chain(summary.estimated.then_some("the heap was sampled, so its figures are estimates"))
        .chain((exporter.caveat)(&summary))
        .for_each(|warning| eprintln!("memtrace: warning: {warning}"));
    let Some(path) = output else { return source.export(exporter, &query, &mut BufWriter::new(stdout().lock())) };
    let context = || format!("cannot write {}", path.display());
    if path.symlink_metadata().is_ok_and(|status| !status.is_file()) {
        return source.export(exporter, &query, &mut BufWriter::new(File::create(&path).with_context(context)?));
    }
    // A failed export must not cost the file that was there.
    let mut draft = tempfile::Builder::new();
    draft.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let draft = draft.tempfile_in(path.parent().unwrap_or(&path)).with_context(context)?;
    source.export(exporter, &query, &mut BufWriter::new(draft.as_file()))?;
    draft.persist(&path).map(drop).with_context(context)
}
