//! How each process of an `.mtrace` file has ended, also where the file does not say.

use memtrace_format::{Chunk, Encoder, ProcessEnding, ProcessId, Record};
use memtrace_model::api::Query;
use memtrace_model::summary::Ending;

use super::files::{file_of, read};

fn start(pid: u32, parent: u32, command: &str) -> Record {
    Record::Process { pid, parent: ProcessId(parent), command: command.into() }
}

fn end(process: u32, ending: ProcessEnding) -> Record {
    Record::ProcessEnd { process: ProcessId(process), ending }
}

fn endings(records: &[Record]) -> Vec<Option<Ending>> {
    let mut encoder = Encoder::default();
    encoder.record(&Record::Start { command: b"sh".into(), host: Vec::new(), unix_ns: 0 });
    encoder.record(&Record::Heap { sample_bytes: 0 });
    for record in records {
        encoder.record(record);
    }
    let file = file_of([encoder.swap_chunk(Chunk::default())]);
    read(&file).unwrap().processes(&Query::default()).unwrap().iter().map(|process| process.ending).collect()
}

#[test]
fn a_recorded_ending_is_kept() {
    let killed = ProcessEnding::Killed { signal: 11 };
    let records = [start(7, 0, "sh"), start(8, 1, ""), start(9, 1, ""), end(2, killed), end(1, ProcessEnding::Exited)];
    assert_eq!(endings(&records), [Some(Ending::Exited), Some(Ending::Killed { signal: Some(11) }), None]);
}

#[test]
fn an_earlier_file_tells_of_each_exec_and_of_the_launched_process() {
    let unknown = |process| end(process, ProcessEnding::Unknown);
    let records = [
        start(7, 0, "sh"),
        unknown(1),
        start(7, 0, "app"),
        start(8, 2, ""),
        unknown(3),
        // A fork that gets the same id is no exec.
        start(8, 2, ""),
        unknown(4),
        unknown(2),
        Record::Killed { signal: 9 },
    ];
    assert_eq!(endings(&records), [Some(Ending::Replaced), Some(Ending::Killed { signal: Some(9) }), None, None]);
}

#[test]
fn the_kill_of_an_unrecorded_program_is_not_charged_to_its_child() {
    let unseen = Record::Diagnostic { code: b"unseen_process".into(), message: Vec::new(), data_missing: true };
    let records = [start(8, 0, "child"), end(1, ProcessEnding::Unknown), Record::Killed { signal: 9 }, unseen];
    assert_eq!(endings(&records), [None]);
}
