//! What all records share: a header with a kind, flags and a size.

use crate::cursor::Cursor;

/// The kinds of record, named as `PERF_RECORD_*`. Those from 64 up are perf's own, and occur only in files.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const AUX: u32 = 11;
    pub const ITRACE_START: u32 = 12;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_EVENT_TYPE: u32 = 65;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

/// The flags of a record, named as `PERF_RECORD_MISC_*`. The same bit means something else for each kind.
pub mod misc {
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
    /// The samples were dropped on purpose, by a BPF filter.
    pub const LOST_SAMPLES_BPF: u16 = 1 << 15;
}

/// `perf_event_header`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHeader {
    pub kind: u32,
    pub misc: u16,
    /// Of the record with this header. In a file it need not be a multiple of 8.
    pub size: u16,
}

impl RecordHeader {
    pub const BYTES: usize = 8;

    #[inline]
    pub fn read(cursor: &mut Cursor) -> Option<Self> {
        Some(Self { kind: cursor.u32()?, misc: cursor.u16()?, size: cursor.u16()? })
    }

    /// `None` if the size is less than that of the header itself.
    #[inline]
    pub fn body_size(self) -> Option<u64> {
        u64::from(self.size).checked_sub(Self::BYTES as u64)
    }
}

/// A record whose body has not been parsed yet.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: Cursor<'a>,
}

impl Record<'_> {
    /// Whether it has one of the [`misc`] flags.
    #[inline]
    pub fn has_flag(&self, flag: u16) -> bool {
        self.misc & flag != 0
    }

    /// `PERF_RECORD_MISC_CPUMODE_UNKNOWN` counts as user mode.
    #[inline]
    pub fn cpu_mode(&self) -> CpuMode {
        match self.misc & 0b111 {
            0 | 2 => CpuMode::User,
            1 => CpuMode::Kernel,
            _ => CpuMode::Other,
        }
    }
}

/// Whose code an address is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuMode {
    User,
    Kernel,
    /// A hypervisor or a guest, of whose mappings nothing is known.
    Other,
}
