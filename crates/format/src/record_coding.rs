//! Stores a [`Record`] as its kind, the length of its body, and the body: first all its numbers, then all its texts.

use crate::error::Malformed;
use crate::ids::{ModuleId, ProcessId, StackId, ThreadId};
use crate::record::{FlowSetup, ProcessEnding, Record, SegmentHeader, ThreadState};
use crate::snapshot::{Area, AreaKind, SnapshotList};
use crate::varint::{put, put_bytes, take, take_bytes, take_u32};

// The kinds. A released number never changes its meaning.
const START: u64 = 1;
const MODULE: u64 = 2;
const PROCESS: u64 = 3;
const PROCESS_TITLE: u64 = 4;
const PROCESS_END: u64 = 5;
const THREAD: u64 = 6;
const THREAD_NAME: u64 = 7;
const MAP: u64 = 8;
const UNMAP: u64 = 9;
const RSS: u64 = 10;
const DIAGNOSTIC: u64 = 11;
const EXITED: u64 = 12;
const KILLED: u64 = 13;
const HEAP: u64 = 14;
const CPU: u64 = 15;
const WAITS: u64 = 16;
const SAMPLE: u64 = 17;
const STATE: u64 = 18;
const SYMBOL: u64 = 19;
const FLOW: u64 = 20;
const FLOW_TIME: u64 = 21;
const FLOW_MAPPING: u64 = 22;
const FLOW_CONTEXT: u64 = 23;
const FLOW_DATA: u64 = 24;
const RSS_BREAKDOWN: u64 = 25;
const FUNCTION: u64 = 26;
const PSS: u64 = 27;
const FORK: u64 = 28;
const RESIDENT_MAPPINGS: u64 = 29;
const MODULE_HASH: u64 = 30;
const SNAPSHOT: u64 = 31;
const SNAPSHOT_PART: u64 = 32;
const SNAPSHOT_AREA: u64 = 33;
const SNAPSHOT_END: u64 = 34;
const PATCHED: u64 = 35;
const PAGE_FAULTS: u64 = 36;
const TOUCH: u64 = 37;
const SCRIPT_FRAME: u64 = 38;
const SNAPSHOT_TYPE: u64 = 39;
const SEGMENT: u64 = 40;
const CARRIED: u64 = 41;
const CONTINUES: u64 = 42;
const MACHINE: u64 = 43;

