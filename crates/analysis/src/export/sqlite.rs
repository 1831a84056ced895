//! The readable tables of the trace's index, and a table with the query's values. `docs/index.md` has the schema.

use std::io::Write;

use memtrace_model::api::Query;

use super::exporter::Exporter;
use crate::{Result, Trace, index};

pub const EXPORTER: Exporter = Exporter {
    label: "SQLite",
    opens_in: "sqlite3",
    extension: "sqlite",
    media_type: "application/vnd.sqlite3",
    ..Exporter::new("sqlite", write)
};

fn write(trace: &Trace, query: &Query, out: &mut dyn Write) -> Result<()> {
    let (metric, values) = trace.values_by_site(query)?;
    let mut file = tempfile::NamedTempFile::new()?;
    let database = index::create(file.path())?;
    index::write_selection(&database, &Query { metric: Some(metric.name), ..query.clone() }, &values)?;
    index::write(&database, &trace.profile)?;
    Ok(std::io::copy(&mut file, out).map(drop)?)
}
