//! The input formats, each recognised by its content. A new one is a file here, and its line in [`IMPORTERS`].

mod archive;
mod callgrind;
mod compression;
mod core_file;
mod dhat;
mod exit_figures;
mod folded;
mod gperftools_cpu;
mod heap_dumps;
mod heaptrack;
mod importer;
mod input;
mod lines;
mod live_bytes;
mod maps_line;
mod massif;
mod memory_map;
mod mtrace;
mod perf;
mod perf_samples;
mod perf_script;
mod pprof;
mod ptdump;
mod record_stream;
mod valgrind_frames;
mod valgrind_heap;

use std::fs::File;

use crate::build::Builder;
use crate::error::{Error, Result};
use crate::symbolize::{ArchivedFiles, SymbolSource, WithArchive};
use archive::Unpacked;
use importer::Importer;
use input::Source;

pub use archive::unpack_perf_archive;
pub use compression::Compression;
pub use core_file::{CORE_FORMAT, core_to_trace};
pub use heap_dumps::{append_dump, dump_series_of, is_heap_dump};
pub use input::Input;
pub use ptdump::bundle_ptdump;

/// The first that recognises a file reads it, so those with a magic number come first.
const IMPORTERS: &[Importer] = &[
    mtrace::IMPORTER,
    perf::IMPORTER,
    core_file::IMPORTER,
    ptdump::IMPORTER,
    record_stream::IMPORTER,
    gperftools_cpu::IMPORTER,
    heap_dumps::JEMALLOC,
    heap_dumps::GPERFTOOLS,
    dhat::IMPORTER,
    callgrind::CACHEGRIND,
    callgrind::CALLGRIND,
    massif::IMPORTER,
    heaptrack::IMPORTER,
    pprof::IMPORTER,
    perf_script::IMPORTER,
    folded::IMPORTER,
];

/// The name of the input's format, without reading more than its start.
pub fn recognise(input: Input) -> Result<&'static str> {
    let source = Source::open(input)?;
    Ok(if archive::is_perf_archive(source.head()) { perf::IMPORTER.name } else { importer_for(source.head())?.name })
}

/// Feeds the whole input to the builder. Returns the binaries that came with it.
pub fn read(input: Input, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<Option<ArchivedFiles>> {
    let source = Source::open(input)?;
    if !archive::is_perf_archive(source.head()) {
        return read_source(source, builder, files).map(|()| None);
    }
    let Unpacked { recording, binaries, .. } = Unpacked::from_source(source, &mut builder.metadata)?;
    let recording = recording.ok_or_else(|| Error::Input(archive::ONLY_BINARIES.into()))?;
    let source = Source::open(Input::from_file(File::open(recording)?)?)?;
    read_source(source, builder, &mut WithArchive { source: files, archive: Some(&binaries) })?;
    Ok(Some(binaries))
}

fn read_source(mut source: Source, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<()> {
    let importer = importer_for(source.head())?;
    builder.metadata.set_format(importer.name);
    let result = (importer.read)(&mut source, builder, files);
    source.finish(result, &mut builder.metadata)
}

fn importer_for(head: &[u8]) -> Result<&'static Importer> {
    if head.is_empty() {
        return Err(Error::Input("it is empty; if a recorder wrote it, see what that printed".into()));
    }
    if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
        return Err(Error::Input("it is UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`".into()));
    }
    if head.contains(&b'\r') && !head.iter().any(|&byte| byte == b'\n' || byte < b'\t') {
        return Err(Error::Input("its lines end in a bare carriage return; convert it with `tr '\\r' '\\n'`".into()));
    }
    if let Some(refusal) = archive::refusal(head) {
        return Err(refusal);
    }
    IMPORTERS.iter().find(|importer| (importer.recognises)(head)).ok_or_else(|| {
        let names: Vec<_> = IMPORTERS.iter().map(|importer| importer.name).collect();
        let start = head[..head.len().min(8)].escape_ascii();
        Error::Input(format!("it starts with \"{start}\", which is in none of the formats {}", names.join(", ")))
    })
}
