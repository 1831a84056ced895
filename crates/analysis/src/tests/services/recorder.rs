//! A continuous recording on a clock of its own, which is also kept uncut.

use std::collections::BTreeMap;
use std::io::Cursor;

use memtrace_format::segments::{Boundary, Cutter};
use memtrace_format::*;
use memtrace_model::api::Query;

use crate::tests::files::file_of;
use crate::{Input, NoFiles, ReadMode, Trace, export};

pub const MINUTE_US: i64 = 60_000_000;
/// A midnight in UTC.
pub const EPOCH_US: i64 = 20_000 * crate::service::tiers::DAY_US;

pub type Folded = BTreeMap<String, i64>;

pub struct Segment {
    pub file: Vec<u8>,
    pub start_us: i64,
    pub end_us: i64,
}

pub struct Recorder {
    encoder: Encoder,
    cutter: Cutter,
    stacks: BTreeMap<String, StackId>,
    locations: BTreeMap<String, LocationId>,
    next_address: u64,
    /// Each has one thread, with the same id.
    process_count: u32,
    started_us: i64,
    pub now_us: i64,
    segment_start_us: i64,
    uncut: Vec<Chunk>,
    pub segments: Vec<Segment>,
}

pub fn input_of(file: &[u8]) -> Input {
    Input::from_stream(Cursor::new(file.to_vec()))
}

pub fn open(file: &[u8]) -> Trace {
    Trace::read(input_of(file), ReadMode::Totals, &mut NoFiles).unwrap()
}

pub fn query(metric: &str) -> Query {
    Query { metric: Some(metric.into()), ..Query::default() }
}

pub fn folded(trace: &Trace, metric: &str) -> Folded {
    let mut text = Vec::new();
    trace.export(export::named("folded").unwrap(), &query(metric), &mut text).unwrap();
    let row = |line: &str| line.rsplit_once(' ').map(|(stack, value)| (stack.into(), value.parse().unwrap())).unwrap();
    String::from_utf8(text).unwrap().lines().map(row).collect()
}

impl Recorder {
    /// `labels` has `KEY=VALUE`, with spaces between.
    pub fn start(id: &str, labels: &str, started_us: i64) -> Self {
        Self::start_sampled(id, labels, started_us, 0)
    }

    pub fn start_sampled(id: &str, labels: &str, started_us: i64, sample_bytes: u64) -> Self {
        let header =
            SegmentHeader { series: id.into(), labels: labels.replace(' ', "\0").into(), ..Default::default() };
        let mut encoder = Encoder::default();
        for record in [
            Record::Start { command: "app".into(), host: id.into(), unix_ns: started_us as u64 * 1000 },
            Record::Heap { sample_bytes },
            Record::Module { path: "/app".into(), id: "ab".into() },
            Record::Module { path: PYTHON_MODULE.into(), id: "".into() },
            Record::Process { pid: 100, parent: ProcessId(0), command: "app".into() },
            Record::Thread { process: ProcessId(1), tid: 100, name: "app".into() },
        ] {
            encoder.record(&record);
        }
        encoder.switch_to(ThreadId(1));
        Self {
            encoder,
            cutter: Cutter::new(header, |_| true),
            stacks: BTreeMap::new(),
            locations: BTreeMap::new(),
            next_address: 1 << 20,
            process_count: 1,
            started_us,
            now_us: started_us,
            segment_start_us: started_us,
            uncut: Vec::new(),
            segments: Vec::new(),
        }
    }

    /// A frame written as `NAME@FILE` is one of Python.
    fn stack(&mut self, text: &str) -> StackId {
        if let Some(&known) = self.stacks.get(text) {
            return known;
        }
        let (parent, name) =
            text.rsplit_once(';').map_or((StackId(0), text), |(outer, name)| (self.stack(outer), name));
        // An address follows from the name, as it does in all instances of one build.
        let address = name.bytes().fold(0, |hash, letter| (hash * 131 + u64::from(letter)) % (1 << 32));
        let location = *self.locations.entry(name.into()).or_insert_with(|| {
            let module = ModuleId(if name.contains('@') { 2 } else { 1 });
            self.encoder.record(&match name.split_once('@') {
                Some((name, file)) => {
                    Record::ScriptFrame { module, address, line: 1, name: name.into(), file: file.into() }
                }
                None => Record::Symbol { module, address, name: name.into() },
            });
            self.encoder.define_location(module, address)
        });
        *self.stacks.entry(text.into()).or_insert(self.encoder.define_stack(parent, location))
    }

