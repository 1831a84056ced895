//! Gathers the Intel PT packets of a perf.data, and the records that say whose they are.

use std::ops::Range;

use memtrace_pt::Config;
use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::header::Header;
use super::machine::{Machine, Placement};
use super::records::kind;
use crate::builder::Builder;
use crate::flow::capture::{Capture, Mapping, Piece};

const INTEL_PT: u32 = 1;
const ANY_CPU: u32 = u32::MAX;
const MISC_IS_EXEC_OR_OUT: u16 = 1 << 13;
const AUX_IS_TRUNCATED: u64 = 1;

/// The places of AUXTRACE_INFO's numbers. A "bit" is a mask for the event's config.
mod info {
    pub const PMU: usize = 0;
    pub const TIME_SHIFT: usize = 1;
    pub const TIME_FACTOR: usize = 2;
    pub const TIME_ZERO: usize = 3;
    pub const HAS_TIME_ZERO: usize = 4;
    pub const TSC_BIT: usize = 5;
    pub const IS_SNAPSHOT: usize = 8;
    pub const IS_PER_CPU: usize = 9;
    pub const MTC_PERIOD_BITS: usize = 11;
    pub const TSC_TICKS: usize = 12;
    pub const CRYSTAL_TICKS: usize = 13;
    pub const NOMINAL_RATIO: usize = 15;
}

/// Times are perf's until the end.
pub struct Auxtrace {
    numbers: Vec<u64>,
    capture: Capture,
    /// A whole TSC value from the time of the recording.
    reference: u64,
    /// By stream: the part of the kernel's buffer that its last payload covered.
    last_payloads: FxHashMap<u32, Range<u64>>,
    /// The streams of the times that the kernel had to stop tracing.
    truncations: Vec<u32>,
}

fn mapping_of(time: u64, (range, placement): (&Range<u64>, &Placement)) -> Option<Mapping> {
    let offset = range.start.wrapping_add(placement.shift);
    (!placement.is_generated).then(|| Mapping { time, range: range.clone(), offset, module: placement.module.0 })
}

impl Auxtrace {
    /// `None` for another kind of hardware trace.
    pub fn new(mut body: Bytes) -> Option<Self> {
        (body.u32()? == INTEL_PT).then(|| body.u32())??;
        let numbers: Vec<u64> = body.words().chain([0; 17]).collect();
        let capture = Capture { is_per_cpu: numbers[info::IS_PER_CPU] != 0, ..Capture::default() };
        Some(Self { numbers, capture, reference: 0, last_payloads: FxHashMap::default(), truncations: Vec::new() })
    }

    pub fn take_packets(&mut self, mut body: Bytes) -> Option<()> {
        let (size, offset, reference) = (body.u64()?, body.u64()?, body.u64()?);
        let (_, tid, cpu) = (body.u32()?, body.u32()?, body.u32()?);
        let bytes = body.rest.get(body.rest.len().checked_sub(usize::try_from(size).ok()?)?..)?;
        let number = if self.capture.is_per_cpu && cpu != ANY_CPU { cpu } else { tid };
        let stream = self.capture.streams.entry(number).or_default();
        self.reference = self.reference.max(reference);

        let last = self.last_payloads.insert(number, offset..offset.saturating_add(size));
        let known =
            last.filter(|last| (last.start..=last.end).contains(&offset)).map(|last| (last.end - offset) as usize);
        match (known, stream.pieces.last_mut()) {
            // perf pads each payload to 8 bytes, even in the middle of a packet, and snapshots may overlap.
            (Some(known), Some(piece)) => piece.bytes.truncate(piece.bytes.len().saturating_sub(known)),
            (_, last) => {
                let follows_loss = last.is_some() && self.numbers[info::IS_SNAPSHOT] == 0;
                stream.pieces.push(Piece { follows_loss, bytes: Vec::new() });
            }
        }
        stream.append(bytes, false);
        Some(())
    }

