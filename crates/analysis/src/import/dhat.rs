//! The JSON of Valgrind's DHAT and of the dhat crate: each stack's totals for a whole run.

use std::borrow::Cow;

use memtrace_model::units::Unit;
use serde::Deserialize;

use super::importer::{Importer, JOINED};
use super::input::Source;
use super::lines::without_byte_order_mark;
use super::live_bytes::{LiveBytes, MAX_FIGURE};
use super::valgrind_frames::intern_frame_label;
use super::valgrind_heap::diagnose_empty_heap;
use crate::build::Builder;
use crate::error::{Error, Result};
use crate::profile::{HeapDetail, SiteId, StackId};
use crate::symbolize::SymbolSource;

pub const IMPORTER: Importer = Importer { name: "dhat", recognises, read };

const KNOWN_VERSION: u64 = 2;

#[derive(Deserialize)]
struct File<'a> {
    #[serde(rename = "dhatFileVersion")]
    version: u64,
    mode: String,
    /// Whether blocks are followed until they are freed, as in the modes for the heap.
    #[serde(rename = "bklt")]
    has_lifetimes: bool,
    #[serde(rename = "bkacc")]
    has_accesses: bool,
    #[serde(rename = "cmd")]
    command: String,
    #[serde(rename = "tu")]
    time_unit: String,
    #[serde(rename = "te")]
    end_time: u64,
    #[serde(rename = "pps")]
    points: Vec<ProgramPoint>,
    #[serde(rename = "ftbl", borrow)]
    frames: Vec<Cow<'a, str>>,
}

/// One stack's figures. Outside the modes for the heap, its bytes and blocks are what the mode counts, and how often.
#[derive(Deserialize)]
struct ProgramPoint {
    #[serde(rename = "tb")]
    bytes: u64,
    #[serde(rename = "tbk")]
    blocks: u64,
    #[serde(rename = "gb", default)]
    bytes_at_peak: u64,
    #[serde(rename = "eb", default)]
    bytes_at_end: u64,
    #[serde(rename = "rb", default)]
    read_bytes: u64,
    #[serde(rename = "wb", default)]
    written_bytes: u64,
    /// Indexes of the file's frames, innermost first.
    #[serde(rename = "fs")]
    frames: Vec<usize>,
}

/// A metric besides the heap's: its name, its unit and its value.
type Event = (&'static str, Unit, fn(&ProgramPoint) -> u64);

const ACCESSES: &[Event] = &[
    ("read_bytes", Unit::Bytes, |point| point.read_bytes),
    ("written_bytes", Unit::Bytes, |point| point.written_bytes),
];
const COPIES: &[Event] =
    &[("copied_bytes", Unit::Bytes, |point| point.bytes), ("copies", Unit::Count, |point| point.blocks)];
const AD_HOC: &[Event] = &[("units", Unit::Count, |point| point.bytes), ("events", Unit::Count, |point| point.blocks)];

fn recognises(head: &[u8]) -> bool {
    without_byte_order_mark(head).trim_ascii_start().starts_with(b"{")
        && memchr::memmem::find(head, b"\"dhatFileVersion\"").is_some()
}

fn parse(text: &str) -> Result<File<'_>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<File>();
    let file = match values.next() {
        Some(Ok(file)) => file,
        Some(Err(error)) if !error.is_eof() => return Err(Error::Input(format!("it is not DHAT's JSON: {error}"))),
        _ => return Err(Error::Input("it is cut off, and DHAT writes the names of all frames last".into())),
    };
    if !text[values.byte_offset()..].trim().is_empty() {
        return Err(Error::Input(format!("at byte {}, {JOINED}", values.byte_offset())));
    } else if file.version != KNOWN_VERSION {
        return Err(Error::Input(format!(
            "it is in version {} of DHAT's format, and only {KNOWN_VERSION} is known",
            file.version
        )));
    }
    Ok(file)
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let content = source.map()?;
    let text = String::from_utf8_lossy(without_byte_order_mark(&content));
    let file = parse(&text)?;
    builder.metadata.set_command(file.command.clone());
    builder.metadata.add_fact("mode", &file.mode);
    if file.time_unit == "µs" {
        builder.metadata.set_duration(file.end_time.saturating_mul(1000));
    }

    // The crate's mode is `rust-heap`. It is the program's allocator, so its zeros are true.
    if file.mode == "heap" && file.points.is_empty() {
        diagnose_empty_heap(&mut builder.metadata);
    }
    let sites = intern_sites(&file, builder)?;
    if file.has_lifetimes {
        record_heap(&file.points, &sites, builder);
    }
    let events = match (file.has_lifetimes, file.has_accesses) {
        (true, true) => ACCESSES,
        (true, false) => &[],
        (false, _) if file.mode == "copy" => COPIES,
        (false, _) => AD_HOC,
    };
    builder.metadata.declare_summed_events();
    for &(name, unit, value_of) in events {
        let event = builder.declare_event(name, name, unit);
        builder.fold_event_by_default(event);
        for (point, &site) in file.points.iter().zip(&sites) {
            builder.add_sample(event, site, value_of(point).into());
        }
    }
    Ok(())
}

/// The site of each program point.
fn intern_sites(file: &File, builder: &mut Builder) -> Result<Vec<SiteId>> {
    let thread = builder.add_sole_thread();
    let locations: Vec<_> = file.frames.iter().map(|label| intern_frame_label(label, &mut builder.tables)).collect();
    let site_of = |point: &ProgramPoint| {
        let mut stack = StackId(0);
        for &frame in point.frames.iter().rev() {
            let location = locations.get(frame).ok_or_else(|| Error::Input(format!("frame {frame} is not defined")))?;
            stack = builder.tables.intern_stack(stack, *location);
        }
        builder.check_limits()?;
        Ok(builder.site(thread, stack))
    };
    file.points.iter().map(site_of).collect()
}

/// The heap goes from nothing to its peak, and from there to its end.
fn record_heap(points: &[ProgramPoint], sites: &[SiteId], builder: &mut Builder) {
    builder.metadata.contents.heap = HeapDetail::Totals;
    builder.metadata.contents.has_allocation_totals = true;
    let bounded = |figure: u64| figure.min(MAX_FIGURE) as i64;
    let [mut at_peak, mut at_end, mut live] = std::array::from_fn(|_| LiveBytes::default());
    for (point, &site) in points.iter().zip(sites) {
        builder.costs.record_allocation_totals(site, bounded(point.blocks), bounded(point.bytes));
        at_peak.add(site, bounded(point.bytes_at_peak));
        at_end.add(site, bounded(point.bytes_at_end));
    }
    live.move_to(at_peak, builder);
    live.move_to(at_end, builder);
}
