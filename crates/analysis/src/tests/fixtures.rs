//! One small file for each format and dialect, with what it must read as.

use memtrace_format::{Chunk, Encoder, ModuleId, ProcessId, Record, StackId, ThreadId, Writer};
use prost::encoding::{message, string};

use super::perf_fixtures;
use crate::pprof_messages::{Function, Line, Location, Mapping, Sample, ValueType, field};

pub struct Fixture {
    pub name: &'static str,
    pub bytes: Vec<u8>,
    /// The format and totals, then the stacks of the default metric.
    pub snapshot: &'static [&'static str],
    pub is_text: bool,
    /// Whether every cut can be told from a whole file.
    pub has_end_mark: bool,
}

/// main allocates 100 bytes through `load`, which leak; then 1000 through `parse` with `grow` inlined, freed at once.
const HEAPTRACK: &str = "v 10400 3\nX ./app --fast\nI 1000 100\ns 8 /bin/app\ns 4 main\ns 5 app.c\ns 4 load\ns 5 parse
s 4 grow\ni 10 1 2 3 9\ni 20 1 4\ni 30 1 6 3 2 5 3 5\nt 1 0\nt 2 1\nt 3 1\na 64 2\na 3e8 3\nS b leak:foobar\n+ 0\nc a
R 100\n+ 1\n- 1\nc 14\n\n# strings: 6\n# ips: 3\n";
const HEAPTRACK_0: &str =
    "X ./app\ns /bin/app\ns main\ns load\ni 10 1 2\ni 20 1 3\ni 30 1\nt 1 0\nt 2 1\nt 3 1\n+ 64 2 a000
+ 3e8 3 b000\n- b000\n- dead\n\n# strings: 3\n# ips: 3\n";
const HEAPTRACK_RAW: &str = "v 10400 3\nx a /bin/a app\nm 1 -\nm 1 x 5000 0 100\nt 5010 0\nt 5020 1\n+ 64 2 a000\nm 1 -
m 9 /lib/b.so 5000 0 100\nt 5030 1\n+ 3e8 3 b000\n- b000\n";
/// A frame without a file stands inside an inline chain.
const DIALECT: &str = "v 64 3\nX app\ns 3 app\ns 1c app::main::h0123456789abcdef\ns 6 app.rs\ns 4 grow
s 1b app[0123456789abcdef]::load\ni 10 1 2 3 9\ni 20 1 4 5 3 2\nt 1 0\nt 2 1\na 64 2\n+ 0\nc 14\nR 800000\n\n# strings: 5\n# ips: 2\n";
const FOLDED: &str = "# a comment\nmain;load 3\nmain;operator new(unsigned long) 2\n[truncated];f 1\nmain;load 4\n";
const MASSIF: &str =
    "desc: (none)\ncmd: ./app\ntime_unit: i\n#---\nsnapshot=0\n#---\ntime=0\nmem_heap_B=50\nheap_tree=empty
snapshot=1\ntime=900\nmem_heap_B=1100\nmem_heap_extra_B=8\nheap_tree=peak\nn3: 1100 (heap allocation functions) malloc
 n1: 1000 0x30: parse(int, char (*)[2]) (app.c:5)\n  n0: 1000 0x10: main (in /bin/app)\n n0: 90 0x20: ??? (in /lib/b.so)
 n0: 10 in 2 places, all below massif's threshold (1.00%)\nsnapshot=2\ntime=1000\nmem_heap_B=100\nheap_tree=empty\n";

fn mtrace() -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = Encoder::default();
    let mut writer = Writer::new(&mut file).unwrap();
    encoder.record(&Record::Start { command: b"./app".into(), host: Vec::new(), unix_ns: 0 });
    encoder.record(&Record::Heap { sample_bytes: 0 });
    encoder.record(&Record::Module { path: b"/bin/app".into(), id: b"ab".into() });
    encoder.record(&Record::Process { pid: 7, parent: ProcessId(0), command: Vec::new() });
    encoder.record(&Record::Thread { process: ProcessId(1), tid: 7, name: b"app".into() });
    encoder.switch_to(ThreadId(1));
    let [main, load, parse] = [0x10, 0x20, 0x30].map(|address| encoder.define_location(ModuleId(1), address));
    let root = encoder.define_stack(StackId(0), main);
    for (location, address, size) in [(load, 0xa000, 100), (parse, 0xb000, 1000)] {
        let stack = encoder.define_stack(root, location);
        encoder.advance_to(size);
        encoder.alloc(address, size, stack);
        writer.write(&mut encoder.swap_chunk(Chunk::default())).unwrap();
    }
    encoder.free(0xb000);
    writer.write(&mut encoder.swap_chunk(Chunk::default())).unwrap();
    writer.finish().unwrap();
    file
}

pub fn stream_record(tag: u32, fields: &[&[u8]]) -> Vec<u8> {
    let body = fields.concat();
    [&(body.len() as u16 + 4).to_le_bytes()[..], &tag.to_le_bytes(), &body].concat()
}

