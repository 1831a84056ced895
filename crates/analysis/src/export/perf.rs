//! The trace's Intel PT packets as a perf.data, which `perf script --itrace` decodes.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use memtrace_model::api::Query;

use super::exporter::Exporter;
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::query::Selection;
use crate::store::TraceData;
use crate::store::capture::{Capture, interpolate};

pub const EXPORTER: Exporter = Exporter {
    label: "perf.data, whole",
    opens_in: "perf script --itrace",
    extension: "perf.data",
    media_type: "application/octet-stream",
    is_available: |summary| summary.flow.is_some(),
    takes_selection: false,
    needs_history: true,
    ..Exporter::new("perf", write)
};

const HEADER_BYTES: u64 = 104;
const ATTRIBUTE_BYTES: usize = 112;
/// Any number above those of the built-in kinds of event.
const PMU: u64 = 8;
const EVENT_ID: u64 = 1;
const NONE: u32 = u32::MAX;
const TIME_SHIFT: u64 = 30;
/// The bits of the CPU's control register.
const ENABLED: u64 = 1 | 1 << 13;
const CYC: u64 = 1 << 1;
const MTC: u64 = 1 << 9;
const TSC: u64 = 1 << 10;
const NO_COMPRESSION: u64 = 1 << 11;
const MTC_PERIOD: u64 = 15 << 14;
const IN_USER_MODE: u16 = 2;

fn words(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn text(bytes: &[u8]) -> Vec<u8> {
    let mut padded = bytes[..bytes.len().min(4095)].to_vec();
    padded.resize((padded.len() + 1).next_multiple_of(8), 0);
    padded
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(body.len() as u16 + 8).to_le_bytes(), body].concat()
}

struct Writer<'a> {
    profile: &'a Profile,
    capture: &'a Capture,
    /// TSC ticks times this, shifted, are perf's times. 0 for a trace without times.
    factor: u64,
    tsc_by_time: Vec<(u64, u64)>,
    /// Each with its time.
    records: Vec<(u64, Vec<u8>)>,
}

impl Writer<'_> {
    fn ids(&self, thread: u32) -> u64 {
        let thread = &self.profile.threads[thread as usize];
        let ids = pair(self.profile.processes[thread.process.0 as usize].pid, thread.tid);
        // Formats without ids have 0, which to perf is the idle task.
        if self.profile.contents.has_threads { ids } else { pair(1, 1) }
    }

    /// Without a time, a record comes before all others.
    fn add(&mut self, time: Option<u64>, (ids, cpu): (u64, u32), (kind, misc): (u32, u16), body: &[&[u8]]) {
        let tsc = time.and_then(|time| interpolate(&self.tsc_by_time, time)).unwrap_or(0);
        let perf_time = ((u128::from(tsc) * u128::from(self.factor)) >> TIME_SHIFT) as u64;
        let trailer = words(&[ids, perf_time, cpu.into(), EVENT_ID]);
        self.records.push((perf_time, record(kind, misc, &[body.concat(), trailer].concat())));
    }

    fn add_sideband(&mut self) {
        const HAS_BUILD_ID: u16 = 1 << 14;
        const SWITCH_OUT: u16 = 1 << 13;
        let (profile, capture) = (self.profile, self.capture);
        for (thread, info) in (0..).zip(&profile.threads).skip(1) {
            let ids = self.ids(thread);
            self.add(
                None,
                (ids, 0),
                (3, 0),
                &[&words(&[ids]), &text(&info.name.as_bytes()[..info.name.len().min(15)])],
            );
        }
        for (&process, mappings) in &capture.mappings {
            let info = &profile.processes[process as usize];
            let pid = if profile.contents.has_threads { info.pid } else { 1 };
            let ids = pair(pid, pid);
            for mapping in mappings {
                let module = &profile.code.modules[mapping.module as usize];
                let id =
                    module.id.as_ref().and_then(|id| hex::decode(id).ok()).filter(|id| (1..=20).contains(&id.len()));
                let mut identity = id.as_ref().map_or(Vec::new(), |id| [&[id.len() as u8, 0, 0, 0], &id[..]].concat());
                identity.resize(24, 0);
                let place = words(&[
                    ids,
                    mapping.range.start,
                    mapping.range.end.saturating_sub(mapping.range.start),
                    mapping.offset,
                ]);
                let (rights, path) = (words(&[pair(5, 2)]), text(module.path.as_os_str().as_bytes()));
                let misc = IN_USER_MODE | id.map_or(0, |_| HAS_BUILD_ID);
                self.add(
                    Some(mapping.time.max(info.start_ns)),
                    (ids, 0),
                    (10, misc),
                    &[&place, &identity, &rights, &path],
                );
            }
        }
        for (&number, stream) in &capture.streams {
            let (cpu, mut running) = (if capture.is_per_cpu { number } else { 0 }, None);
            for &(time, thread) in &stream.switches {
                match (thread.map(|thread| self.ids(thread)), running) {
                    (Some(ids), None) => self.add(Some(time), (ids, cpu), (12, 0), &[&words(&[ids])]),
                    (Some(ids), _) => self.add(Some(time), (ids, cpu), (14, 0), &[]),
                    (None, Some(ids)) => self.add(Some(time), (ids, cpu), (14, SWITCH_OUT), &[]),
                    (None, None) => {}
                }
                running = thread.map(|thread| self.ids(thread)).or(running);
            }
        }
        self.records.sort_by_key(|(time, _)| *time);
    }

    fn info(&self) -> Vec<u8> {
        /// Says that context switches are in records of their own.
        const SWITCH_RECORDS: u64 = 2;
        let (config, is_per_cpu) = (&self.capture.config, u64::from(self.capture.is_per_cpu));
        let time = [1, PMU, TIME_SHIFT, self.factor.max(1), 0, u64::from(self.factor > 0)];
        let modes = [TSC, NO_COMPRESSION, is_per_cpu * SWITCH_RECORDS, 0, is_per_cpu];
        let clocks = [
            MTC,
            MTC_PERIOD,
            config.tsc_ratio.0.into(),
            config.tsc_ratio.1.into(),
            CYC,
            config.nominal_ratio.into(),
            0,
        ];
        record(70, 0, &words(&[&time[..], &modes, &clocks].concat()))
    }

    fn attribute(&self) -> Vec<u8> {
        /// IP, TID, TIME, CPU and IDENTIFIER.
        const FIELDS: u64 = 0x1_0087;
        /// exclude_kernel, exclude_hv and sample_id_all; and context_switch.
        const FLAGS: [u64; 2] = [0x4_0060, 1 << 26];
        let config = &self.capture.config;
        let mtc = if config.tsc_ratio.1 > 0 { MTC | u64::from(config.mtc_period) << 14 & MTC_PERIOD } else { 0 };
        let control = ENABLED | if self.factor > 0 { TSC | mtc } else { 0 };
        let flags = FLAGS[0] | (FLAGS[1] * u64::from(self.capture.is_per_cpu));
        let mut attribute = words(&[pair(PMU as u32, ATTRIBUTE_BYTES as u32), control, 1, FIELDS, 0, flags]);
        attribute.resize(ATTRIBUTE_BYTES, 0);
        attribute
    }
}

