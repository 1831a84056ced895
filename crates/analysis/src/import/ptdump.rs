//! The dump of the processortrace crate: four files with one base name. They travel as one bundle, which is a magic
//! line and then each file after its 64-bit length.

use std::io;
use std::path::Path;

use memtrace_model::diagnostic;
use memtrace_pt::packet::{self, Packet};
use memtrace_pt::{Config, Errata};

use super::importer::Importer;
use super::input::Source;
use crate::build::Builder;
use crate::error::{Error, Result};
use crate::flow;
use crate::profile::{Module, ProcessId};
use crate::store::capture::{Capture, Mapping, Stream};
use crate::symbolize::SymbolSource;

const MAGIC: &[u8] = b"\x89ptdump\n";
const EXTENSIONS: [&str; 4] = ["ptdump", "ptinfo", "ptsettings", "ptmap"];
/// No run of PAD packets in a trace is this long, so a buffer that ends in one was never filled.
const UNUSED_TAIL: usize = 1024;

pub const IMPORTER: Importer = Importer { name: "ptdump", recognises: |head| head.starts_with(MAGIC), read };

/// The bundle for `NAME.ptdump`; `None` for any other path.
pub fn bundle_ptdump(path: &Path) -> Option<io::Result<Vec<u8>>> {
    let add = |mut bundle: Vec<u8>, extension: &str| {
        let file = path.with_extension(extension);
        let content = std::fs::read(&file).map_err(|error| {
            let remedy = "a dump needs its .ptinfo, .ptsettings and .ptmap beside it";
            io::Error::new(error.kind(), format!("{}: {error}; {remedy}", file.display()))
        })?;
        bundle.extend((content.len() as u64).to_le_bytes().into_iter().chain(content));
        Ok(bundle)
    };
    (path.extension()? == EXTENSIONS[0]).then(|| EXTENSIONS.into_iter().try_fold(MAGIC.to_vec(), add))
}

fn read(source: &mut Source, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<()> {
    let map = source.map()?;
    let mut rest = &map[MAGIC.len()..];
    let mut next = || {
        let length = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
        rest.split_off(..usize::try_from(length).ok()?)
    };
    let [Some(dump), Some(info), Some(settings), Some(maps)] = std::array::from_fn(|_| next()) else {
        return Err(Error::Input(format!("the bundle of the dump's four files is cut off at byte {}", map.len())));
    };
    let [info, settings] = [info, settings].map(String::from_utf8_lossy);
    let config = configuration(&info, &settings)?;
    builder.metadata.add_fact("settings", settings.trim());

    let thread = builder.add_sole_thread();
    let process = builder.processes.thread_mut(thread).map_or(ProcessId(0), |it| it.process);
    let mappings: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(|line| mapping(line, builder)).collect();
    if mappings.is_empty() {
        return Err(Error::Input("its .ptmap names no file with code; it should be a copy of /proc/PID/maps".into()));
    }
    let (bytes, first_tsc) = in_order(dump, builder)?;
    // The file has the CPU's highest frequency, which may be above that of the TSC.
    let hertz = u64::from(config.nominal_ratio) * 100_000_000;
    let tsc_times =
        first_tsc.filter(|_| hertz > 0).map_or(Vec::new(), |tsc| vec![(tsc, 0), (tsc + hertz, 1_000_000_000)]);
    if !tsc_times.is_empty() {
        builder.metadata.diagnose(
            diagnostic::UNCERTAIN_TIMES,
            "times may be too short: set nom_freq in the .ptinfo to the base MHz / 100",
        );
    }
    let mut stream = Stream { switches: vec![(0, Some(thread.0))], ..Stream::default() };
    stream.append(&bytes, false);
    let (streams, mappings) = ([(0, stream)].into(), [(process.0, mappings)].into());
    flow::decode(
        Capture { config, tsc_times, has_other_processes: true, streams, mappings, ..Capture::default() },
        builder,
        files,
    )
}

fn configuration(info: &str, settings: &str) -> Result<Config> {
    let number = |name: &str, index: usize| {
        let line =
            info.lines().find_map(|line| line.trim().strip_prefix("meta ")?.strip_prefix(name)?.strip_prefix(' '));
        let found = line.and_then(|line| line.split_whitespace().nth(index)?.parse::<u32>().ok());
        found.ok_or_else(|| Error::Input(format!("its .ptinfo has no line \"meta {name}\" with a decimal number")))
    };
    // The crate swaps the two kinds of range, so it is `TraceStop` that sets a filter.
    let filter = |rest: &str| {
        let (first, last) = rest.split_once(')')?.0.split_once(',')?;
        Some(first.trim().parse().ok()?..last.trim().parse::<u64>().ok()?.saturating_add(1))
    };
    Ok(Config {
        family: number("family", 0)?,
        model: number("model", 0)?,
        stepping: number("stepping", 0)?,
        mtc_period: number("mtc_freq", 0)?.saturating_sub(1) as u8,
        tsc_ratio: (number("tsc_ratio", 1)?, number("tsc_ratio", 0)?),
        nominal_ratio: number("nom_freq", 0)?.min(255) as u8,
        filters: settings.split("TraceStop(").skip(1).filter_map(filter).collect(),
        ..Config::default()
    })
}

fn mapping(line: &[u8], builder: &mut Builder) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let ((start, end), rights, offset) = (next()?.split_once('-')?, next()?, next()?);
    let path = fields.nth(2).map(<[u8]>::trim_ascii).filter(|path| path.starts_with(b"/") && rights.contains('x'))?;
    let [start, end, offset] = [start, end, offset].map(|digits| u64::from_str_radix(digits, 16).ok());
    Some(Mapping {
        time: 0,
        range: start?..end?,
        offset: offset?,
        module: builder.tables.intern_module(Module::at(path)).0,
    })
}

