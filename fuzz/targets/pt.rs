//! Fuzzes the Intel PT decoder, and all that follows it.

#![no_main]

use memtrace_format::{Chunk, Encoder, FlowSetup, ModuleId, ProcessId, Record, ThreadId, Writer};

/// A PSB, and a header that says that 64-bit code runs at 0x1000.
const START: &[u8] = b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x99\x01\x3d\x00\x10\x02\x23";

// The input is settings, code and packets, which go through the decoder and on to every query.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[flags, model, period, code_length], rest)) = bytes.split_first_chunk() else { return };
    let (code, packets) = rest.split_at(rest.len().min(code_length.into()));
    let setup = FlowSetup {
        is_stepped: flags & 1 != 0,
        cpu: [6, model.into(), 0],
        mtc_period: period.into(),
        tsc_ratio: [284, 2],
        nominal_ratio: (flags >> 1).into(),
        control: 0,
    };
    let mut file = Vec::new();
    let mut encoder = Encoder::default();
    let mut writer = Writer::new(&mut file).unwrap();
    encoder.record(&Record::Flow(setup));
    encoder.record(&Record::Module { path: b"[code]".into(), id: Vec::new() });
    encoder.record(&Record::Process { pid: 1, parent: ProcessId(0), command: Vec::new() });
    encoder.record(&Record::Thread { process: ProcessId(1), tid: 1, name: Vec::new() });
    encoder.switch_to(ThreadId(1));
    for record in [
        Record::FlowTime { tsc: 0, time: 0 },
        Record::FlowTime { tsc: 3, time: 1 },
        Record::FlowMapping {
            time: 0,
            start: 0x1000,
            length: 256,
            offset: 0,
            module: ModuleId(1),
            content: code.into(),
        },
        Record::FlowContext { time: 0, stream: 0, is_running: true },
        Record::FlowData { stream: 0, follows_loss: false, packets: [START, packets].concat() },
    ] {
        encoder.record(&record);
    }
    writer.write(&mut encoder.swap_chunk(Chunk::default())).unwrap();
    writer.finish().unwrap();
    memtrace_fuzz::exercise("mtrace", &file);
});