pub fn encode(record: &Record, out: &mut Vec<u8>) {
    let mut write = |kind: u64, numbers: &[u64], texts: &[&[u8]]| {
        let mut body = Vec::new();
        for &number in numbers {
            put(&mut body, number);
        }
        for text in texts {
            put_bytes(&mut body, text);
        }
        put(out, kind);
        put_bytes(out, &body);
    };
    match record {
        Record::Start { unix_ns, command, host } => write(START, &[*unix_ns], &[command, host]),
        Record::Module { path, id } => write(MODULE, &[], &[path, id]),
        Record::ModuleHash { module, id } => write(MODULE_HASH, &[module.0.into()], &[id]),
        Record::Process { pid, parent, command } => write(PROCESS, &[(*pid).into(), parent.0.into()], &[command]),
        Record::ProcessTitle { process, command } => write(PROCESS_TITLE, &[process.0.into()], &[command]),
        Record::ProcessEnd { process, ending } => {
            let [how, signal] = ending_numbers(*ending);
            write(PROCESS_END, &[process.0.into(), how, signal], &[])
        }
        Record::Thread { process, tid, name } => write(THREAD, &[process.0.into(), (*tid).into()], &[name]),
        Record::ThreadName { thread, name } => write(THREAD_NAME, &[thread.0.into()], &[name]),
        Record::Map { address, length, stack } => write(MAP, &[*address, *length, stack.0.into()], &[]),
        Record::Unmap { address, length } => write(UNMAP, &[*address, *length], &[]),
        Record::Rss { process, anonymous, file, recorder } => {
            write(RSS, &[process.0.into(), *anonymous, *file, *recorder], &[])
        }
        Record::Diagnostic { data_missing, code, message } => {
            write(DIAGNOSTIC, &[(*data_missing).into()], &[code, message])
        }
        Record::Exited { code } => write(EXITED, &[(*code).into()], &[]),
        Record::Killed { signal } => write(KILLED, &[(*signal).into()], &[]),
        Record::Heap { sample_bytes } => write(HEAP, &[*sample_bytes], &[]),
        Record::Machine { architecture, page_bytes } => write(MACHINE, &[*page_bytes], &[architecture]),
        Record::Cpu { period_ns, event } => write(CPU, &[*period_ns], &[event]),
        Record::Waits => write(WAITS, &[], &[]),
        Record::Sample { stack, weight_ns } => write(SAMPLE, &[stack.0.into(), *weight_ns], &[]),
        Record::State { state, stack } => write(STATE, &[*state as u64, stack.0.into()], &[]),
        Record::Symbol { module, address, name } => write(SYMBOL, &[module.0.into(), *address], &[name]),
        Record::Flow(setup) => write(FLOW, &flow_setup_numbers(setup), &[]),
        Record::FlowTime { tsc, time } => write(FLOW_TIME, &[*tsc, *time], &[]),
        Record::FlowMapping { time, start, length, offset, module, content } => {
            write(FLOW_MAPPING, &[*time, *start, *length, *offset, module.0.into()], &[content])
        }
        Record::FlowContext { time, stream, is_running } => {
            write(FLOW_CONTEXT, &[*time, (*stream).into(), (*is_running).into()], &[])
        }
        Record::FlowData { stream, follows_loss, packets } => {
            write(FLOW_DATA, &[(*stream).into(), (*follows_loss).into()], &[packets])
        }
        Record::RssBreakdown { process, allocator, mappings, other } => {
            write(RSS_BREAKDOWN, &[process.0.into(), *allocator, *mappings, *other], &[])
        }
        Record::Function { module, start, length, name } => {
            write(FUNCTION, &[module.0.into(), *start, *length], &[name])
        }
        Record::ResidentMappings { process, address, bytes } => {
            write(RESIDENT_MAPPINGS, &[process.0.into(), *address, *bytes], &[])
        }
        Record::Pss { process, bytes } => write(PSS, &[process.0.into(), *bytes], &[]),
        Record::ScriptFrame { module, address, line, name, file } => {
            write(SCRIPT_FRAME, &[module.0.into(), *address, (*line).into()], &[name, file]);
        }
        Record::SnapshotType { process, address, name } => write(SNAPSHOT_TYPE, &[process.0.into(), *address], &[name]),
        Record::Patched { process } => write(PATCHED, &[process.0.into()], &[]),
        Record::PageFaults { period } => write(PAGE_FAULTS, &[*period], &[]),
        Record::Touch { stack, bytes } => write(TOUCH, &[stack.0.into(), *bytes], &[]),
        Record::Fork { process, parent } => write(FORK, &[process.0.into(), parent.0.into()], &[]),
        Record::Snapshot { process, is_partly_recorded, is_mid_run } => {
            write(SNAPSHOT, &[process.0.into(), (*is_partly_recorded).into(), (*is_mid_run).into()], &[])
        }
        Record::SnapshotPart { process, list, pairs } => {
            write(SNAPSHOT_PART, &[process.0.into(), *list as u64], &[pairs])
        }
        Record::SnapshotArea { process, area: Area { kind, range, module, base, thread_name } } => {
            let numbers = [process.0.into(), *kind as u64, range.start, range.end, module.0.into(), *base];
            write(SNAPSHOT_AREA, &numbers, &[thread_name])
        }
        Record::SnapshotEnd { process, pause_ns, free_bytes } => {
            let [pause, free] =
                [pause_ns, free_bytes].map(|number| number.map_or(0, |number| number.saturating_add(1)));
            write(SNAPSHOT_END, &[process.0.into(), pause, free], &[])
        }
        Record::Segment(SegmentHeader { series, number, offset_ns, labels }) => {
            write(SEGMENT, &[*number, *offset_ns], &[series, labels])
        }
        Record::Carried { count } => write(CARRIED, &[*count], &[]),
        Record::Continues => write(CONTINUES, &[], &[]),
    }
}

