//! The records about a hardware trace, whose packets the CPU writes to a separate buffer: the AUX area.

use crate::record::Record;
use crate::sample_id::ThreadIds;

const FLAG_TRUNCATED: u64 = 1;
const FLAG_PARTIAL: u64 = 4;
/// The type of an `AUXTRACE_INFO` record for Intel PT.
const INTEL_PT: u32 = 1;

/// `AUX`: new packets are in the AUX area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aux {
    /// The position after them, counted over all bytes that the area has ever held.
    pub end: u64,
    /// The area was full, and the kernel has switched tracing off.
    pub is_truncated: bool,
    /// The packets have gaps.
    pub is_partial: bool,
}

impl Aux {
    pub fn parse(record: Record) -> Option<Self> {
        let mut body = record.body;
        let offset = body.u64()?;
        let size = body.u64()?;
        let flags = body.u64()?;
        Some(Self {
            end: offset.wrapping_add(size),
            is_truncated: flags & FLAG_TRUNCATED != 0,
            is_partial: flags & FLAG_PARTIAL != 0,
        })
    }
}

/// The thread that tracing has begun to follow, from an `ITRACE_START` record.
pub fn started_thread(record: Record) -> Option<ThreadIds> {
    let mut body = record.body;
    ThreadIds::read(&mut body)
}

/// `AUXTRACE`: packets that perf copied out of an AUX area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auxtrace<'a> {
    /// The position of the packets, counted as in [`Aux::end`].
    pub offset: u64,
    /// For Intel PT, a whole TSC value from the time of the copy.
    pub reference: u64,
    pub tid: u32,
    /// It is `None` for an area that follows one thread.
    pub cpu: Option<u32>,
    pub packets: &'a [u8],
}

impl<'a> Auxtrace<'a> {
    /// The packets follow the record and do not count in its size. The body of `record` must include them.
    pub fn parse(record: Record<'a>) -> Option<Self> {
        let mut body = record.body;
        let size = body.u64()?;
        let offset = body.u64()?;
        let reference = body.u64()?;
        // The index of the area.
        body.skip(4)?;
        let tid = body.u32()?;
        let cpu = Some(body.u32()?).filter(|&cpu| cpu != u32::MAX);
        Some(Self { offset, reference, tid, cpu, packets: body.last(size)?.remaining() })
    }
}

/// `AUXTRACE_INFO` for Intel PT: how the trace was set up. The numbers that an older file lacks are 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntelPtInfo {
    /// Finds the event that traced, by its [`pmu_type`](crate::EventAttribute::pmu_type).
    pub pmu_type: u64,
    pub time_conversion: Option<TimeConversion>,
    /// The bit of that event's `config` that turns TSC packets on.
    pub tsc_mask: u64,
    /// The bits of that event's `config` that hold the MTC period.
    pub mtc_period_mask: u64,
    pub is_snapshot: bool,
    pub is_per_cpu: bool,
    /// So many TSC ticks take as long as `crystal_ticks` of the crystal clock.
    pub tsc_ticks: u64,
    pub crystal_ticks: u64,
    /// The TSC's frequency in units of 100 MHz.
    pub nominal_ratio: u64,
}

impl IntelPtInfo {
    /// Also `None` for another kind of hardware trace.
    pub fn parse(record: Record) -> Option<Self> {
        let mut body = record.body;
        if body.u32()? != INTEL_PT {
            return None;
        }
        body.skip(4)?;
        // The indexes are those of `INTEL_PT_PMU_TYPE` and the rest, in perf's `intel-pt.h`.
        let number = |index| body.words().nth(index).unwrap_or(0);
        let conversion = TimeConversion { shift: number(1), multiplier: number(2), zero: number(3) };
        Some(Self {
            pmu_type: number(0),
            time_conversion: (number(4) != 0).then_some(conversion),
            tsc_mask: number(5),
            is_snapshot: number(8) != 0,
            is_per_cpu: number(9) != 0,
            mtc_period_mask: number(11),
            tsc_ticks: number(12),
            crystal_ticks: number(13),
            nominal_ratio: number(15),
        })
    }
}

/// The kernel's formula from the TSC to perf's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeConversion {
    shift: u64,
    multiplier: u64,
    /// In real files it is close to 2 to the 64, so the sum must wrap.
    zero: u64,
}

impl TimeConversion {
    pub fn time_of(&self, tsc: u64) -> u64 {
        let scaled = (u128::from(tsc) * u128::from(self.multiplier)) >> (self.shift % 64);
        self.zero.wrapping_add(scaled as u64)
    }
}