    /// Returns the block's address.
    pub fn alloc(&mut self, stack: &str, size: u64) -> u64 {
        let stack = self.stack(stack);
        self.next_address += size + 16;
        self.encoder.alloc(self.next_address - size, size, stack);
        self.next_address - size
    }

    pub fn free(&mut self, address: u64) {
        self.encoder.free(address);
    }

    /// Declares the states of threads, and blocks the one thread from now on.
    pub fn block(&mut self, stack: &str) {
        let stack = self.stack(stack);
        self.encoder.record(&Record::Waits);
        self.encoder.record(&Record::State { state: ThreadState::Blocked, stack });
    }

    pub fn record(&mut self, record: &Record) {
        self.encoder.record(record);
    }

    /// Starts a further process, which makes the allocations from now on.
    pub fn spawn(&mut self) -> ProcessId {
        self.process_count += 1;
        let (process, pid) = (ProcessId(self.process_count), 100 + self.process_count);
        self.encoder.record(&Record::Process { pid, parent: ProcessId(0), command: "helper".into() });
        self.encoder.record(&Record::Thread { process, tid: pid, name: "helper".into() });
        self.encoder.switch_to(ThreadId(process.0));
        process
    }

    /// Takes a snapshot that finds no pointers.
    pub fn snapshot(&mut self, process: ProcessId) {
        self.encoder.record(&Record::Snapshot { process, is_partly_recorded: false, is_mid_run: true });
        self.encoder.record(&Record::SnapshotEnd { process, pause_ns: None, free_bytes: None });
    }

    pub fn advance(&mut self, length_us: i64) {
        self.now_us += length_us;
        self.encoder.advance_to((self.now_us - self.started_us) as u64);
    }

    fn flush(&mut self) {
        let chunk = self.encoder.swap_chunk(Chunk::default());
        self.cutter.feed(&chunk).unwrap();
        self.uncut.push(chunk);
    }

    fn keep(&mut self, chunks: Vec<Chunk>) {
        let start_us = std::mem::replace(&mut self.segment_start_us, self.now_us);
        self.segments.push(Segment { file: file_of(chunks), start_us, end_us: self.now_us });
    }

    /// After `forgets_stacks`, the uncut file is of no use.
    pub fn cut(&mut self, forgets_stacks: bool) {
        self.flush();
        let unix_ns = self.now_us as u64 * 1000;
        let running_threads = (1..=self.process_count).map(ThreadId).collect();
        let chunks = self.cutter.cut(&Boundary { unix_ns, running_threads, forgets_stacks });
        self.keep(chunks);
        if forgets_stacks {
            self.encoder.forget_stacks();
            self.stacks.clear();
        }
        // The time 0 of a segment is for what it carries over.
        self.advance(1);
    }

    /// Returns the segments, and the uncut file.
    pub fn finish(mut self, signal: Option<u32>) -> (Vec<Segment>, Vec<u8>) {
        let ending = signal.map_or(ProcessEnding::Exited, |signal| ProcessEnding::Killed { signal });
        self.encoder.record(&Record::ProcessEnd { process: ProcessId(1), ending });
        self.encoder.record(&signal.map_or(Record::Exited { code: 0 }, |signal| Record::Killed { signal }));
        self.flush();
        let chunks = self.cutter.take_chunks();
        self.keep(chunks);
        (self.segments, file_of(self.uncut))
    }

    /// Allocates and frees at random for a segment of about this length, and keeps the live blocks in `live`.
    pub fn churn(&mut self, rng: &mut fastrand::Rng, length_us: i64, live: &mut Vec<u64>) {
        const STACKS: [&str; 6] = ["main", "main;a", "main;a;b", "main;b", "main;c;a", "main;c;d"];
        let steps = rng.i64(1..6);
        for _ in 0..steps {
            if live.is_empty() || rng.u8(..3) > 0 {
                live.push(self.alloc(STACKS[rng.usize(..STACKS.len())], rng.u64(1..100_000)));
            } else {
                self.free(live.swap_remove(rng.usize(..live.len())));
            }
            self.advance(length_us / steps);
        }
    }
}
