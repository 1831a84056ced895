use super::varint::{put, put_bytes, take, take_bytes, take_u32};
use super::{Malformed, ModuleId, ProcessId, StackId, ThreadId};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ThreadState {
    /// Also before its start, and while nothing is known of it.
    #[default]
    Ended,
    Running,
    /// It left the CPU to wait for something.
    Blocked,
    /// It was taken off the CPU although it could go on.
    Preempted,
}

impl ThreadState {
    const ALL: [Self; 4] = [Self::Ended, Self::Running, Self::Blocked, Self::Preempted];
}

/// The rare events. Each is stored with its length, so a reader skips kinds and trailing fields that it does not know.
///
/// Names and paths are bytes, as on Linux. Arguments in a command line are separated by NUL.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Start {
        command: Vec<u8>,
        host: Vec<u8>,
        unix_ns: u64,
    },
    /// Defines the next module. `id` is a build id in hexadecimal, `sha256-` and a hash of the content, or empty.
    Module {
        path: Vec<u8>,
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
    /// The process exited or called exec.
    ProcessEnd {
        process: ProcessId,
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
    /// Whose the anonymous resident bytes of one process are, as of now.
    Census {
        process: ProcessId,
        allocator: u64,
        mappings: u64,
        other: u64,
    },
    Diagnostic {
        code: Vec<u8>,
        message: Vec<u8>,
        data_missing: bool,
    },
    Exited {
        code: u32,
    },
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
    /// From the module's symbol table, for a reader that does not have its file.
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
    FlowData {
        stream: u32,
        follows_loss: bool,
        packets: Vec<u8>,
    },
}

/// What a decoder must know of the CPU and of how it traced.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlowSetup {
    /// The packets come from single-stepping: each thread has a stream, and all times count instructions.
    pub is_stepped: bool,
    /// Family, model and stepping.
    pub cpu: [u32; 3],
    pub mtc_period: u32,
    /// TSC ticks, and crystal ticks in the same time.
    pub tsc_ratio: [u32; 2],
    pub nominal_ratio: u32,
    /// The event's `config`, whose bits are those of the CPU's control register.
    pub control: u64,
}

