//! Reads traces from bytes, and exports them to bytes.

use std::io::Cursor;

use memtrace_format::{Chunk, Writer};
use memtrace_model::api::Query;

use crate::{Input, NoFiles, ReadMode, Result, Trace};

pub fn file_of(chunks: impl IntoIterator<Item = Chunk>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    chunks.into_iter().for_each(|mut chunk| writer.write(&mut chunk).unwrap());
    writer.finish().unwrap();
    file
}

pub fn read(bytes: &[u8]) -> Result<Trace> {
    read_in_mode(bytes, ReadMode::History)
}

pub fn read_in_mode(bytes: &[u8], mode: ReadMode) -> Result<Trace> {
    Trace::read(Input::from_stream(Cursor::new(bytes.to_vec())), mode, &mut NoFiles)
}

pub fn export(trace: &Trace, format: &str, metric: Option<&str>) -> Result<Vec<u8>> {
    let query = Query { metric: metric.map(String::from), ..Query::default() };
    let mut bytes = Vec::new();
    trace.export(crate::export::named(format)?, &query, &mut bytes).map(|()| bytes)
}

/// The lines of the folded export, sorted.
pub fn folded(trace: &Trace, metric: Option<&str>) -> Vec<String> {
    let mut lines: Vec<_> =
        String::from_utf8(export(trace, "folded", metric).unwrap()).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Writes a file for the fuzzers to start from, if `fuzz/run` has asked for those.
pub fn save_fuzz_seed(name: &str, bytes: &[u8]) {
    if let Some(folder) = std::env::var_os("MEMTRACE_SEEDS") {
        std::fs::write(std::path::Path::new(&folder).join(name), bytes).unwrap();
    }
}
