//! pprof's protocol buffer, gzipped, with the metric as its one sample type.

use std::io::Write;

use flate2::write::GzEncoder;
use memtrace_model::api::Query;
use memtrace_model::units::Unit;
use prost::Message;
use prost::encoding::{bytes, message, uint64};
use rustc_hash::FxHashMap;

use super::exporter::Exporter;
use crate::pprof_messages::{Function, Line, Location, Mapping, Sample, ValueType, field};
use crate::{Result, Trace};

pub const EXPORTER: Exporter = Exporter {
    label: "pprof",
    opens_in: "go tool pprof",
    extension: "pb.gz",
    media_type: "application/gzip",
    ..Exporter::new("pprof", write)
};

struct Profile<'a> {
    out: GzEncoder<&'a mut dyn Write>,
    /// Fields that are not written yet.
    buffer: Vec<u8>,
    strings: FxHashMap<String, u64>,
}

impl Profile<'_> {
    fn string(&mut self, text: &str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text.into()).or_insert_with(|| {
            bytes::encode(field::STRING, &text.as_bytes().to_vec(), &mut self.buffer);
            next
        })
    }

    fn put(&mut self, number: u32, content: &impl Message) -> Result<()> {
        message::encode(number, content, &mut self.buffer);
        if self.buffer.len() > 1 << 16 {
            self.out.write_all(&std::mem::take(&mut self.buffer))?;
        }
        Ok(())
    }
}

fn write(trace: &Trace, query: &Query, out: &mut dyn Write) -> Result<()> {
    let (metric, stacks) = trace.stacks(query)?;
    let mut profile =
        Profile { out: GzEncoder::new(out, Default::default()), buffer: Vec::new(), strings: FxHashMap::default() };
    profile.string("");
    let unit = match metric.unit {
        Unit::Bytes => "bytes",
        Unit::Count => "count",
        Unit::Nanoseconds => "nanoseconds",
    };
    let sample_type = ValueType { name: profile.string(&metric.name), unit: profile.string(unit) };
    profile.put(field::SAMPLE_TYPE, &sample_type)?;
    uint64::encode(field::DURATION_NANOS, &trace.summary().duration_ns, &mut profile.buffer);
    for diagnostic in &trace.summary().diagnostics {
        uint64::encode(field::COMMENT, &profile.string(&diagnostic.message), &mut profile.buffer);
    }

    let (mut mappings, mut functions) = (FxHashMap::default(), FxHashMap::default());
    for (id, frame) in (1..).zip(&stacks.frames) {
        let (function, next_mapping, next_function) =
            (&stacks.functions[frame.function as usize], mappings.len() as u64 + 1, functions.len() as u64 + 1);
        let mapping = *mappings.entry(&function.module).or_insert(next_mapping);
        if mapping == next_mapping {
            let path = profile.string(&function.module);
            profile.put(field::MAPPING, &Mapping { id: mapping, path, has_functions: true, ..Mapping::default() })?;
        }
        let function_id = *functions.entry((frame.function, frame.file)).or_insert(next_function);
        if function_id == next_function {
            let (name, file) = (profile.string(&function.name), profile.string(stacks.file_of(*frame).unwrap_or("")));
            profile.put(field::FUNCTION, &Function { id: function_id, name, system_name: 0, file })?;
        }
        profile.put(
            field::LOCATION,
            &Location { id, mapping, address: 0, lines: vec![Line { function: function_id, line: frame.line.into() }] },
        )?;
    }
    for (index, node) in stacks.nodes.iter().enumerate().filter(|(_, node)| node.value != 0) {
        let locations = stacks.ancestry(index).map(|node| u64::from(stacks.nodes[node].frame) + 1).collect();
        profile.put(field::SAMPLE, &Sample { locations, values: vec![node.value] })?;
    }
    profile.out.write_all(&profile.buffer)?;
    Ok(profile.out.try_finish()?)
}