/// Returns `None` for a kind that a later release added. Fields are read in the order in which they are written here.
pub fn decode(input: &mut &[u8]) -> Result<Option<Record>, Malformed> {
    let kind = take(input)?;
    let body = &mut take_bytes(input)?;
    Ok(Some(match kind {
        START => Record::Start { unix_ns: take(body)?, command: take_text(body)?, host: take_text(body)? },
        MODULE => Record::Module { path: take_text(body)?, id: take_text(body)? },
        MODULE_HASH => Record::ModuleHash { module: ModuleId(take_u32(body)?), id: take_text(body)? },
        PROCESS => {
            Record::Process { pid: take_u32(body)?, parent: ProcessId(take_u32(body)?), command: take_text(body)? }
        }
        PROCESS_TITLE => Record::ProcessTitle { process: ProcessId(take_u32(body)?), command: take_text(body)? },
        PROCESS_END => Record::ProcessEnd { process: ProcessId(take_u32(body)?), ending: take_ending(body)? },
        THREAD => Record::Thread { process: ProcessId(take_u32(body)?), tid: take_u32(body)?, name: take_text(body)? },
        THREAD_NAME => Record::ThreadName { thread: ThreadId(take_u32(body)?), name: take_text(body)? },
        MAP => Record::Map { address: take(body)?, length: take(body)?, stack: StackId(take_u32(body)?) },
        UNMAP => Record::Unmap { address: take(body)?, length: take(body)? },
        RSS => Record::Rss {
            process: ProcessId(take_u32(body)?),
            anonymous: take(body)?,
            file: take(body)?,
            recorder: take(body)?,
        },
        DIAGNOSTIC => {
            Record::Diagnostic { data_missing: take_bool(body)?, code: take_text(body)?, message: take_text(body)? }
        }
        EXITED => Record::Exited { code: take_u32(body)? },
        KILLED => Record::Killed { signal: take_u32(body)? },
        HEAP => Record::Heap { sample_bytes: take(body)? },
        MACHINE => Record::Machine { page_bytes: take(body)?, architecture: take_text(body)? },
        CPU => Record::Cpu { period_ns: take(body)?, event: take_text(body)? },
        WAITS => Record::Waits,
        SAMPLE => Record::Sample { stack: StackId(take_u32(body)?), weight_ns: take(body)? },
        STATE => Record::State { state: take_state(body)?, stack: StackId(take_u32(body)?) },
        SYMBOL => Record::Symbol { module: ModuleId(take_u32(body)?), address: take(body)?, name: take_text(body)? },
        FLOW => Record::Flow(take_flow_setup(body)?),
        FLOW_TIME => Record::FlowTime { tsc: take(body)?, time: take(body)? },
        FLOW_MAPPING => Record::FlowMapping {
            time: take(body)?,
            start: take(body)?,
            length: take(body)?,
            offset: take(body)?,
            module: ModuleId(take_u32(body)?),
            content: take_text(body)?,
        },
        FLOW_CONTEXT => {
            Record::FlowContext { time: take(body)?, stream: take_u32(body)?, is_running: take_bool(body)? }
        }
        FLOW_DATA => {
            Record::FlowData { stream: take_u32(body)?, follows_loss: take_bool(body)?, packets: take_text(body)? }
        }
        RSS_BREAKDOWN => Record::RssBreakdown {
            process: ProcessId(take_u32(body)?),
            allocator: take(body)?,
            mappings: take(body)?,
            other: take(body)?,
        },
        FUNCTION => Record::Function {
            module: ModuleId(take_u32(body)?),
            start: take(body)?,
            length: take(body)?,
            name: take_text(body)?,
        },
        RESIDENT_MAPPINGS => {
            Record::ResidentMappings { process: ProcessId(take_u32(body)?), address: take(body)?, bytes: take(body)? }
        }
        PSS => Record::Pss { process: ProcessId(take_u32(body)?), bytes: take(body)? },
        SCRIPT_FRAME => Record::ScriptFrame {
            module: ModuleId(take_u32(body)?),
            address: take(body)?,
            line: take_u32(body)?,
            name: take_text(body)?,
            file: take_text(body)?,
        },
        SNAPSHOT_TYPE => {
            Record::SnapshotType { process: ProcessId(take_u32(body)?), address: take(body)?, name: take_text(body)? }
        }
        PATCHED => Record::Patched { process: ProcessId(take_u32(body)?) },
        PAGE_FAULTS => Record::PageFaults { period: take(body)? },
        TOUCH => Record::Touch { stack: StackId(take_u32(body)?), bytes: take(body)? },
        FORK => Record::Fork { process: ProcessId(take_u32(body)?), parent: ProcessId(take_u32(body)?) },
        SNAPSHOT => Record::Snapshot {
            process: ProcessId(take_u32(body)?),
            is_partly_recorded: take_bool(body)?,
            is_mid_run: !body.is_empty() && take_bool(body)?,
        },
        SNAPSHOT_PART => {
            let process = ProcessId(take_u32(body)?);
            let Some(&list) = SnapshotList::ALL.get(take_u32(body)? as usize) else { return Ok(None) };
            Record::SnapshotPart { process, list, pairs: take_text(body)? }
        }
        SNAPSHOT_AREA => Record::SnapshotArea { process: ProcessId(take_u32(body)?), area: take_area(body)? },
        SNAPSHOT_END => Record::SnapshotEnd {
            process: ProcessId(take_u32(body)?),
            pause_ns: take(body)?.checked_sub(1),
            free_bytes: take(body)?.checked_sub(1),
        },
        SEGMENT => Record::Segment(SegmentHeader {
            number: take(body)?,
            offset_ns: take(body)?,
            series: take_text(body)?,
            labels: take_text(body)?,
        }),
        CARRIED => Record::Carried { count: take(body)? },
        CONTINUES => Record::Continues,
        _ => return Ok(None),
    }))
}