impl Record {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let mut body = Vec::new();
        let mut fields = |kind: u8, numbers: &[u64], texts: &[&[u8]]| {
            out.push(kind);
            numbers.iter().for_each(|&number| put(&mut body, number));
            texts.iter().for_each(|text| put_bytes(&mut body, text));
        };
        match self {
            Self::Start { command, host, unix_ns } => fields(1, &[*unix_ns], &[command, host]),
            Self::Module { path, id } => fields(2, &[], &[path, id]),
            Self::Process { pid, parent, command } => fields(3, &[(*pid).into(), parent.0.into()], &[command]),
            Self::ProcessTitle { process, command } => fields(4, &[process.0.into()], &[command]),
            Self::ProcessEnd { process } => fields(5, &[process.0.into()], &[]),
            Self::Thread { process, tid, name } => fields(6, &[process.0.into(), (*tid).into()], &[name]),
            Self::ThreadName { thread, name } => fields(7, &[thread.0.into()], &[name]),
            Self::Map { address, length, stack } => fields(8, &[*address, *length, stack.0.into()], &[]),
            Self::Unmap { address, length } => fields(9, &[*address, *length], &[]),
            Self::Rss { process, anonymous, file, recorder } => {
                fields(10, &[process.0.into(), *anonymous, *file, *recorder], &[]);
            }
            Self::Census { process, allocator, mappings, other } => {
                fields(25, &[process.0.into(), *allocator, *mappings, *other], &[])
            }
            Self::Diagnostic { code, message, data_missing } => fields(11, &[(*data_missing).into()], &[code, message]),
            Self::Exited { code } => fields(12, &[(*code).into()], &[]),
            Self::Killed { signal } => fields(13, &[(*signal).into()], &[]),
            Self::Heap { sample_bytes } => fields(14, &[*sample_bytes], &[]),
            Self::Cpu { period_ns, event } => fields(15, &[*period_ns], &[event]),
            Self::Waits => fields(16, &[], &[]),
            Self::Sample { stack, weight_ns } => fields(17, &[stack.0.into(), *weight_ns], &[]),
            Self::State { state, stack } => fields(18, &[*state as u64, stack.0.into()], &[]),
            Self::Function { module, start, length, name } => fields(26, &[module.0.into(), *start, *length], &[name]),
            Self::Symbol { module, address, name } => fields(19, &[module.0.into(), *address], &[name]),
            &Self::Flow(FlowSetup {
                is_stepped,
                cpu: [family, model, stepping],
                mtc_period,
                tsc_ratio,
                nominal_ratio,
                control,
            }) => {
                let small =
                    [is_stepped.into(), family, model, stepping, mtc_period, tsc_ratio[0], tsc_ratio[1], nominal_ratio];
                fields(20, &[&small.map(u64::from)[..], &[control]].concat(), &[]);
            }
            Self::FlowTime { tsc, time } => fields(21, &[*tsc, *time], &[]),
            Self::FlowMapping { time, start, length, offset, module, content } => {
                fields(22, &[*time, *start, *length, *offset, module.0.into()], &[content]);
            }
            Self::FlowContext { time, stream, is_running } => {
                fields(23, &[*time, (*stream).into(), (*is_running).into()], &[])
            }
            Self::FlowData { stream, follows_loss, packets } => {
                fields(24, &[(*stream).into(), (*follows_loss).into()], &[packets])
            }
        }
        put_bytes(out, &body);
    }

    /// `None` for a kind that a later release added.
    pub(super) fn decode(input: &mut &[u8]) -> Result<Option<Self>, Malformed> {
        let kind = take(input)?;
        let body = &mut take_bytes(input)?;
        let text = |body: &mut &[u8]| take_bytes(body).map(<[u8]>::to_vec);
        let process = |body: &mut &[u8]| take_u32(body).map(ProcessId);
        Ok(Some(match kind {
            1 => Self::Start { unix_ns: take(body)?, command: text(body)?, host: text(body)? },
            2 => Self::Module { path: text(body)?, id: text(body)? },
            3 => Self::Process { pid: take_u32(body)?, parent: process(body)?, command: text(body)? },
            4 => Self::ProcessTitle { process: process(body)?, command: text(body)? },
            5 => Self::ProcessEnd { process: process(body)? },
            6 => Self::Thread { process: process(body)?, tid: take_u32(body)?, name: text(body)? },
            7 => Self::ThreadName { thread: ThreadId(take_u32(body)?), name: text(body)? },
            8 => Self::Map { address: take(body)?, length: take(body)?, stack: StackId(take_u32(body)?) },
            9 => Self::Unmap { address: take(body)?, length: take(body)? },
            10 => {
                Self::Rss { process: process(body)?, anonymous: take(body)?, file: take(body)?, recorder: take(body)? }
            }
            11 => Self::Diagnostic { data_missing: take(body)? != 0, code: text(body)?, message: text(body)? },
            12 => Self::Exited { code: take_u32(body)? },
            13 => Self::Killed { signal: take_u32(body)? },
            14 => Self::Heap { sample_bytes: take(body)? },
            15 => Self::Cpu { period_ns: take(body)?, event: text(body)? },
            16 => Self::Waits,
            17 => Self::Sample { stack: StackId(take_u32(body)?), weight_ns: take(body)? },
            18 => Self::State {
                state: *ThreadState::ALL.get(take_u32(body)? as usize).ok_or(Malformed)?,
                stack: StackId(take_u32(body)?),
            },
            19 => Self::Symbol { module: ModuleId(take_u32(body)?), address: take(body)?, name: text(body)? },
            20 => Self::Flow(FlowSetup {
                is_stepped: take(body)? != 0,
                cpu: [take_u32(body)?, take_u32(body)?, take_u32(body)?],
                mtc_period: take_u32(body)?,
                tsc_ratio: [take_u32(body)?, take_u32(body)?],
                nominal_ratio: take_u32(body)?,
                control: take(body)?,
            }),
            21 => Self::FlowTime { tsc: take(body)?, time: take(body)? },
            22 => Self::FlowMapping {
                time: take(body)?,
                start: take(body)?,
                length: take(body)?,
                offset: take(body)?,
                module: ModuleId(take_u32(body)?),
                content: text(body)?,
            },
            23 => Self::FlowContext { time: take(body)?, stream: take_u32(body)?, is_running: take(body)? != 0 },
            24 => Self::FlowData { stream: take_u32(body)?, follows_loss: take(body)? != 0, packets: text(body)? },
            25 => Self::Census {
                process: process(body)?,
                allocator: take(body)?,
                mappings: take(body)?,
                other: take(body)?,
            },
            26 => Self::Function {
                module: ModuleId(take_u32(body)?),
                start: take(body)?,
                length: take(body)?,
                name: text(body)?,
            },
            _ => return Ok(None),
        }))
    }
}
