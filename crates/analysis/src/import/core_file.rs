//! ELF core files. One is first turned into a trace with one snapshot, which has its pointers and none of its contents.

use std::io::{self, Seek, Write};

use memtrace_format::{Chunk, Encoder, ModuleId, ProcessId, Record, Writer};
use memtrace_model::diagnostic::OUTSIDE_HEAP;
use memtrace_snapshot::{CoreFile, is_core_file};

use super::importer::Importer;
use super::input::{Input, Source};
use super::mtrace;
use crate::build::Builder;
use crate::error::{Error, Result};
use crate::symbolize::SymbolSource;

/// The name of the format.
pub const CORE_FORMAT: &str = "core";
pub const IMPORTER: Importer = Importer { name: CORE_FORMAT, recognises: is_core_file, read };

const PROCESS: ProcessId = ProcessId(1);

fn read(source: &mut Source, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<()> {
    let mut trace = tempfile::tempfile()?;
    convert(&source.map()?, &mut trace)?;
    trace.rewind()?;
    (mtrace::IMPORTER.read)(&mut Source::open(Input::from_file(trace)?)?, builder, files)
}

/// Writes the trace that stands for a core file, and that can be shared in its place.
pub fn core_to_trace(input: Input, out: impl Write) -> Result<()> {
    convert(&Source::open(input)?.map()?, out)
}

struct TraceWriter<W> {
    encoder: Encoder,
    writer: Writer<W>,
}

impl<W: Write> TraceWriter<W> {
    fn write(&mut self, record: Record) -> io::Result<()> {
        self.encoder.record(&record);
        if self.encoder.is_full() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.write(&mut self.encoder.swap_chunk(Chunk::default()))
    }
}

fn convert(file: &[u8], out: impl Write) -> Result<()> {
    let refusal = |cause| match cause {
        memtrace_snapshot::Error::BadCore(cause) => Error::Input(format!("it is a core file, but {cause}")),
        other => Error::Input(format!("it is the core file of a process whose blocks cannot be listed: {other}")),
    };
    let core = CoreFile::parse(file).map_err(refusal)?;
    let mut trace = TraceWriter { encoder: Encoder::default(), writer: Writer::new(out)? };
    trace.write(Record::Start { command: core.command.clone(), host: Vec::new(), unix_ns: 0 })?;
    trace.write(Record::Machine { architecture: core.image.architecture().name.into(), page_bytes: 0 })?;
    trace.write(Record::Process { pid: core.pid, parent: ProcessId(0), command: core.command.clone() })?;
    for &tid in &core.tids {
        trace.write(Record::Thread { process: PROCESS, tid, name: core.name.clone() })?;
    }
    trace.write(Record::Snapshot { process: PROCESS, is_partly_recorded: true, is_mid_run: true })?;

    let mut written = Ok(());
    let snapshot = memtrace_snapshot::take(&core.image, &core, 0, &mut |list, pairs| {
        written = trace.write(Record::SnapshotPart { process: PROCESS, list, pairs });
        if written.is_ok() { Ok(()) } else { Err(memtrace_snapshot::Error::Cancelled) }
    });
    written?;
    let mut snapshot = snapshot.map_err(refusal)?;
    let note = snapshot.note.take();
    let mut records = Vec::new();
    let last_records = snapshot.last_records(PROCESS, None, |module| {
        records
            .push(Record::Module { path: module.path.clone(), id: module.build_id.clone().unwrap_or_default().into() });
        ModuleId(records.len() as u32)
    });
    records.extend(last_records);
    records.extend(note.map(|note| Record::Diagnostic {
        code: OUTSIDE_HEAP.code.into(),
        message: note.into(),
        data_missing: false,
    }));
    records.into_iter().try_for_each(|record| trace.write(record))?;
    trace.flush()?;
    Ok(trace.writer.finish()?)
}