    /// After the machine has taken the same record.
    pub fn take_sideband(
        &mut self,
        time: u64,
        (kind, misc, mut body): (u32, u16, Bytes),
        header: &Header,
        machine: &mut Machine,
        builder: &mut Builder,
    ) -> Option<()> {
        let (ids, cpu) =
            header.attribute_of(body, false).map(|index| header.attributes[index].origin_in(body)).unwrap_or_default();
        let is_flagged = misc & MISC_IS_EXEC_OR_OUT != 0;
        let stream = |tid: u32| if self.capture.is_per_cpu { cpu } else { Some(tid) };
        match kind {
            kind::MMAP | kind::MMAP2 => {
                let (pid, _, start) = (body.u32()?, body.u32()?, body.u64()?);
                let mappings = self.capture.mappings.get_mut(&machine.process_id(pid)?.0)?;
                mappings.extend(machine.space_of(pid).get_key_value(&start).and_then(|it| mapping_of(time, it)));
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE if is_flagged => {
                self.capture
                    .streams
                    .entry(cpu.filter(|_| self.capture.is_per_cpu)?)
                    .or_default()
                    .contexts
                    .push((time, None));
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => self.run(time, stream(ids?.1)?, ids?, machine, builder),
            kind::ITRACE_START | kind::COMM if kind == kind::ITRACE_START || is_flagged => {
                let ids = (body.u32()?, body.u32()?);
                self.run(time, stream(ids.1)?, ids, machine, builder);
            }
            kind::AUX => {
                let is_truncated = body.words().nth(2)? & AUX_IS_TRUNCATED != 0;
                self.truncations.extend(stream(ids?.1).filter(|_| is_truncated));
            }
            _ => {}
        }
        Some(())
    }

    fn run(&mut self, time: u64, stream: u32, (pid, tid): (u32, u32), machine: &mut Machine, builder: &mut Builder) {
        let thread = machine.thread(pid, tid, builder);
        let known = || machine.space_of(pid).iter().filter_map(|it| mapping_of(0, it)).collect();
        self.capture.mappings.entry(builder.thread_info(thread).map_or(0, |it| it.process.0)).or_insert_with(known);
        self.capture.streams.entry(stream).or_default().contexts.push((time, Some(thread.0)));
    }

    /// `origin` is perf's time of the start of the trace.
    pub fn finish(mut self, origin: u64, header: &Header, machine: &mut Machine, builder: &mut Builder) -> Capture {
        let unknown = self.capture.streams.iter().filter(|(_, it)| it.contexts.is_empty() && !self.capture.is_per_cpu);
        for tid in unknown.map(|(tid, _)| *tid).collect::<Vec<_>>() {
            self.run(0, tid, (machine.pid_of(tid), tid), machine, builder);
        }
        let Self { numbers, mut capture, reference, .. } = self;
        for number in self.truncations {
            // Tracing starts again with a PSB, at which the decoder notices that flow is missing.
            capture.streams.entry(number).or_default().pieces.push(Piece { follows_loss: true, bytes: Vec::new() });
        }
        let contexts = capture.streams.values_mut().flat_map(|stream| &mut stream.contexts).map(|(time, _)| time);
        let times = contexts.chain(capture.mappings.values_mut().flatten().map(|mapping| &mut mapping.time));
        times.for_each(|time| *time = time.saturating_sub(origin));

        let control =
            header.attributes.iter().find(|it| u64::from(it.kind) == numbers[info::PMU]).map_or(0, |it| it.config);
        let cpu: Vec<u32> =
            header.cpu_id.split([',', '-']).skip(1).map(|it| it.parse().unwrap_or(0)).chain([0; 3]).collect();
        let period_bits = numbers[info::MTC_PERIOD_BITS];
        capture.config = Config {
            family: cpu[0],
            model: cpu[1],
            stepping: cpu[2],
            mtc_period: (control & period_bits).checked_shr(period_bits.trailing_zeros()).unwrap_or(0) as u8,
            tsc_ratio: (numbers[info::TSC_TICKS] as u32, numbers[info::CRYSTAL_TICKS] as u32),
            nominal_ratio: numbers[info::NOMINAL_RATIO] as u8,
            ..Config::default()
        };
        if numbers[info::HAS_TIME_ZERO] != 0 && control & numbers[info::TSC_BIT] != 0 {
            let scaled = |tsc: u64| {
                ((u128::from(tsc) * u128::from(numbers[info::TIME_FACTOR])) >> (numbers[info::TIME_SHIFT] % 64)) as u64
            };
            let time = |tsc: u64| numbers[info::TIME_ZERO].wrapping_add(scaled(tsc)).wrapping_sub(origin);
            // The line is the same through any two points, but these must not lie before the origin.
            let base = (0..62)
                .map(|bit| reference.wrapping_add(1 << bit))
                .find(|&tsc| (time(tsc) as i64) >= 0)
                .unwrap_or(reference);
            capture.anchors = [base, base.wrapping_add(1 << 40)].map(|tsc| (tsc, time(tsc))).into();
        }
        capture
    }
}
