//! The dump of the processortrace crate, which is four files with one base name.
//!
//! They travel as one bundle: a magic line, and then each file after its 64-bit length.

use std::io;
use std::path::Path;

use memtrace_model::diagnostic;
use memtrace_pt::packet::{self, Packet};
use memtrace_pt::{Config, Errata};

use super::importer::Importer;
use super::input::Source;
use super::maps_line::MapsLine;
use crate::build::{Builder, Metadata};
use crate::error::{Error, Result};
use crate::flow;
use crate::profile::{CodeTables, Module};
use crate::store::capture::{Capture, Mapping, Stream};
use crate::symbolize::SymbolSource;

pub const IMPORTER: Importer = Importer { name: "ptdump", recognises: |head| head.starts_with(MAGIC), read };

const MAGIC: &[u8] = b"\x89ptdump\n";
/// The packets, the facts about the CPU, the settings, and a copy of `/proc/PID/maps`.
const EXTENSIONS: [&str; 4] = ["ptdump", "ptinfo", "ptsettings", "ptmap"];
/// No run of PAD packets in a trace is this long, so a buffer that ends in one was never filled.
const UNUSED_TAIL_BYTES: usize = 1024;
/// The packets from a PSB to its PSBEND fit in this.
const MAX_PSB_HEADER_BYTES: usize = 256;

/// The bundle for `NAME.ptdump`, or `None` for a path with another extension.
pub fn bundle_ptdump(path: &Path) -> Option<io::Result<Vec<u8>>> {
    (path.extension()? == EXTENSIONS[0]).then(|| bundle(path))
}

fn bundle(path: &Path) -> io::Result<Vec<u8>> {
    let mut bundle = MAGIC.to_vec();
    for extension in EXTENSIONS {
        let file = path.with_extension(extension);
        let content = std::fs::read(&file).map_err(|error| {
            let remedy = "a dump needs its .ptinfo, .ptsettings and .ptmap beside it";
            io::Error::new(error.kind(), format!("{}: {error}; {remedy}", file.display()))
        })?;
        bundle.extend((content.len() as u64).to_le_bytes());
        bundle.extend(content);
    }
    Ok(bundle)
}

/// The files in the order of [`EXTENSIONS`], or `None` if the bundle is cut.
fn unbundle(bundle: &[u8]) -> Option<[&[u8]; 4]> {
    let mut rest = &bundle[MAGIC.len()..];
    let mut next_file = || {
        let length = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
        rest.split_off(..usize::try_from(length).ok()?)
    };
    Some([next_file()?, next_file()?, next_file()?, next_file()?])
}