fn tsc_in_header(mut bytes: &[u8]) -> Option<u64> {
    loop {
        match packet::parse(bytes, Errata::default()).ok()? {
            (Packet::Tsc(tsc), _) => return Some(tsc),
            (Packet::PsbEnd, _) => return None,
            (_, length) => bytes = &bytes[length..],
        }
    }
}

/// The buffer is a ring, and where it was last written is not saved. Also returns the first time.
fn in_order(dump: &[u8], builder: &mut Builder) -> Result<(Vec<u8>, Option<u64>)> {
    let next = |&at: &usize| packet::find_psb(dump, at + packet::PSB.len());
    let starts: Vec<usize> = std::iter::successors(packet::find_psb(dump, 0), next).collect();
    let Some(&first) = starts.first() else {
        return Err(Error::Input("its .ptdump has no PSB packet, so it is no Intel PT trace, or an empty one".into()));
    };
    let time = |at: usize| tsc_in_header(&dump[at..dump.len().min(at + 256)]);
    if dump.len() < UNUSED_TAIL || dump.ends_with(&[0; UNUSED_TAIL]) {
        return Ok((dump.to_vec(), time(first)));
    }
    // The packets after the newest header run into old ones at an unknown byte, so they cannot be trusted.
    let seam = starts.windows(2).find(|pair| time(pair[0]).zip(time(pair[1])).is_some_and(|(a, b)| b < a));
    builder.metadata.diagnose(
        diagnostic::WRAPPED,
        "the buffer wrapped, so the oldest packets are gone, and those after the last PSB are left out",
    );
    Ok(match seam {
        Some(&[newest, oldest]) => ([&dump[oldest..], &dump[..newest]].concat(), time(oldest)),
        _ if time(first).is_none() && starts.len() > 1 => {
            return Err(Error::Input(
                "its buffer wrapped and has no TSC packets to find the start by; set tsc_en".into(),
            ));
        }
        _ => (dump[first..starts[starts.len() - 1]].to_vec(), time(first)),
    })
}
