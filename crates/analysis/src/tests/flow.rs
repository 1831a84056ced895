//! Control flow from two CPUs, on one timeline with the heap.

use memtrace_format::{Chunk, Encoder, FlowSetup, ModuleId, ProcessId, Record, StackId, ThreadId};
use memtrace_model::api::Query;
use memtrace_pt::{ExecutionMode, Instruction};

use super::files::{export, file_of, read, save_fuzz_seed};

/// Calls the `ret` at its end, makes a system call, and starts again.
const CODE: &[u8] = b"\xe8\x04\0\0\0\x0f\x05\xeb\xf7\xc3";
const BASE: u64 = 0x1000;
/// The offsets of the instructions of one round, in the order in which they run.
const ROUND: [u64; 4] = [7, 0, 9, 5];
/// The TSC runs at 2 GHz from here.
const FIRST_TSC: u64 = (3 << 56) + 1000;

/// Two threads take turns of 10 µs on two CPUs and swap CPUs each time. The second makes twice as many calls.
fn file(turns: u64, loses_packets: bool) -> Vec<u8> {
    let mut encoder = Encoder::default();
    let thread = |tid| Record::Thread { process: ProcessId(1), tid, name: b"app".into() };
    let start = [
        Record::Start { command: b"./app".into(), host: Vec::new(), unix_ns: 0 },
        Record::Heap { sample_bytes: 0 },
        Record::Flow(FlowSetup::default()),
        Record::FlowTime { tsc: FIRST_TSC, time: 0 },
        Record::FlowTime { tsc: FIRST_TSC + 2000, time: 1000 },
        Record::Module { path: b"[code]".into(), id: Vec::new() },
        Record::Process { pid: 7, parent: ProcessId(0), command: Vec::new() },
        thread(7),
        thread(8),
    ];
    for record in &start {
        encoder.record(record);
    }
    encoder.switch_to(ThreadId(1));
    encoder.record(&Record::FlowMapping {
        time: 0,
        start: BASE,
        length: 4096,
        offset: 0,
        module: ModuleId(1),
        content: CODE.into(),
    });
    encoder.advance_to(15);
    encoder.alloc(0xa000, 100, StackId(0));

    let mut cpus: [memtrace_pt::Encoder; 2] = Default::default();
    for (turn, thread) in (0..turns).flat_map(|turn| [(turn, 1), (turn, 2)]) {
        let stream = (turn + thread) as u32 % 2;
        let time = turn * 10_000;
        let cpu = &mut cpus[stream as usize];
        let follows_loss = loses_packets && (turn, thread) == (2, 1);
        if follows_loss {
            *cpu = Default::default();
        }
        encoder.switch_to(ThreadId(thread as u32));
        encoder.record(&Record::FlowContext { time: time + 100, stream, is_running: true });
        for (step, offset) in (0..4 * thread).zip(ROUND.into_iter().cycle()) {
            let instruction =
                Instruction::decode(&CODE[offset as usize..], BASE + offset, ExecutionMode::Bits64).unwrap();
            cpu.step(
                &instruction,
                Some(BASE + ROUND[(step as usize + 1) % 4]),
                FIRST_TSC + 2 * (time + 50 + step * 100),
            );
        }
        encoder.record(&Record::FlowContext { time: time + 9000, stream, is_running: false });
        encoder.record(&Record::FlowData { stream, follows_loss, packets: cpu.take_bytes() });
    }
    file_of([encoder.swap_chunk(Chunk::default())])
}

fn query(thread: &str, from: &str, to: &str) -> Query {
    Query { thread: Some(thread.into()), from: Some(from.into()), to: Some(to.into()), ..Query::default() }
}

#[test]
fn a_thread_keeps_its_calls_from_cpu_to_cpu() {
    let trace = read(&file(40, false)).unwrap();
    assert!(trace.summary().complete, "{:?}", trace.summary().diagnostics);
    let figures = |query| {
        let summary = trace.summary_of(&query).unwrap();
        (summary.flow.as_ref().unwrap().calls, summary.flow.unwrap().instructions, summary.heap.unwrap().allocations)
    };
    assert_eq!([figures(query("7", "", "")), figures(query("8", "", ""))], [(40, 160, Some(1)), (80, 320, Some(0))]);
    assert_eq!((figures(query("7", "9us", "29us")).0, figures(query("", "20us", "")).2), (2, Some(0)));

    for steps in [1, 10, 4000] {
        let chart = trace.call_chart(&query("8", "", ""), steps).unwrap();
        let [root, calls] = &chart.threads[0].rows[..] else { panic!("{chart:?}") };
        assert_eq!((root.len(), calls.iter().map(|run| run.calls).sum::<u64>()), (1, 80));
        assert!(calls.is_sorted_by(|a, b| a.end_ns <= b.start_ns) && calls.len() <= steps.max(2));
    }
    assert_eq!(trace.timeline_with_bands(&Query::default(), 7, 0).unwrap().calls.unwrap().iter().sum::<u64>(), 120);
}

#[test]
fn a_full_buffer_is_a_gap() {
    let trace = read(&file(4, true)).unwrap();
    assert_eq!((trace.summary().complete, trace.summary().flow.as_ref().unwrap().gaps), (false, 1));
    assert!(trace.summary().diagnostics.iter().any(|diagnostic| diagnostic.message.contains("the buffer was full")));
}

#[test]
fn an_export_names_its_code_and_seeds_the_fuzzers() {
    let own = file(3, false);
    let perf = export(&read(&own).unwrap(), "perf", None).unwrap();
    assert!(
        read(&perf)
            .unwrap()
            .summary()
            .diagnostics
            .iter()
            .any(|diagnostic| diagnostic.message.contains("[code] is not at hand"))
    );
    save_fuzz_seed("flow", &own);
    save_fuzz_seed("perf-pt", &perf);
}
