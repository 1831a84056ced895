//! The trace's Intel PT packets as a perf.data, which `perf script --itrace` decodes.
//!
//! Besides the packets, perf needs the sideband: records that name the threads, place the code, and say which thread
//! ran when. Those are made up from the capture.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use memtrace_model::api::Query;
use memtrace_perf::{RecordHeader, ThreadIds, kind, misc, sample_type};

use super::exporter::Exporter;
use crate::error::{Error, Result};
use crate::profile::{Module, Profile, Thread};
use crate::query::Selection;
use crate::store::TraceData;
use crate::store::capture::{Capture, interpolate};

pub const EXPORTER: Exporter = Exporter {
    label: "perf.data, whole",
    opens_in: "perf script --itrace",
    extension: "perf.data",
    is_available: |summary| summary.flow.is_some(),
    takes_selection: false,
    needs_history: true,
    ..Exporter::new("perf", write)
};

const FILE_HEADER_BYTES: u64 = 104;
const ATTRIBUTE_BYTES: usize = 112;
/// Any number above those of the built-in kinds of event.
const PMU_TYPE: u64 = 8;
const EVENT_ID: u64 = 1;
/// perf's -1, which stands for any thread or any CPU.
const ANY: u32 = u32::MAX;
const TIME_SHIFT: u64 = 30;
const MISC_USER_MODE: u16 = 2;
const MAX_PATH_BYTES: usize = 4095;
const MAX_BUILD_ID_BYTES: usize = 20;

/// The bits of the CPU's control register, which are also those of the event's `config`.
mod control {
    pub const TRACE_AND_BRANCHES: u64 = 1 | 1 << 13;
    pub const CYC: u64 = 1 << 1;
    pub const MTC: u64 = 1 << 9;
    pub const TSC: u64 = 1 << 10;
    pub const NO_RETURN_COMPRESSION: u64 = 1 << 11;
    pub const MTC_PERIOD_SHIFT: u64 = 14;
    pub const MTC_PERIOD: u64 = 15 << MTC_PERIOD_SHIFT;
}

fn write(trace: &TraceData, query: &Query, out: &mut dyn Write) -> Result<()> {
    let selection = Selection::focused(trace, query)?;
    let Some(capture) = trace.history()?.capture()? else {
        return Err(Error::Query("this format holds control flow, and the trace has none; record with --flow".into()));
    };
    if !selection.is_everything() {
        return Err(Error::Query("packets cannot be cut to a selection; use perf script's --time and --tid".into()));
    }
    let clock = PerfClock::new(&capture);
    let mut records = vec![auxtrace_info(&capture, &clock)];
    // perf decodes what it has as the times of other records pass, so the packets come first.
    records.extend(auxtrace_records(&trace.profile, &capture));
    records.extend(sideband_records(&trace.profile, &capture, &clock));

    // The header is followed by the event's one id, then by its attribute with the place of that id, then by the data.
    let ids_section = [FILE_HEADER_BYTES, 8];
    let entry_bytes = ATTRIBUTE_BYTES as u64 + 16;
    let attributes_section = [FILE_HEADER_BYTES + 8, entry_bytes];
    let data_section = [FILE_HEADER_BYTES + 8 + entry_bytes, records.iter().map(|record| record.len() as u64).sum()];
    let no_event_types_or_features = [0; 6];
    out.write_all(b"PERFILE2")?;
    for numbers in [
        &[FILE_HEADER_BYTES, entry_bytes][..],
        &attributes_section,
        &data_section,
        &no_event_types_or_features,
        &[EVENT_ID],
    ] {
        out.write_all(&words(numbers))?;
    }
    for part in [attribute(&capture, &clock), words(&ids_section)].iter().chain(&records) {
        out.write_all(part)?;
    }
    Ok(())
}

fn words(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

/// Two 32-bit fields as one word.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(second) << 32 | u64::from(first)
}

/// The first `max_bytes` of a text, with a NUL, padded to whole words.
fn c_string(text: &[u8], max_bytes: usize) -> Vec<u8> {
    let mut padded = text[..text.len().min(max_bytes)].to_vec();
    padded.resize((padded.len() + 1).next_multiple_of(8), 0);
    padded
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let size = (RecordHeader::BYTES + body.len()) as u16;
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes(), body].concat()
}

/// perf's times are a linear function of the TSC, so the trace's times are first turned back into TSC values.
struct PerfClock {
    /// A TSC value times this, shifted by [`TIME_SHIFT`], is perf's time. It is 0 for a capture without times.
    factor: u64,
    tsc_by_time: Vec<(u64, u64)>,
}