fn read(source: &mut Source, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<()> {
    let bundle = source.map()?;
    let Some([dump, info, settings, maps]) = unbundle(&bundle) else {
        return Err(Error::Input(format!("the bundle of the dump's four files is cut off at byte {}", bundle.len())));
    };
    let [info, settings] = [info, settings].map(String::from_utf8_lossy);
    let config = parse_config(&info, &settings)?;
    builder.metadata.add_fact("settings", settings.trim());

    let thread = builder.add_sole_thread();
    let mappings: Vec<_> =
        maps.split(|&byte| byte == b'\n').filter_map(|line| parse_mapping(line, &mut builder.tables)).collect();
    if mappings.is_empty() {
        return Err(Error::Input("its .ptmap names no file with code; it should be a copy of /proc/PID/maps".into()));
    }
    let (packets, first_tsc) = unwrap_ring(dump, &mut builder.metadata)?;

    let hertz = u64::from(config.nominal_ratio) * 100_000_000;
    let mut tsc_times = Vec::new();
    if let Some(tsc) = first_tsc.filter(|_| hertz > 0) {
        tsc_times = vec![(tsc, 0), (tsc + hertz, 1_000_000_000)];
        // The file has the CPU's highest frequency, which may be above that of the TSC.
        let message = "times may be too short: set nom_freq in the .ptinfo to the base MHz / 100";
        builder.metadata.diagnose(diagnostic::UNCERTAIN_TIMES, message);
    }
    let mut stream = Stream { switches: vec![(0, Some(thread.0))], ..Stream::default() };
    stream.append(&packets, false);
    let capture = Capture {
        config,
        tsc_times,
        has_other_processes: true,
        streams: [(0, stream)].into(),
        mappings: [(builder.processes.process_of(thread).0, mappings)].into(),
        ..Capture::default()
    };
    flow::decode(capture, builder, files)
}

fn parse_config(info: &str, settings: &str) -> Result<Config> {
    // The lines look like `meta tsc_ratio 2 284`.
    let number = |name: &str, index: usize| {
        let values =
            info.lines().find_map(|line| line.trim().strip_prefix("meta ")?.strip_prefix(name)?.strip_prefix(' '));
        let found = values.and_then(|values| values.split_whitespace().nth(index)?.parse::<u32>().ok());
        found.ok_or_else(|| Error::Input(format!("its .ptinfo has no line \"meta {name}\" with a decimal number")))
    };
    let parse_range = |arguments: &str| {
        let (first, last) = arguments.split_once(')')?.0.split_once(',')?;
        Some(first.trim().parse().ok()?..last.trim().parse::<u64>().ok()?.saturating_add(1))
    };
    Ok(Config {
        family: number("family", 0)?,
        model: number("model", 0)?,
        stepping: number("stepping", 0)?,
        mtc_period: number("mtc_freq", 0)?.saturating_sub(1) as u8,
        tsc_ratio: (number("tsc_ratio", 1)?, number("tsc_ratio", 0)?),
        nominal_ratio: number("nom_freq", 0)?.min(255) as u8,
        // The crate swaps the two kinds of range, so it is `TraceStop` that sets a filter.
        filters: settings.split("TraceStop(").skip(1).filter_map(parse_range).collect(),
        ..Config::default()
    })
}

/// Reads a line of `/proc/PID/maps`. `None` unless it maps a file's code.
fn parse_mapping(line: &[u8], tables: &mut CodeTables) -> Option<Mapping> {
    let MapsLine { range, offset, path, .. } =
        MapsLine::parse(line).filter(|line| line.is_executable && line.path.starts_with(b"/"))?;
    Some(Mapping { time: 0, range, offset, module: tables.intern_module(Module::at(path)).0 })
}

/// The TSC value among the packets that follow a PSB.
fn tsc_in_psb_header(mut bytes: &[u8]) -> Option<u64> {
    loop {
        match packet::parse(bytes, Errata::default()).ok()? {
            (Packet::Tsc(tsc), _) => return Some(tsc),
            (Packet::PsbEnd, _) => return None,
            (_, length) => bytes = &bytes[length..],
        }
    }
}

/// Returns the packets in order, and the TSC value at their start.
///
/// The buffer is a ring, and the dump does not say where it was last written. If it has wrapped, that is between the
/// two PSBs where time goes back. The packets after the newest PSB run into old ones at an unknown byte, so they are
/// left out.
fn unwrap_ring(dump: &[u8], metadata: &mut Metadata) -> Result<(Vec<u8>, Option<u64>)> {
    let next_psb = |&offset: &usize| packet::find_psb(dump, offset + packet::PSB.len());
    let psbs: Vec<usize> = std::iter::successors(packet::find_psb(dump, 0), next_psb).collect();
    let (Some(&first), Some(&last)) = (psbs.first(), psbs.last()) else {
        return Err(Error::Input("its .ptdump has no PSB packet, so it is no Intel PT trace, or an empty one".into()));
    };
    let tsc_at = |psb: usize| tsc_in_psb_header(&dump[psb..dump.len().min(psb + MAX_PSB_HEADER_BYTES)]);
    if dump.len() < UNUSED_TAIL_BYTES || dump.ends_with(&[0; UNUSED_TAIL_BYTES]) {
        return Ok((dump.to_vec(), tsc_at(first)));
    }
    let message = "the buffer wrapped, so the oldest packets are gone, and those after the last PSB are left out";
    metadata.diagnose(diagnostic::WRAPPED, message);

    let goes_back =
        |pair: &&[usize]| tsc_at(pair[0]).zip(tsc_at(pair[1])).is_some_and(|(before, after)| after < before);
    if let Some(&[newest, oldest]) = psbs.windows(2).find(goes_back) {
        return Ok(([&dump[oldest..], &dump[..newest]].concat(), tsc_at(oldest)));
    }
    if tsc_at(first).is_none() && psbs.len() > 1 {
        return Err(Error::Input("its buffer wrapped and has no TSC packets to find the start by; set tsc_en".into()));
    }
    Ok((dump[first..last].to_vec(), tsc_at(first)))
}
