//! `perf_event_attr`: what an event counts, and which fields its records have.

use crate::cursor::{ByteOrder, Cursor};

/// The optional fields of a sample, named as `PERF_SAMPLE_*`.
pub mod sample_type {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
}

const TYPE_HARDWARE: u32 = 0;
const TYPE_SOFTWARE: u32 = 1;
const CPU_CLOCK: u64 = 0;
const TASK_CLOCK: u64 = 1;

const FLAG_INHERIT: u64 = 1 << 1;
const FLAG_FREQUENCY: u64 = 1 << 10;
const FLAG_SAMPLE_ID_ALL: u64 = 1 << 18;

// perf's names for the generic events, in the order of their `config`.
const HARDWARE_NAMES: &[&str] = &[
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE_NAMES: &[&str] = &[
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
];

/// The fields of `perf_event_attr` that a reader needs, under the kernel's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventAttribute {
    /// The kernel's `type`: a generic kind of event, or the number of a PMU.
    pub pmu_type: u32,
    pub config: u64,
    /// The events between two samples, or with `is_by_frequency` the samples in a second.
    pub sample_period: u64,
    /// The kernel's `freq`: it keeps changing the period, to reach a rate of samples.
    pub is_by_frequency: bool,
    /// A mask of [`sample_type`] fields.
    pub sample_type: u64,
    pub read_format: u64,
    /// Whether new threads get a copy of the event, with a count of their own.
    pub inherit: bool,
    /// Whether records other than samples end in a [`SampleId`](crate::SampleId).
    pub sample_id_all: bool,
    pub branch_sample_type: u64,
    /// A mask of the registers that a sample holds.
    pub sample_regs_user: u64,
    /// The most frames in a call chain, or 0 for the kernel's own limit.
    pub sample_max_stack: u16,
}

impl EventAttribute {
    /// The struct has grown with the kernel. The fields that an older one lacks are 0.
    pub fn parse(bytes: Cursor) -> Option<Self> {
        let word_at = |offset| bytes.at(offset).and_then(|mut field| field.u64()).unwrap_or(0);
        let flag_bytes = *bytes.at(40)?.remaining().first_chunk::<8>()?;
        let flags = u64::from_le_bytes(match bytes.order() {
            ByteOrder::Little => flag_bytes,
            // A big-endian compiler fills each byte of a bit field from the top.
            ByteOrder::Big => flag_bytes.map(u8::reverse_bits),
        });
        Some(Self {
            pmu_type: bytes.at(0)?.u32()?,
            config: word_at(8),
            sample_period: word_at(16),
            is_by_frequency: flags & FLAG_FREQUENCY != 0,
            sample_type: word_at(24),
            read_format: word_at(32),
            inherit: flags & FLAG_INHERIT != 0,
            sample_id_all: flags & FLAG_SAMPLE_ID_ALL != 0,
            branch_sample_type: word_at(72),
            sample_regs_user: word_at(80),
            sample_max_stack: bytes.at(108).and_then(|mut field| field.u16()).unwrap_or(0),
        })
    }

    /// Whether samples have any of these [`sample_type`] fields.
    #[inline]
    pub fn has(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    /// The size of those of `fields` that samples have. Each must be a field of one word.
    #[inline]
    pub(crate) fn size_of(&self, fields: u64) -> u64 {
        8 * u64::from((self.sample_type & fields).count_ones())
    }

    /// Whether its periods are nanoseconds of CPU time.
    pub fn is_clock(&self) -> bool {
        self.pmu_type == TYPE_SOFTWARE && matches!(self.config, CPU_CLOCK | TASK_CLOCK)
    }

    /// The period of every sample, unless it varies. The kernel turns a clock's frequency into a fixed period.
    #[inline]
    pub fn fixed_period(&self) -> Option<u64> {
        if !self.is_by_frequency {
            Some(self.sample_period)
        } else if self.is_clock() {
            1_000_000_000u64.checked_div(self.sample_period)
        } else {
            None
        }
    }

    /// Whether nothing says how many events a sample stands for, as after `perf record --no-period`.
    #[inline]
    pub fn lacks_periods(&self) -> bool {
        !self.has(sample_type::PERIOD | sample_type::READ) && self.fixed_period().is_none()
    }

    /// A name for an event that its file does not name.
    pub fn default_name(&self) -> String {
        let names = match self.pmu_type {
            TYPE_HARDWARE => HARDWARE_NAMES,
            TYPE_SOFTWARE => SOFTWARE_NAMES,
            _ => &[],
        };
        match names.get(self.config as usize) {
            Some(name) => name.to_string(),
            None => format!("event-{}-{:#x}", self.pmu_type, self.config),
        }
    }
}
