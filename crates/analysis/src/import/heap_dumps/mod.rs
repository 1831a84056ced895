//! The heap profiles of jemalloc and gperftools. Each is a dump of one moment, and several make a timeline.
//!
//! `series` splits a file into dumps and gives them times, `dump` parses one, `figures` undoes its sampling, and
//! `timeline` records it.

mod dump;
mod figures;
mod series;
mod timeline;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use memtrace_model::diagnostic;
use memtrace_model::units::{DUMP_SUFFIX, counted};

use crate::build::{Builder, Metadata};
use crate::error::{Error, Result};
use crate::findings::NS_PER_DUMP;
use crate::import::importer::Importer;
use crate::import::input::{Input, Source};
use crate::import::lines;
use crate::profile::HeapDetail;
use crate::symbolize::SymbolSource;
use dump::{Dump, GPERFTOOLS_START, JEMALLOC_START};
use series::Part;
use timeline::Timeline;

pub use series::dump_series_of;

pub const JEMALLOC: Importer = Importer { name: "jemalloc", recognises: |head| has_header(head, JEMALLOC_START), read };
pub const GPERFTOOLS: Importer =
    Importer { name: "gperftools-heap", recognises: |head| has_header(head, GPERFTOOLS_START), read };

/// Growth is judged only if no stretch without a dump is longer than this share of the timeline.
const MAX_GAP_SHARE: f64 = 0.2;
const MIN_JUDGED_DUMPS: usize = 8;

fn has_header(head: &[u8], start: &str) -> bool {
    let first = lines::of_head(head).find(|line| !line.starts_with(series::HEADING.as_bytes()));
    first.is_some_and(|line| line.starts_with(start.as_bytes()))
}

fn open_dump(path: &Path) -> Result<Option<Source>> {
    let source = Source::open(Input::from_file(File::open(path)?)?)?;
    let is_dump = [JEMALLOC, GPERFTOOLS].iter().any(|importer| (importer.recognises)(source.head()));
    Ok(is_dump.then_some(source))
}

/// Whether this is a regular file with a heap dump.
pub fn is_heap_dump(path: &Path) -> bool {
    path.is_file() && open_dump(path).is_ok_and(|source| source.is_some())
}

/// Adds a dump to a file of several, which may be in any order.
pub fn append_dump(path: &Path, out: &mut impl Write) -> Result<()> {
    let mut source =
        open_dump(path)?.ok_or_else(|| Error::Input("it is no heap dump of jemalloc or gperftools".into()))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    out.write_all(series::heading(&name, &path.metadata()?).as_bytes())?;
    let result = io::copy(&mut source, out).map(drop).map_err(Error::from);
    // A dump whose compression is cut lacks its map, and is diagnosed when it is read.
    source.finish(result, &mut Metadata::default())
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let file = source.map()?;
    let mut parts = series::split(&file)?;
    series::sort(&mut parts)?;
    let times_ns = series::times_ns(&parts);
    let mut timeline = Timeline::new(builder.add_sole_thread());
    // The time of each used dump on the clock of the findings.
    let mut positions_ns = Vec::new();
    let mut may_be_inactive = true;
    for (index, part) in parts.iter().enumerate() {
        let place = if part.name.is_empty() { format!("dump {}", index + 1) } else { part.name.clone() };
        let with_place = |error| match error {
            Error::Input(cause) if parts.len() > 1 => Error::Input(format!("{place}: {cause}")),
            other => other,
        };
        // The allocator may only just have made the newest file.
        let dump = (!part.text.trim_ascii().is_empty()).then(|| Dump::read(part.text, builder).map_err(with_place));
        let dump = dump.transpose()?;
        if dump.as_ref().is_none_or(|dump| dump.is_cut) {
            let message = match parts.len() {
                1 => "the dump ends before its memory map, so some stacks and all names may be missing".into(),
                _ => format!("{place} ends before its memory map, and is left out"),
            };
            builder.metadata.diagnose(diagnostic::TRUNCATED, message);
        }
        let Some(dump) = dump.filter(|dump| !dump.is_cut || parts.len() == 1) else { continue };
        may_be_inactive &= dump.header.writer == dump::Writer::Jemalloc && dump.stacks.is_empty() && !dump.is_cut;
        let number = index as u64 + 1;
        let (time, position_ns) = match &times_ns {
            Some(times_ns) => (times_ns[index], times_ns[index]),
            None if parts.len() == 1 => (0, 0),
            None => (number, number * NS_PER_DUMP),
        };
        // For the findings, a dump stands for the time since the one before, so that the last one counts too.
        builder.advance_clock_to(time);
        timeline.add(dump, part, builder).map_err(with_place)?;
        builder.advance_levels_to(position_ns);
        positions_ns.push(position_ns);
    }
    if timeline.is_empty() {
        return Err(Error::Input("none of its dumps is whole".into()));
    }
    builder.metadata.contents.heap = HeapDetail::Dumps;
    builder.metadata.contents.has_dense_dumps = are_dense(&positions_ns);
    describe_times(&parts, times_ns.is_some(), &mut builder.metadata);
    // This is only a note, since the last dump of a program that frees everything looks the same.
    if may_be_inactive {
        let message = "jemalloc sampled no block that is in use: either the heap is nearly empty, or it was not \
                       measured, as with prof_active:false";
        builder.metadata.diagnose(diagnostic::HEAP_DUMPS, message);
    }
    Ok(())
}

fn are_dense(positions_ns: &[u64]) -> bool {
    let max_gap_ns = MAX_GAP_SHARE * positions_ns.last().copied().unwrap_or(0) as f64;
    positions_ns.len() >= MIN_JUDGED_DUMPS
        && positions_ns.windows(2).all(|pair| (pair[1] - pair[0]) as f64 <= max_gap_ns)
}

fn describe_times(parts: &[Part], has_times: bool, metadata: &mut Metadata) {
    let [first, .., last] = parts else {
        let message = "a dump has the heap at one moment, so the peak and what was not freed are what was in use then; \
                       name several dumps for a timeline";
        return metadata.diagnose(diagnostic::HEAP_DUMPS, message);
    };
    let dumps = counted(parts.len() as u64, "dump");
    if !first.name.is_empty() {
        metadata.add_fact("dumps", format!("{} to {}", first.name, last.name));
    }
    let clock = if has_times {
        metadata.add_start_time(first.modified_ms.unwrap_or(0).saturating_mul(1_000_000));
        "Times are those of the files, and are wrong if the files were copied without them"
    } else {
        metadata.set_clock("dumps", DUMP_SUFFIX);
        "The files' times do not tell them apart, so the clock counts dumps"
    };
    let message = format!("the heap is known only at {dumps}, so the true peak may be higher. {clock}");
    metadata.diagnose(diagnostic::HEAP_DUMPS, message);
}