impl PerfClock {
    fn new(capture: &Capture) -> Self {
        let slope = || {
            let (first_tsc, first_time) = *capture.tsc_times.first()?;
            let (last_tsc, last_time) = *capture.tsc_times.last()?;
            (u128::from(last_time.checked_sub(first_time)?) << TIME_SHIFT).checked_div((last_tsc - first_tsc).into())
        };
        let tsc_by_time = capture.tsc_times.iter().map(|&(tsc, time)| (time, tsc)).collect();
        Self { factor: slope().unwrap_or(0) as u64, tsc_by_time }
    }

    fn has_times(&self) -> bool {
        self.factor > 0
    }

    fn perf_time(&self, time: u64) -> u64 {
        let tsc = interpolate(&self.tsc_by_time, time).unwrap_or(0);
        ((u128::from(tsc) * u128::from(self.factor)) >> TIME_SHIFT) as u64
    }
}

/// Formats without ids have 0, which to perf is the idle task, so they get 1.
fn id_for_perf(profile: &Profile, id: u32) -> u32 {
    if profile.contents.has_threads { id } else { 1 }
}

fn thread_ids(profile: &Profile, thread: u32) -> ThreadIds {
    let thread = &profile.threads[thread as usize];
    ThreadIds { pid: id_for_perf(profile, profile.process_of(thread).pid), tid: id_for_perf(profile, thread.tid) }
}

fn attribute(capture: &Capture, clock: &PerfClock) -> Vec<u8> {
    const SAMPLE_PERIOD: u64 = 1;
    const SAMPLE_TYPE: u64 =
        sample_type::IP | sample_type::TID | sample_type::TIME | sample_type::CPU | sample_type::IDENTIFIER;
    const READ_FORMAT: u64 = 0;
    /// `exclude_kernel`, `exclude_hv` and `sample_id_all`.
    const FLAGS: u64 = 1 << 5 | 1 << 6 | 1 << 18;
    const CONTEXT_SWITCH_FLAG: u64 = 1 << 26;

    let mut config = control::TRACE_AND_BRANCHES;
    if clock.has_times() {
        config |= control::TSC;
        let (_, crystal_ticks) = capture.config.tsc_ratio;
        if crystal_ticks > 0 {
            config |= control::MTC
                | (u64::from(capture.config.mtc_period) << control::MTC_PERIOD_SHIFT) & control::MTC_PERIOD;
        }
    }
    let flags = if capture.is_per_cpu { FLAGS | CONTEXT_SWITCH_FLAG } else { FLAGS };
    let type_and_size = pair(PMU_TYPE as u32, ATTRIBUTE_BYTES as u32);
    let mut attribute = words(&[type_and_size, config, SAMPLE_PERIOD, SAMPLE_TYPE, READ_FORMAT, flags]);
    attribute.resize(ATTRIBUTE_BYTES, 0);
    attribute
}

/// Says how the trace was set up, in the order that `memtrace_perf::auxtrace::IntelPtInfo` reads.
fn auxtrace_info(capture: &Capture, clock: &PerfClock) -> Vec<u8> {
    const INTEL_PT: u64 = 1;
    const TIME_ZERO: u64 = 0;
    const IS_SNAPSHOT: u64 = 0;
    const FILTER_LENGTH: u64 = 0;
    // The value 2 says that context switches are in records of their own.
    let switch_records = if capture.is_per_cpu { 2 } else { 0 };
    let (tsc_ticks, crystal_ticks) = capture.config.tsc_ratio;

    let time = [TIME_SHIFT, clock.factor.max(1), TIME_ZERO, clock.has_times().into()];
    let modes = [control::TSC, control::NO_RETURN_COMPRESSION, switch_records, IS_SNAPSHOT, capture.is_per_cpu.into()];
    let mtc = [control::MTC, control::MTC_PERIOD, tsc_ticks.into(), crystal_ticks.into()];
    let cyc = [control::CYC, capture.config.nominal_ratio.into()];
    record(
        kind::AUXTRACE_INFO,
        0,
        &words(&[&[INTEL_PT, PMU_TYPE][..], &time, &modes, &mtc, &cyc, &[FILTER_LENGTH]].concat()),
    )
}

