mod bad_input;
mod fixtures;
mod flow;
mod importers;
mod perf_fixtures;
mod ranges;

use std::io::Cursor;

use memtrace_model::api::Query;

use crate::export::Exporter;
use crate::{Input, Keep, NoFiles, Result, Trace};

fn read(bytes: &[u8]) -> Result<Trace> {
    Trace::read(Input::from_stream(Cursor::new(bytes.to_vec())), Keep::History, &mut NoFiles)
}

fn export(trace: &Trace, format: &str, metric: Option<&str>) -> Result<Vec<u8>> {
    let (mut bytes, query) = (Vec::new(), Query { metric: metric.map(String::from), ..Query::default() });
    Exporter::named(format)?.write(trace, &query, &mut bytes).map(|()| bytes)
}

/// Sorted.
fn folded(trace: &Trace, metric: Option<&str>) -> Vec<String> {
    let mut lines: Vec<_> =
        String::from_utf8(export(trace, "folded", metric).unwrap()).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}
