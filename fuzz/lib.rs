//! What every fuzz target does with its input.

#![forbid(unsafe_code)]

use std::io::{Cursor, sink};

use memtrace_analysis::export::EXPORTERS;
use memtrace_analysis::{Input, NoFiles, Question, ReadMode, Trace, recognise};
use memtrace_model::api::Query;

/// Reads `bytes` if they are in `format`, and asks questions of the result. Errors are fine; panics are not.
pub fn exercise(format: &str, bytes: &[u8]) {
    let input = || Input::from_stream(Cursor::new(bytes.to_vec()));
    if recognise(input()).ok() != Some(format) {
        return;
    }
    // A history costs many times the parsing, so only some inputs get one.
    let mode = if bytes.len().is_multiple_of(8) { ReadMode::History } else { ReadMode::Totals };
    let Ok(trace) = Trace::read(input(), mode, &mut NoFiles) else { return };
    let _ = (
        trace.answer(Question::ViewerStacks, &Query { fold: Some(true), ..Query::default() }),
        trace.processes(&Query::default()),
    );
    if matches!(mode, ReadMode::History) {
        let suffix = trace.summary().clock.as_ref().map_or("ns", |clock| &clock.suffix);
        let query = Query { from: Some(format!("{}{suffix}", trace.summary().length() / 2)), ..Query::default() };
        let _ = (trace.summary_of(&query), trace.timeline_with_bands(&query, 10, 3), trace.blocks(&query));
        let _ = (trace.lanes(&query, &Default::default(), 10, 10), trace.call_chart(&query, 10));
        for exporter in EXPORTERS.iter().filter(|exporter| exporter.name != "sqlite") {
            let _ = trace.export(exporter, &Query::default(), &mut sink());
        }
    }
}