/// An area of a kind that a later release has added still has roots.
fn take_area(body: &mut &[u8]) -> Result<Area, Malformed> {
    Ok(Area {
        kind: AreaKind::ALL.get(take_u32(body)? as usize).copied().unwrap_or(AreaKind::Mapping),
        range: take(body)?..take(body)?,
        module: ModuleId(take_u32(body)?),
        base: take(body)?,
        thread_name: take_text(body)?,
    })
}

fn flow_setup_numbers(setup: &FlowSetup) -> [u64; 9] {
    let [family, model, stepping] = setup.cpu.map(u64::from);
    let [tsc_ticks, crystal_ticks] = setup.tsc_ratio.map(u64::from);
    [
        setup.is_stepped.into(),
        family,
        model,
        stepping,
        setup.mtc_period.into(),
        tsc_ticks,
        crystal_ticks,
        setup.nominal_ratio.into(),
        setup.control,
    ]
}

fn take_flow_setup(body: &mut &[u8]) -> Result<FlowSetup, Malformed> {
    Ok(FlowSetup {
        is_stepped: take_bool(body)?,
        cpu: [take_u32(body)?, take_u32(body)?, take_u32(body)?],
        mtc_period: take_u32(body)?,
        tsc_ratio: [take_u32(body)?, take_u32(body)?],
        nominal_ratio: take_u32(body)?,
        control: take(body)?,
    })
}

fn ending_numbers(ending: ProcessEnding) -> [u64; 2] {
    match ending {
        ProcessEnding::Unknown => [0, 0],
        ProcessEnding::Exited => [1, 0],
        ProcessEnding::Replaced => [2, 0],
        ProcessEnding::Killed { signal } => [3, signal.into()],
    }
}

/// An earlier release has not written these fields, and a later one may know more ways to end.
fn take_ending(body: &mut &[u8]) -> Result<ProcessEnding, Malformed> {
    if body.is_empty() {
        return Ok(ProcessEnding::Unknown);
    }
    Ok(match take(body)? {
        1 => ProcessEnding::Exited,
        2 => ProcessEnding::Replaced,
        3 => ProcessEnding::Killed { signal: take_u32(body)? },
        _ => ProcessEnding::Unknown,
    })
}

fn take_state(body: &mut &[u8]) -> Result<ThreadState, Malformed> {
    let number = take(body)?;
    let states = [ThreadState::Ended, ThreadState::Running, ThreadState::Blocked, ThreadState::Preempted];
    states.into_iter().find(|&state| state as u64 == number).ok_or(Malformed)
}

fn take_bool(body: &mut &[u8]) -> Result<bool, Malformed> {
    Ok(take(body)? != 0)
}

fn take_text(body: &mut &[u8]) -> Result<Vec<u8>, Malformed> {
    take_bytes(body).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_before_texts() {
        let mut bytes = Vec::new();
        encode(&Record::Start { command: b"ls".into(), host: b"h".into(), unix_ns: 300 }, &mut bytes);
        assert_eq!(bytes, b"\x01\x07\xac\x02\x02ls\x01h");
    }

    #[test]
    fn the_end_of_a_process_from_an_earlier_release_has_no_ending() {
        let expected = Record::ProcessEnd { process: ProcessId(2), ending: ProcessEnding::Unknown };
        assert_eq!(decode(&mut &b"\x05\x01\x02"[..]), Ok(Some(expected)));
    }

    #[test]
    fn kinds_and_fields_of_a_later_release_are_skipped() {
        let mut input = &b"\x7f\x02ab\x0c\x03\x05cd"[..];
        assert_eq!(decode(&mut input), Ok(None));
        assert_eq!(decode(&mut input), Ok(Some(Record::Exited { code: 5 })));
        assert!(input.is_empty());
    }
}
