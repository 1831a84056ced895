//! Control flow of a thread whose packets are missing on one CPU and kept on another.

use memtrace_format::{Chunk, Encoder, FlowSetup, ModuleId, ProcessId, Record, ThreadId};
use memtrace_pt::{ExecutionMode, Instruction};

use super::files::{file_of, read};
use crate::Trace;

/// Makes a system call, and starts again.
const CODE: &[u8] = b"\x0f\x05\xeb\xfc";
const BASE: u64 = 0x1000;
const MS: u64 = 1_000_000;

/// A thread's time on one CPU, in milliseconds.
struct Turn {
    thread: u32,
    cpu: u32,
    from: u64,
    to: u64,
    /// The packets before this time are missing.
    kept_from: u64,
    follows_loss: bool,
}

fn turn(cpu: u32, from: u64, to: u64) -> Turn {
    Turn { thread: 1, cpu, from, to, kept_from: from, follows_loss: false }
}

/// A tick of the TSC is a nanosecond, and a thread makes a system call each millisecond.
fn trace_of(turns: &[Turn]) -> Trace {
    let mut encoder = Encoder::default();
    let thread = |tid| Record::Thread { process: ProcessId(1), tid, name: b"app".into() };
    let start = [
        Record::Start { command: b"./app".into(), host: Vec::new(), unix_ns: 0 },
        Record::Flow(FlowSetup::default()),
        Record::FlowTime { tsc: 0, time: 0 },
        Record::FlowTime { tsc: MS, time: MS },
        Record::Module { path: b"[code]".into(), id: Vec::new() },
        Record::Process { pid: 7, parent: ProcessId(0), command: Vec::new() },
        thread(7),
        thread(8),
    ];
    for record in &start {
        encoder.record(record);
    }
    encoder.switch_to(ThreadId(1));
    let content = CODE.into();
    encoder.record(&Record::FlowMapping { time: 0, start: BASE, length: 4, offset: 0, module: ModuleId(1), content });

    let instruction =
        |offset: u64| Instruction::decode(&CODE[offset as usize..], BASE + offset, ExecutionMode::Bits64).unwrap();
    for turn in turns {
        let mut cpu = memtrace_pt::Encoder::default();
        for time in (turn.kept_from..=turn.to).map(|ms| ms * MS) {
            cpu.step(&instruction(2), Some(BASE), time);
            cpu.step(&instruction(0), None, time);
        }
        let stream = turn.cpu;
        encoder.switch_to(ThreadId(turn.thread));
        encoder.record(&Record::FlowContext { time: turn.from * MS - 100, stream, is_running: true });
        encoder.record(&Record::FlowContext { time: turn.to * MS + 100, stream, is_running: false });
        encoder.record(&Record::FlowData { stream, follows_loss: turn.follows_loss, packets: cpu.take_bytes() });
    }
    let file = file_of([encoder.swap_chunk(Chunk::default())]);
    read(&file).unwrap()
}

/// The milliseconds that count for any function, and the number of gaps.
fn time_and_gaps(trace: &Trace) -> (u64, u64) {
    let flow = trace.summary().flow.as_ref().unwrap();
    (flow.time_ns.unwrap() / MS, flow.gaps)
}

fn messages(trace: &Trace) -> String {
    trace.summary().diagnostics.iter().map(|diagnostic| diagnostic.message.as_str()).collect::<Vec<_>>().join("\n")
}

#[test]
fn overwritten_time_counts_for_no_function() {
    let trace = trace_of(&[turn(0, 1, 2), Turn { kept_from: 9990, ..turn(1, 3, 10_000) }]);
    assert_eq!((time_and_gaps(&trace), trace.summary().complete), ((1 + 10, 1), false));
    let messages = messages(&trace);
    assert!(messages.contains("1 gap where a thread ran on a CPU whose packets were overwritten"), "{messages}");
    assert!(messages.contains("of all CPUs only from 9.99 s on"), "{messages}");
}

#[test]
fn a_turn_that_is_overwritten_whole_is_a_gap_on_the_other_cpu() {
    let overwritten = Turn { kept_from: u64::MAX, ..turn(1, 3, 500) };
    let other_thread = Turn { thread: 2, ..turn(1, 900, 904) };
    let trace = trace_of(&[turn(0, 1, 2), overwritten, turn(0, 600, 602), other_thread]);
    assert_eq!(time_and_gaps(&trace), (1 + 2 + 4, 1));
}

#[test]
fn a_wait_counts_for_its_function_though_another_thread_was_overwritten() {
    let other_thread = Turn { thread: 2, kept_from: 890, ..turn(1, 3, 900) };
    let trace = trace_of(&[turn(0, 1, 2), other_thread, turn(1, 1000, 1001)]);
    assert_eq!((time_and_gaps(&trace), trace.summary().complete), ((1000 + 10, 0), true));
}

#[test]
fn a_snapshot_that_has_not_wrapped_has_nothing_to_report() {
    let trace = trace_of(&[turn(0, 1, 2), turn(1, 9990, 10_000)]);
    assert_eq!(time_and_gaps(&trace), (9999, 0));
    assert!(!messages(&trace).contains("overwrit"), "{}", messages(&trace));
}

#[test]
fn a_turn_on_a_cpu_whose_buffer_was_full_counts_for_no_function() {
    let other_thread = |from, to, follows_loss| Turn { thread: 2, follows_loss, ..turn(1, from, to) };
    let lost = |follows_loss| Turn { kept_from: u64::MAX, follows_loss, ..turn(1, 10, 500) };
    let resumed =
        [turn(0, 1, 2), other_thread(1, 5, false), lost(false), turn(0, 600, 602), other_thread(700, 708, true)];
    assert_eq!(time_and_gaps(&trace_of(&resumed)), (1 + 4 + 2 + 8, 1));
    let never_resumed = [turn(0, 1, 2), other_thread(1, 5, false), lost(true), turn(0, 600, 602)];
    assert_eq!(time_and_gaps(&trace_of(&never_resumed)), (1 + 4 + 2, 1));
}
