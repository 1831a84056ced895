//! The records that give samples their meaning: mappings, names, forks, context switches and losses.

use crate::record::{Record, kind, misc};
use crate::sample_id::ThreadIds;

/// The longest build id that a record has room for.
const MAX_BUILD_ID_BYTES: usize = 20;

/// `MMAP` or `MMAP2`: a process has mapped something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mmap<'a> {
    pub thread: ThreadIds,
    pub start: u64,
    pub length: u64,
    pub file_offset: u64,
    pub file_id: FileId<'a>,
    pub path: &'a [u8],
    /// The mapping is not executable.
    pub is_data: bool,
}

/// What a record says about a mapped file besides its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileId<'a> {
    /// The older `MMAP` says nothing.
    Unknown,
    Inode(u64),
    /// It may be empty.
    BuildId(&'a [u8]),
}

impl<'a> Mmap<'a> {
    /// The process id of the kernel's own mappings.
    pub const KERNEL_PID: u32 = u32::MAX;

    pub fn parse(record: Record<'a>) -> Option<Self> {
        let mut body = record.body;
        let thread = ThreadIds::read(&mut body)?;
        let start = body.u64()?;
        let length = body.u64()?;
        let file_offset = body.u64()?;
        let mut file_id = FileId::Unknown;
        if record.kind == kind::MMAP2 {
            // These bytes are a size, padding and a build id, or else a device, an inode and its generation.
            let identity = body.take(24)?;
            file_id = if record.has_flag(misc::MMAP_BUILD_ID) {
                let size = usize::from(identity.remaining()[0]).min(MAX_BUILD_ID_BYTES);
                FileId::BuildId(&identity.remaining()[4..4 + size])
            } else {
                FileId::Inode(identity.at(8)?.u64()?)
            };
            // The protection and the flags.
            body.skip(8)?;
        }
        let is_data = record.has_flag(misc::MMAP_DATA);
        Some(Self { thread, start, length, file_offset, file_id, path: body.c_string(), is_data })
    }
}

/// `COMM`: a thread has a new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comm<'a> {
    pub thread: ThreadIds,
    pub name: &'a [u8],
    /// The name comes from an exec, which has also dropped all mappings.
    pub is_exec: bool,
}

impl<'a> Comm<'a> {
    pub fn parse(record: Record<'a>) -> Option<Self> {
        let mut body = record.body;
        let thread = ThreadIds::read(&mut body)?;
        Some(Self { thread, name: body.c_string(), is_exec: record.has_flag(misc::COMM_EXEC) })
    }
}

/// `FORK` or `EXIT`: a thread has started or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub thread: ThreadIds,
    pub parent: ThreadIds,
}

impl Task {
    pub fn parse(record: Record) -> Option<Self> {
        let mut body = record.body;
        let pid = body.u32()?;
        let parent_pid = body.u32()?;
        let tid = body.u32()?;
        let parent_tid = body.u32()?;
        Some(Self { thread: ThreadIds { pid, tid }, parent: ThreadIds { pid: parent_pid, tid: parent_tid } })
    }
}

/// `SWITCH` or `SWITCH_CPU_WIDE`: the thread in the record's [`SampleId`](crate::SampleId) has entered or left a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    In,
    /// It left to wait for something. Before Linux 4.17, every switch out looks like this.
    Blocked,
    Preempted,
}

impl Switch {
    #[inline]
    pub fn of(record: Record) -> Self {
        if !record.has_flag(misc::SWITCH_OUT) {
            Self::In
        } else if record.has_flag(misc::SWITCH_OUT_PREEMPT) {
            Self::Preempted
        } else {
            Self::Blocked
        }
    }
}

/// The count of a `LOST` or `LOST_SAMPLES` record.
pub fn lost_count(record: Record) -> Option<u64> {
    // `LOST` has the event's id first.
    record.body.at(if record.kind == kind::LOST { 8 } else { 0 })?.u64()
}

/// `HEADER_BUILD_ID`, or an entry of a file's table of build ids: the id that a path had while perf ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildId<'a> {
    /// It may be empty.
    pub id: &'a [u8],
    pub path: &'a [u8],
}

impl<'a> BuildId<'a> {
    pub fn parse(record: Record<'a>) -> Option<Self> {
        let mut body = record.body;
        // The process id.
        body.skip(4)?;
        let (id, size) = body.take(24)?.remaining().split_at(MAX_BUILD_ID_BYTES);
        let length = if record.has_flag(misc::BUILD_ID_SIZE) {
            usize::from(size[0]).min(MAX_BUILD_ID_BYTES)
        } else {
            // Older perf pads a short id with zeros.
            id.iter().rposition(|&byte| byte != 0).map_or(0, |last| (last + 1).next_multiple_of(4))
        };
        Some(Self { id: &id[..length], path: body.c_string() })
    }
}