/// One record for each run of packets, which follow it.
fn auxtrace_records(profile: &Profile, capture: &Capture) -> Vec<Vec<u8>> {
    let reference_tsc = capture.tsc_times.last().map_or(1, |(tsc, _)| *tsc);
    let mut records = Vec::new();
    for (index, (&number, stream)) in (0..).zip(&capture.streams) {
        let only_thread = || stream.thread_at(0).map_or(ANY, |thread| thread_ids(profile, thread).tid);
        let (tid, cpu) = if capture.is_per_cpu { (ANY, number) } else { (only_thread(), ANY) };
        let mut offset = 0;
        for run in stream.runs.iter().filter(|run| !run.bytes.is_empty()) {
            let size = run.bytes.len().next_multiple_of(8);
            let mut record =
                record(kind::AUXTRACE, 0, &words(&[size as u64, offset, reference_tsc, pair(index, tid), cpu.into()]));
            record.extend(run.bytes.iter().chain(&[0; 8]).take(size));
            records.push(record);
            // A hole in the offsets says that packets are missing.
            offset += size as u64 + 8;
        }
    }
    records
}

struct SidebandRecord {
    /// On perf's clock.
    time: u64,
    thread: ThreadIds,
    cpu: u32,
    kind: u32,
    misc: u16,
    body: Vec<u8>,
}

/// The names, mappings and context switches, in order of time.
fn sideband_records(profile: &Profile, capture: &Capture, clock: &PerfClock) -> Vec<Vec<u8>> {
    let ids_word = |thread: ThreadIds| words(&[pair(thread.pid, thread.tid)]);
    let mut records = Vec::new();
    for (id, info) in (0..).zip(&profile.threads).skip(1) {
        let thread = thread_ids(profile, id);
        let body = [ids_word(thread), c_string(info.name.as_bytes(), Thread::MAX_COMM_BYTES)].concat();
        records.push(SidebandRecord { time: 0, thread, cpu: 0, kind: kind::COMM, misc: 0, body });
    }
    for (&process, mappings) in &capture.mappings {
        let process = &profile.processes[process as usize];
        let pid = id_for_perf(profile, process.pid);
        let thread = ThreadIds { pid, tid: pid };
        for mapping in mappings {
            let time = clock.perf_time(mapping.time.max(process.start_ns));
            let place =
                words(&[mapping.range.start, mapping.range.end.saturating_sub(mapping.range.start), mapping.offset]);
            let (misc, file) = mapped_file_fields(&profile.code.modules[mapping.module as usize]);
            let body = [ids_word(thread), place, file].concat();
            records.push(SidebandRecord { time, thread, cpu: 0, kind: kind::MMAP2, misc, body });
        }
    }
    for (&number, stream) in &capture.streams {
        let cpu = if capture.is_per_cpu { number } else { 0 };
        let mut last_thread = None;
        for &(time, next_thread) in &stream.switches {
            let (thread, kind, misc, body) = match (last_thread, next_thread.map(|id| thread_ids(profile, id))) {
                (None, Some(first)) => (first, kind::ITRACE_START, 0, ids_word(first)),
                (Some(_), Some(next)) => (next, kind::SWITCH, 0, Vec::new()),
                (Some(last), None) => (last, kind::SWITCH, misc::SWITCH_OUT, Vec::new()),
                (None, None) => continue,
            };
            last_thread = Some(thread);
            records.push(SidebandRecord { time: clock.perf_time(time), thread, cpu, kind, misc, body });
        }
    }
    records.sort_by_key(|record| record.time);

    let encode = |SidebandRecord { time, thread, cpu, kind, misc, body }| {
        record(kind, misc, &[body, ids_word(thread), words(&[time, cpu.into(), EVENT_ID])].concat())
    };
    records.into_iter().map(encode).collect()
}

/// The `misc` bits of an `MMAP2` record, and its fields from the build id on.
fn mapped_file_fields(module: &Module) -> (u16, Vec<u8>) {
    const READ_AND_EXECUTE: u32 = 5;
    const MAP_PRIVATE: u32 = 2;
    let build_id = module.id.as_ref().and_then(|id| hex::decode(id).ok());
    let build_id = build_id.filter(|id| (1..=MAX_BUILD_ID_BYTES).contains(&id.len())).unwrap_or_default();
    let misc = if build_id.is_empty() { MISC_USER_MODE } else { MISC_USER_MODE | misc::MMAP_BUILD_ID };

    let mut fields = [&[build_id.len() as u8, 0, 0, 0], &build_id[..]].concat();
    fields.resize(4 + MAX_BUILD_ID_BYTES, 0);
    fields.extend(words(&[pair(READ_AND_EXECUTE, MAP_PRIVATE)]));
    fields.extend(c_string(module.path.as_os_str().as_bytes(), MAX_PATH_BYTES));
    (misc, fields)
}