/// With a record over 1024 bytes, a failed call that parts an allocation from its free, and an unknown record.
fn stream() -> Vec<u8> {
    let numbers = |tag, values: &[u64]| {
        stream_record(tag, &[&values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>()])
    };
    let path = format!("/{}/app", "d".repeat(2000));
    let text = [&(path.len() as u64).to_le_bytes(), path.as_bytes()].concat();
    let image = stream_record(2, &[&text, &0x5000u64.to_le_bytes(), &0x20u64.to_le_bytes()]);
    let start = [stream_record(0, &[&[100, 0]]), stream_record(1, &[&text]), image, numbers(99, &[1])];
    let stacks = [[0x5011, 0], [0x5021, 1], [0x5031, 1]].map(|trace| numbers(4, &trace));
    let first = [numbers(5, &[0xa000, 100, 2]), numbers(5, &[0xb000, 1000, 3]), numbers(6, &[0xb000])];
    let second =
        [numbers(5, &[0xb000, 10, 3]), numbers(5, &[0, 1 << 40, 3]), numbers(6, &[0xb000]), numbers(7, &[20, 0])];
    [&start[..], &stacks, &first, &second].concat().concat()
}

fn pprof() -> Vec<u8> {
    let mut out = Vec::new();
    for (name, unit) in [(1, 2), (3, 4)] {
        message::encode(field::SAMPLE_TYPE, &ValueType { name, unit }, &mut out);
    }
    for (locations, values) in [(vec![2, 1], vec![3, 30]), (vec![9, 1], vec![1, -10])] {
        message::encode(field::SAMPLE, &Sample { locations, values }, &mut out);
    }
    message::encode(
        field::MAPPING,
        &Mapping { id: 1, start: 0x5000, file_offset: 0x100, path: 8, ..Mapping::default() },
        &mut out,
    );
    for (id, functions) in [(1, &[1][..]), (2, &[3, 2]), (9, &[])] {
        let lines = functions.iter().map(|&function| Line { function, line: 1 }).collect();
        message::encode(field::LOCATION, &Location { id, mapping: 1, address: 0x5020, lines }, &mut out);
    }
    for id in 1..=3 {
        message::encode(field::FUNCTION, &Function { id, name: id + 4, ..Function::default() }, &mut out);
    }
    for text in ["", "samples", "count", "cpu", "nanoseconds", "main", "_Z5parsei", "grow", "/bin/app"] {
        string::encode(field::STRING, &text.into(), &mut out);
    }
    out
}

pub fn all() -> Vec<Fixture> {
    const OFFSETS: [&str; 2] = ["app+0x10;app+0x20 100", "app+0x10;app+0x30 1000"];
    const PERF: &[&str] = &[
        "perf cycles 4/700 page-faults 2/5",
        "app+0x110;app+0x220 100",
        "app+0x110;app+0x220;[kernel.kallsyms]+0xffffffff81000040 300",
        "lib.so+0x10;lib.so+0x120 300",
    ];
    let text = |name, text: &str, has_end_mark, snapshot| Fixture {
        name,
        bytes: text.into(),
        snapshot,
        is_text: true,
        has_end_mark,
    };
    let binary = |name, bytes, has_end_mark, snapshot| Fixture { name, bytes, snapshot, is_text: false, has_end_mark };
    vec![
        binary("mtrace", mtrace(), true, &["mtrace 2 1100 1 1100 100", OFFSETS[0], OFFSETS[1]]),
        binary("stream", stream(), true, &["memtrace-stream 3 1110 1 1100 100", OFFSETS[0], OFFSETS[1]]),
        text("heaptrack", HEAPTRACK, true, &["heaptrack 2 1100 1 1100 100", "main;load 100", "main;parse;grow 1000"]),
        text("heaptrack-0", HEAPTRACK_0, true, &["heaptrack 2 1100 1 1100 100", "main;app+0x30 1000", "main;load 100"]),
        text(
            "heaptrack-raw",
            HEAPTRACK_RAW,
            false,
            &["heaptrack 2 1100 1 1100 100", "a app+0x10;a app+0x20 100", "a app+0x10;b.so+0x30 1000"],
        ),
        text("heaptrack-dialect", DIALECT, true, &["memtrace-text 1 100 0 100 100", "app::main;app::load;grow 100"]),
        text(
            "folded",
            FOLDED,
            false,
            &["folded samples 4/10", "[truncated];f 1", "main;load 7", "main;operator new(unsigned long) 2"],
        ),
        text(
            "massif",
            MASSIF,
            false,
            &[
                "massif - - - 1100 100",
                "[below massif's threshold] 10",
                "b.so+0x20 90",
                "main;parse(int, char (*)[2]) 1000",
            ],
        ),
        binary(
            "pprof",
            pprof(),
            true,
            &["pprof samples 2/4 cpu 2/20", "main;app+0x120 -10", "main;parse(int);grow 30"],
        ),
        binary("perf", perf_fixtures::file(false), true, PERF),
        binary("perf-big-endian", perf_fixtures::file(true), true, PERF),
        binary("perf-pipe", perf_fixtures::pipe(None), false, PERF),
        binary("perf-zstd", perf_fixtures::pipe(Some(81)), false, PERF),
        binary("perf-zstd2", perf_fixtures::pipe(Some(83)), false, PERF),
    ]
}