fn write(trace: &TraceData, query: &Query, out: &mut dyn Write) -> Result<()> {
    let selection = Selection::focused(trace, query)?;
    let Some(capture) = trace.history()?.capture()? else {
        return Err(Error::Query("this format holds control flow, and the trace has none; record with --flow".into()));
    };
    if !selection.is_everything() {
        return Err(Error::Query("packets cannot be cut to a selection; use perf script's --time and --tid".into()));
    }
    let slope = |(&(tsc, time), &(later_tsc, later_time)): (&(u64, u64), &(u64, u64))| {
        (u128::from(later_time.checked_sub(time)?) << TIME_SHIFT).checked_div((later_tsc - tsc).into())
    };
    let factor = capture.tsc_times.first().zip(capture.tsc_times.last()).and_then(slope).unwrap_or(0) as u64;
    let tsc_by_time = capture.tsc_times.iter().map(|&(tsc, time)| (time, tsc)).collect();
    let mut writer = Writer { profile: &trace.profile, capture: &capture, factor, tsc_by_time, records: Vec::new() };
    writer.add_sideband();

    let mut parts = vec![writer.info()];
    for (index, (&number, stream)) in (0..).zip(&capture.streams) {
        let tid = stream.thread_at(0).map_or(NONE, |thread| (writer.ids(thread) >> 32) as u32);
        let (tid, cpu) = if capture.is_per_cpu { (NONE, number) } else { (tid, NONE) };
        let mut offset = 0;
        for piece in stream.runs.iter().filter(|piece| !piece.bytes.is_empty()) {
            let (size, reference) =
                (piece.bytes.len().next_multiple_of(8), capture.tsc_times.last().map_or(1, |it| it.0));
            let mut part = record(71, 0, &words(&[size as u64, offset, reference, pair(index, tid), cpu.into()]));
            part.extend(piece.bytes.iter().chain(&[0; 8]).take(size));
            parts.push(part);
            // A hole in the offsets says that packets are missing.
            offset += size as u64 + 8;
        }
    }
    // perf decodes what it has as the times of other records pass, so the packets come first.
    parts.extend(writer.records.iter().map(|(_, record)| record.clone()));

    let (entry_bytes, data_bytes) = (ATTRIBUTE_BYTES as u64 + 16, parts.iter().map(|part| part.len() as u64).sum());
    let (attribute_at, data_at) = (HEADER_BYTES + 8, HEADER_BYTES + 8 + entry_bytes);
    let header = words(&[HEADER_BYTES, entry_bytes, attribute_at, entry_bytes, data_at, data_bytes, 0, 0, 0, 0, 0, 0]);
    let head = [b"PERFILE2".to_vec(), header, words(&[EVENT_ID]), writer.attribute(), words(&[HEADER_BYTES, 8])];
    Ok(head.iter().chain(&parts).try_for_each(|part| out.write_all(part))?)
}
