mod bad_input;
mod fixtures;
mod flow;
mod importers;
mod perf_fixtures;
mod ranges;

use std::io::Cursor;

use memtrace_model::api::Query;

use crate::{Input, NoFiles, ReadMode, Result, Trace};

fn read(bytes: &[u8]) -> Result<Trace> {
    Trace::read(Input::from_stream(Cursor::new(bytes.to_vec())), ReadMode::History, &mut NoFiles)
}

fn export(trace: &Trace, format: &str, metric: Option<&str>) -> Result<Vec<u8>> {
    let (mut bytes, query) = (Vec::new(), Query { metric: metric.map(String::from), ..Query::default() });
    trace.export(crate::export::named(format)?, &query, &mut bytes).map(|()| bytes)
}

/// Sorted.
fn folded(trace: &Trace, metric: Option<&str>) -> Vec<String> {
    let mut lines: Vec<_> =
        String::from_utf8(export(trace, "folded", metric).unwrap()).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}
