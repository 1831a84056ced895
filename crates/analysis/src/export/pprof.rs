//! pprof's protocol buffer, gzipped, with the metric as its one sample type.

use std::io::Write;

use flate2::write::GzEncoder;
use indexmap::IndexSet;
use memtrace_model::api::Query;
use memtrace_model::stacks::Stacks;
use memtrace_model::units::Unit;
use prost::Message;
use prost::encoding::{bytes, message, uint64};
use rustc_hash::FxBuildHasher;

use super::exporter::Exporter;
use crate::error::Result;
use crate::pprof_messages::{Function, Line, Location, Mapping, Sample, ValueType, field};
use crate::query::{self, Selection};
use crate::store::TraceData;

pub const EXPORTER: Exporter = Exporter {
    opens_in: "go tool pprof",
    extension: "pb.gz",
    media_type: "application/gzip",
    ..Exporter::new("pprof", write)
};

const MAX_BUFFERED_BYTES: usize = 1 << 16;

/// Writes the fields of a `Profile` message one by one. Their order is free, so each comes when it is first needed.
struct FieldWriter<'a> {
    out: GzEncoder<&'a mut dyn Write>,
    buffer: Vec<u8>,
    strings: IndexSet<&'a str, FxBuildHasher>,
}

impl<'a> FieldWriter<'a> {
    fn new(out: &'a mut dyn Write) -> Self {
        let mut writer =
            Self { out: GzEncoder::new(out, Default::default()), buffer: Vec::new(), strings: IndexSet::default() };
        // The format demands that string 0 is empty.
        writer.intern("");
        writer
    }

    /// Returns the text's index in the string table.
    fn intern(&mut self, text: &'a str) -> u64 {
        let (index, is_new) = self.strings.insert_full(text);
        if is_new {
            bytes::encode(field::STRING, &text.as_bytes().to_vec(), &mut self.buffer);
        }
        index as u64
    }

    fn put_number(&mut self, field: u32, number: u64) {
        uint64::encode(field, &number, &mut self.buffer);
    }

    fn put_message(&mut self, field: u32, content: &impl Message) -> Result<()> {
        message::encode(field, content, &mut self.buffer);
        if self.buffer.len() > MAX_BUFFERED_BYTES {
            self.out.write_all(&std::mem::take(&mut self.buffer))?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.out.write_all(&self.buffer)?;
        Ok(self.out.try_finish()?)
    }
}

/// pprof's ids start at 1.
fn id_at(index: usize) -> u64 {
    index as u64 + 1
}

fn write(trace: &TraceData, query: &Query, out: &mut dyn Write) -> Result<()> {
    let summary = &trace.profile.summary;
    let (metric, stacks) = query::stacks(trace, query)?;
    let selection = Selection::new(trace, query)?;
    let mut writer = FieldWriter::new(out);
    let unit = match metric.unit {
        Unit::Bytes => "bytes",
        Unit::Count => "count",
        Unit::Nanoseconds => "nanoseconds",
    };
    let sample_type = ValueType { name: writer.intern(&metric.name), unit: writer.intern(unit) };
    writer.put_message(field::SAMPLE_TYPE, &sample_type)?;
    // pprof divides by the duration to tell how busy the program was.
    let has_timed_range = selection.has_range() && summary.has_real_times();
    let duration_ns = if has_timed_range { selection.to_ns - selection.from_ns } else { summary.duration_ns };
    writer.put_number(field::DURATION_NANOS, duration_ns);
    for diagnostic in &summary.diagnostics {
        let comment = writer.intern(&diagnostic.message);
        writer.put_number(field::COMMENT, comment);
    }
    write_locations(&mut writer, &stacks)?;
    for (index, node) in stacks.nodes.iter().enumerate().filter(|(_, node)| node.value != 0) {
        let locations = stacks.ancestry(index).map(|node| id_at(stacks.nodes[node].frame as usize)).collect();
        writer.put_message(field::SAMPLE, &Sample { locations, values: vec![node.value] })?;
    }
    writer.finish()
}

/// Writes a location for each frame, with the mappings and functions that they name.
fn write_locations<'a>(writer: &mut FieldWriter<'a>, stacks: &'a Stacks) -> Result<()> {
    let mut mappings = IndexSet::<_, FxBuildHasher>::default();
    // In pprof the file belongs to the function, so one with lines in several files becomes several.
    let mut functions = IndexSet::<_, FxBuildHasher>::default();
    for (index, frame) in stacks.frames.iter().enumerate() {
        let function = &stacks.functions[frame.function as usize];

        let (mapping_index, is_new) = mappings.insert_full(&function.module);
        let mapping = id_at(mapping_index);
        if is_new {
            let path = writer.intern(&function.module);
            writer.put_message(
                field::MAPPING,
                &Mapping { id: mapping, path, has_functions: true, ..Mapping::default() },
            )?;
        }

        let (function_index, is_new) = functions.insert_full((frame.function, frame.file));
        if is_new {
            let name = writer.intern(&function.name);
            let file = writer.intern(stacks.file_of(*frame).unwrap_or(""));
            writer.put_message(field::FUNCTION, &Function { id: id_at(function_index), name, system_name: 0, file })?;
        }

        let lines = vec![Line { function: id_at(function_index), line: frame.line.into() }];
        writer.put_message(field::LOCATION, &Location { id: id_at(index), mapping, address: 0, lines })?;
    }
    Ok(())
}
