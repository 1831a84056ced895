//! The readable tables of the trace's index, and a table with the query's values. `docs/index.md` has the schema.

use std::io::Write;

use memtrace_model::api::Query;

use super::exporter::Exporter;
use crate::error::Result;
use crate::query;
use crate::store::{TraceData, index};

pub const EXPORTER: Exporter = Exporter {
    label: "SQLite",
    opens_in: "sqlite3",
    media_type: "application/vnd.sqlite3",
    ..Exporter::new("sqlite", write)
};

fn write(trace: &TraceData, query: &Query, out: &mut dyn Write) -> Result<()> {
    let (metric, values) = query::values_for_query(trace, query)?;
    let file = tempfile::NamedTempFile::new()?;
    let database = index::create(file.path())?;
    index::write_selection(&database, &Query { metric: Some(metric.name), ..query.clone() }, &values)?;
    index::write(&database, &trace.profile)?;
    // The temporary file is read whole and deleted before the reply begins, so that a slow client ties up no disk space.
    drop(database);
    let content = std::fs::read(file)?;
    Ok(out.write_all(&content)?)
}
