//! The events that are too rare to need a compact coding.

use crate::ids::{ModuleId, ProcessId, StackId, ThreadId};
use crate::snapshot::{Area, SnapshotList};

/// Each is stored as its number.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ThreadState {
    /// A thread is also in this state before its start, and while nothing is known of it.
    #[default]
    Ended = 0,
    Running = 1,
    /// It left the CPU to wait for something.
    Blocked = 2,
    /// It was taken off the CPU although it could go on.
    Preempted = 3,
}

/// How a program in a process has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProcessEnding {
    /// The recorder could not tell, or was of a release that did not say.
    Unknown,
    Exited,
    /// The process called exec.
    Replaced,
    Killed {
        signal: u32,
    },
}

/// Each record is stored with its length, so a reader skips kinds and trailing fields that it does not know.
///
/// Names and paths are bytes, as on Linux. Arguments in a command line are separated by NUL.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// The recording began.
    Start {
        command: Vec<u8>,
        host: Vec<u8>,
        unix_ns: u64,
    },
    /// What kind of machine was recorded. `architecture` is as `uname -m` prints it.
    Machine {
        architecture: Vec<u8>,
        page_bytes: u64,
    },
    /// Defines the next module. `id` is a build id in hexadecimal, `sha256-` and a hash of the content, or empty.
    Module {
        path: Vec<u8>,
        id: Vec<u8>,
    },
    /// The id of a module that was defined without one, since hashing its content takes time.
    ModuleHash {
        module: ModuleId,
        id: Vec<u8>,
    },
    /// Defines the next process: a fork, or a new program after an exec.
    Process {
        pid: u32,
        parent: ProcessId,
        command: Vec<u8>,
    },
    /// The process rewrote its command line, as servers do to label their workers.
    ProcessTitle {
        process: ProcessId,
        command: Vec<u8>,
    },
    /// The process exited, was killed or called exec.
    ProcessEnd {
        process: ProcessId,
        ending: ProcessEnding,
    },
    /// Defines the next thread.
    Thread {
        process: ProcessId,
        tid: u32,
        name: Vec<u8>,
    },
    ThreadName {
        thread: ThreadId,
        name: Vec<u8>,
    },
    /// The current thread mapped anonymous pages, in place of whatever was there.
    Map {
        address: u64,
        length: u64,
        stack: StackId,
    },
    /// The current thread unmapped pages, which need not all have been mapped.
    Unmap {
        address: u64,
        length: u64,
    },
    /// Resident bytes of one process, in three parts that do not overlap.
    Rss {
        process: ProcessId,
        anonymous: u64,
        file: u64,
        recorder: u64,
    },
    /// Splits the anonymous resident bytes of one process into the allocator's, direct mappings and the rest.
    RssBreakdown {
        process: ProcessId,
        allocator: u64,
        mappings: u64,
        other: u64,
    },
    /// Follows a breakdown, for each of the few stacks whose direct mappings have most resident anonymous bytes.
    /// `address` lies in one of that stack's mappings.
    ResidentMappings {
        process: ProcessId,
        address: u64,
        bytes: u64,
    },
    /// One process's proportional share of its resident bytes, without the recorder's. Of the records of one moment,
    /// those that lower a share come first, so that no sum in between counts a page twice.
    Pss {
        process: ProcessId,
        bytes: u64,
    },
    /// The process that was just defined is a copy of `parent`, and so holds blocks that it has not allocated.
    Fork {
        process: ProcessId,
        parent: ProcessId,
    },
    /// An allocator of the process is recorded through patches, and from the start. A free of a block that the process
    /// has not allocated therefore shows that allocations pass those by.
    Patched {
        process: ProcessId,
    },
    /// Names a location of a script or of generated code, before or after its definition. The file may be empty, and the
    /// line 0.
    ScriptFrame {
        module: ModuleId,
        address: u64,
        line: u32,
        name: Vec<u8>,
        file: Vec<u8>,
    },
    /// The Python type at this address, in the open snapshot of the process.
    SnapshotType {
        process: ProcessId,
        address: u64,
        name: Vec<u8>,
    },
    /// Samples of page faults follow, one for every `period` faults.
    PageFaults {
        period: u64,
    },
    /// The current thread had a page fault, which stands for this many bytes that were touched for the first time.
    Touch {
        stack: StackId,
        bytes: u64,
    },
    /// Something that a reader should know about the quality of the trace.
    Diagnostic {
        code: Vec<u8>,
        message: Vec<u8>,
        data_missing: bool,
    },
    /// The recorded program exited by itself.
    Exited {
        code: u32,
    },
    /// The recorded program was ended by a signal.
    Killed {
        signal: u32,
    },
    /// Heap events follow: all of them, or samples that are `sample_bytes` apart on average.
    Heap {
        sample_bytes: u64,
    },
    /// CPU samples of this perf event follow.
    Cpu {
        period_ns: u64,
        event: Vec<u8>,
    },
    /// Thread states follow.
    Waits,
    /// The current thread spent this much time on a CPU, up to now.
    Sample {
        stack: StackId,
        weight_ns: u64,
    },
    /// What the current thread does from now on. Only a blocked one has a stack.
    State {
        state: ThreadState,
        stack: StackId,
    },
    /// The name of a location that is yet to be defined, for code that has no file.
    Symbol {
        module: ModuleId,
        address: u64,
        name: Vec<u8>,
    },
    /// A function from the module's symbol table, for a reader that does not have its file.
    Function {
        module: ModuleId,
        start: u64,
        length: u64,
        name: Vec<u8>,
    },
    /// Intel PT packets follow.
    Flow(FlowSetup),
    /// The TSC had this value at this time.
    FlowTime {
        tsc: u64,
        time: u64,
    },
    /// Code in the current thread's process: from a module's file at `offset`, or for the vdso, `content`.
    FlowMapping {
        time: u64,
        start: u64,
        length: u64,
        offset: u64,
        module: ModuleId,
        content: Vec<u8>,
    },
    /// From this time a stream is about the current thread, or about none.
    FlowContext {
        time: u64,
        stream: u32,
        is_running: bool,
    },
    /// More packets of a stream, which is a CPU or, when stepped, a thread.
    FlowData {
        stream: u32,
        follows_loss: bool,
        packets: Vec<u8>,
    },
    /// The process stood still for a snapshot, with the blocks that are live now. The snapshot's other records follow,
    /// perhaps much later. With `is_partly_recorded`, the blocks that only the snapshot lists count too.
    Snapshot {
        process: ProcessId,
        is_partly_recorded: bool,
        /// The process was not exiting.
        is_mid_run: bool,
    },
    /// The next part of one of the lists of the process's snapshot.
    SnapshotPart {
        process: ProcessId,
        list: SnapshotList,
        pairs: Vec<u8>,
    },
    /// An area of memory outside the heap. A snapshot's areas come in order of address.
    SnapshotArea {
        process: ProcessId,
        area: Area,
    },
    /// The snapshot is whole. `free_bytes` are those that the allocator keeps, if its heap was walked.
    SnapshotEnd {
        process: ProcessId,
        /// How long the process stood still for it. `None` for a core file.
        pause_ns: Option<u64>,
        free_bytes: Option<u64>,
    },
    /// The file is one segment of a continuous recording. This follows its `Start`.
    Segment(SegmentHeader),
    /// The next `count` allocations are blocks that were live before the segment began.
    Carried {
        count: u64,
    },
    /// The recording goes on in the next segment.
    Continues,
}

