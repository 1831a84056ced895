//! Chunks, the limits of a recording, and a sink that fails.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use clap::Parser;
use memtrace_format::Record;
use memtrace_shm::Kind;

use super::script::{Decoded, MemorySink, RingWriter, Script, World};
use crate::cli::Options;
use crate::os::process::WaitEvent;
use crate::recording::{self, Outcome, Target};
use crate::trace::TraceWriter;

const SECOND_NS: u64 = 1_000_000_000;

/// A program that would run for 100 pauses of a second, and allocates a block in each.
struct BusyProgram<'a> {
    world: &'a World,
    thread: RingWriter,
    pauses: u64,
    /// The pause in which the disk fills up.
    disk_full_at: Option<u64>,
}

impl Target for BusyProgram<'_> {
    fn wait(&mut self, _: Duration, _: Option<BorrowedFd>) {
        self.pauses += 1;
        self.thread.alloc(self.pauses);
        self.world.time.advance(SECOND_NS);
        if Some(self.pauses) == self.disk_full_at {
            self.world.sink.fail();
        }
    }

    fn is_finished(&self) -> bool {
        self.pauses == 100
    }

    fn is_interrupted(&self) -> bool {
        false
    }

    fn take_cut_request(&mut self) -> bool {
        false
    }

    fn take_wait_events(&mut self) -> Vec<WaitEvent> {
        Vec::new()
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        None
    }
}

/// Returns also the number of pauses that the recording has lasted.
fn record(flags: &str, disk_full_at: Option<u64>) -> (Decoded, Outcome, u64) {
    let options = Options::parse_from(format!("memtrace-record {flags} -- app").split_whitespace());
    let (Script { world, drain }, thread) = Script::with_program();
    let mut program = BusyProgram { world: &world, thread, pauses: 0, disk_full_at };
    let outcome = recording::record(&mut program, drain, &options);
    (Decoded::from_file(&world.sink.bytes()), outcome, program.pauses)
}

#[test]
fn a_failed_sink_ends_the_recording_and_keeps_what_was_written() {
    let (trace, outcome, pauses) = record("", Some(3));
    assert_eq!((pauses, outcome.trace.file_bytes.unwrap_err().kind()), (3, ErrorKind::StorageFull));
    assert_eq!(trace.lines("alloc"), ["alloc p1/10 0x1", "alloc p1/10 0x2"]);
    assert!(!trace.is_complete);
}

#[test]
fn a_size_limit_closes_a_complete_trace() {
    let (trace, outcome, pauses) = record("--max-size 3kB", None);
    assert_eq!((pauses, outcome.trace.totals.allocations, outcome.trace.totals.allocated_bytes), (2, 2, 16));
    let [note] = trace.lines("note")[..] else { panic!("{:?}", trace.lines("note")) };
    assert!(note.starts_with("note limit_reached: --max-size closed the trace after 2"), "{note}");
    assert!(trace.is_complete);
}

#[test]
fn a_quiet_recording_still_reaches_the_sink_twice_a_second() {
    let (mut script, _main) = Script::with_program();
    let chunk_counts = [0.4, 0.5, 0.9, 1.0].map(|seconds| {
        script.world.time.set((seconds * SECOND_NS as f64) as u64);
        script.drain.round();
        script.world.sink.chunk_count()
    });
    assert_eq!(chunk_counts, [1, 2, 2, 3]);
}

#[test]
fn the_heap_is_declared_only_once_a_process_has_joined() {
    assert_eq!(Script::new().finish().lines("Heap"), [""; 0]);

    let script = Script::in_world(World::new(4096));
    script.world.start(10, "app").fork(20);
    assert_eq!(script.finish().lines("Heap"), ["Heap { sample_bytes: 4096 }"]);
}

#[test]
fn a_diagnostic_is_written_and_summarized_once() {
    let (script, mut main) = Script::with_program();
    for _ in 0..2 {
        main.write_text(Kind::Unseen, &[], b"mi_heap_destroy");
    }
    script.world.proc.end_all();

    let (trace, outcome) = script.finish_with(Default::default());
    let message = "the program used mi_heap_destroy, whose effect on blocks cannot be recorded";
    assert_eq!(trace.lines("loss note"), [format!("loss unseen_allocator: {message}")]);
    assert_eq!(Vec::from_iter(outcome.trace.diagnostics.iter().map(|diagnostic| &diagnostic.message)), [message]);
}

#[test]
fn a_late_record_keeps_its_place_and_is_not_made_when_a_round_is_encoded_early() {
    static IS_MADE: AtomicBool = AtomicBool::new(false);
    let sink = MemorySink::default();
    let mut writer = TraceWriter::begin(Box::new(sink.clone()), Vec::new(), 0);
    let round = |writer: &mut TraceWriter, signal| {
        (0..5).for_each(|_| writer.write(Record::Killed { signal }));
        writer.begin_merge(1);
        writer.end_merge();
    };
    round(&mut writer, 1);
    writer.write_late(|| {
        IS_MADE.store(true, Relaxed);
        Record::Killed { signal: 2 }
    });
    round(&mut writer, 3);
    assert!(!IS_MADE.load(Relaxed));

    writer.finish().1.unwrap();
    let expected = [1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 3].map(|signal| format!("Killed {{ signal: {signal} }}"));
    assert_eq!(Decoded::from_file(&sink.bytes()).lines("Killed"), expected);
}

#[test]
fn packets_are_split_into_records_and_chunks_and_a_loss_is_marked_once() {
    let sink = MemorySink::default();
    let mut writer = TraceWriter::begin(Box::new(sink.clone()), Vec::new(), 0);
    writer.flow_packets(1, true, &vec![0; (1 << 20) + 5]);
    writer.flow_packets(2, false, &[]);
    writer.flow_packets(3, true, &[]);
    assert_eq!(sink.chunk_count(), 2, "the first record has a chunk of its own, and a MiB fills one");
    assert_eq!(writer.finish().0.packet_bytes, Some((1 << 20) + 5));

    let whole_part = "packets stream=1 follows_loss=false bytes=262144";
    let expected = [
        "packets stream=1 follows_loss=true bytes=262144",
        whole_part,
        whole_part,
        whole_part,
        "packets stream=1 follows_loss=false bytes=5",
        "packets stream=3 follows_loss=true bytes=0",
    ];
    assert_eq!(Decoded::from_file(&sink.bytes()).lines("packets"), expected);
}