/// The ids that a record refers to, so that it can be moved to a file that numbers them otherwise.
#[derive(Default)]
pub struct References<'a> {
    pub module: Option<&'a mut ModuleId>,
    pub stack: Option<&'a mut StackId>,
    pub process: Option<&'a mut ProcessId>,
    /// It may be 0.
    pub parent: Option<&'a mut ProcessId>,
    pub thread: Option<&'a mut ThreadId>,
    /// Whether it is about the current thread.
    pub has_current_thread: bool,
}

impl Record {
    pub fn references(&mut self) -> References<'_> {
        let none = References::default();
        match self {
            Self::ModuleHash { module, .. }
            | Self::ScriptFrame { module, .. }
            | Self::Symbol { module, .. }
            | Self::Function { module, .. } => References { module: Some(module), ..none },
            Self::Process { parent, .. } => References { parent: Some(parent), ..none },
            Self::Fork { process, parent } => References { process: Some(process), parent: Some(parent), ..none },
            Self::ProcessTitle { process, .. }
            | Self::ProcessEnd { process, .. }
            | Self::Thread { process, .. }
            | Self::Rss { process, .. }
            | Self::RssBreakdown { process, .. }
            | Self::ResidentMappings { process, .. }
            | Self::Pss { process, .. }
            | Self::Patched { process }
            | Self::SnapshotType { process, .. }
            | Self::Snapshot { process, .. }
            | Self::SnapshotPart { process, .. }
            | Self::SnapshotEnd { process, .. } => References { process: Some(process), ..none },
            Self::SnapshotArea { process, area } => {
                References { process: Some(process), module: Some(&mut area.module), ..none }
            }
            Self::ThreadName { thread, .. } => References { thread: Some(thread), ..none },
            Self::Map { stack, .. }
            | Self::Touch { stack, .. }
            | Self::Sample { stack, .. }
            | Self::State { stack, .. } => References { stack: Some(stack), has_current_thread: true, ..none },
            Self::FlowMapping { module, .. } => References { module: Some(module), has_current_thread: true, ..none },
            Self::Unmap { .. } | Self::FlowContext { .. } => References { has_current_thread: true, ..none },
            Self::Start { .. }
            | Self::Machine { .. }
            | Self::Module { .. }
            | Self::PageFaults { .. }
            | Self::Diagnostic { .. }
            | Self::Exited { .. }
            | Self::Killed { .. }
            | Self::Heap { .. }
            | Self::Cpu { .. }
            | Self::Waits
            | Self::Flow(_)
            | Self::FlowTime { .. }
            | Self::FlowData { .. }
            | Self::Segment(_)
            | Self::Carried { .. }
            | Self::Continues => none,
        }
    }

    /// Whether it says what kinds of event a file has, which it does once.
    pub fn is_declaration(&self) -> bool {
        matches!(
            self,
            Self::Machine { .. } | Self::Heap { .. } | Self::Cpu { .. } | Self::Waits | Self::PageFaults { .. }
        )
    }
}

/// Where a segment belongs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SegmentHeader {
    /// A random id that all segments of one recording share.
    pub series: Vec<u8>,
    /// From 0.
    pub number: u64,
    /// The time from the start of the recording to that of the segment.
    pub offset_ns: u64,
    /// Each is `KEY=VALUE`, and NUL separates them.
    pub labels: Vec<u8>,
}

/// What a decoder must know of the CPU and of how it traced.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlowSetup {
    /// The packets come from single-stepping: each thread has a stream, and all times count instructions.
    pub is_stepped: bool,
    /// Family, model and stepping.
    pub cpu: [u32; 3],
    /// An MTC packet comes every 2 to the power of this many ticks of the crystal clock.
    pub mtc_period: u32,
    /// TSC ticks, and crystal ticks in the same time.
    pub tsc_ratio: [u32; 2],
    /// The TSC's frequency in units of 100 MHz.
    pub nominal_ratio: u32,
    /// The event's `config`, whose bits are those of the CPU's control register.
    pub control: u64,
}
