//! The lives of processes and threads, as the rings tell them.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

use memtrace_shm::{ExitSnapshots, Kind};

use super::script::{NESTED_NAMESPACE, Script, World};
use crate::os::process::WaitEvent;
use crate::recording::Ending;

#[test]
fn a_forked_child_names_its_parent_even_after_that_has_ended() {
    let (mut script, main) = Script::with_program();
    script.world.proc.process(10).is_gone = true;
    main.end();
    script.round();
    main.fork(20).alloc(0xa);

    let expected =
        ["process p1 pid=10 parent=p0 app", "end p1", "process p2 pid=20 parent=p1", "alloc p2/20 0xa", "end p2"];
    assert_eq!(script.finish().lines("process alloc end"), expected);
}

#[test]
fn a_process_ends_right_after_its_last_record_and_not_with_the_round() {
    let (mut script, mut main) = Script::with_program();
    let mut first = main.fork(20);
    first.alloc(0xa);
    first.end();
    script.world.proc.process(20).is_gone = true;
    main.alloc(0xb);
    script.round();

    assert_eq!(script.finish().lines("alloc end"), ["alloc p2/20 0xa", "end p2", "alloc p1/10 0xb", "end p1"]);
}

#[test]
fn a_process_outlives_the_threads_that_have_rings() {
    let (mut script, main) = Script::with_program();
    main.end();
    script.round();
    script.round();
    main.spawn(11).alloc(0xa);

    assert_eq!(
        script.finish().lines("process alloc end"),
        ["process p1 pid=10 parent=p0 app", "alloc p1/11 0xa", "end p1"]
    );
}

#[test]
fn an_exec_ends_one_program_and_begins_another() {
    let (script, mut main) = Script::with_program();
    main.write_text(Kind::Exec, &[10, 1], b"/next");
    main.end();
    script.world.start(10, "next\0--flag\0");

    let (trace, outcome) = script.finish_with(Ending::default());
    let expected = ["process p1 pid=10 parent=p0 app", "end p1 Replaced", "process p2 pid=10 parent=p0 next --flag"];
    assert_eq!(trace.lines("process end loss"), expected);
    assert_eq!((outcome.trace.totals.processes.get(), outcome.running_pids), (1, vec![10]));
}

#[test]
fn a_reused_id_is_another_process_even_before_the_first_is_found_gone() {
    let (script, main) = Script::with_program();
    main.fork(20).end();
    let mut second = main.fork(20);
    second.write(Kind::Exiting, &[]);
    second.end();
    script.world.start(20, "spawned");

    let (trace, outcome) = script.finish_with(Ending::default());
    assert_eq!(trace.lines("end"), ["end p2", "end p3 Exited"]);
    assert_eq!(outcome.trace.totals.processes.get(), 4);
}

#[test]
fn an_exec_that_no_hook_saw_ends_the_old_program_too() {
    let (mut script, main) = Script::with_program();
    main.end();
    script.round();
    script.world.start(10, "next").alloc(0xa);

    let expected =
        ["process p1 pid=10 parent=p0 app", "end p1 Replaced", "process p2 pid=10 parent=p0 next", "alloc p2/10 0xa"];
    assert_eq!(script.finish_with(Ending::default()).0.lines("process alloc end"), expected);
}

#[test]
fn a_program_that_never_joins_is_reported_unless_its_exec_failed() {
    let mut script = Script::new();
    script.drain.expect_program(10, b"app");
    let mut main = script.world.start(10, "app");
    main.write_text(Kind::Exec, &[10, 1], b"/no/failed");
    main.write(Kind::ExecFailed, &[10]);
    // With `posix_spawn`, the child can join before its parent reports it.
    script.world.start(20, "early");
    main.write_text(Kind::Exec, &[20, 0], b"/no/early");
    main.write_text(Kind::Exec, &[30, 0], b"/no/silent");

    let trace = script.finish();
    let [loss] = trace.lines("loss")[..] else { panic!("{:?}", trace.lines("loss")) };
    assert!(loss.starts_with("loss unseen_process: nothing was recorded of /no/silent: it ended before"), "{loss}");
}

#[test]
fn a_process_in_a_container_has_the_recorders_ids() {
    let script = Script::new();
    let main = script.world.start_in(NESTED_NAMESPACE, 1, "init");
    main.spawn(2).alloc(0xa);

    let expected = ["process p1 pid=501 parent=p0 init", "thread p1/501", "thread p1/502", "alloc p1/502 0xa"];
    assert_eq!(script.finish().lines("process thread alloc"), expected);
}

#[test]
fn a_process_that_cannot_be_looked_up_ends_with_its_last_ring() {
    let script = Script::new();
    script.world.start_in(99, 1, "init").end();

    assert_eq!(
        script.finish_with(Ending::default()).0.lines("process end note"),
        ["process p1 pid=1 parent=p0 init", "end p1"]
    );
}

#[test]
fn a_threads_first_reading_of_its_name_yields_to_one_from_its_creator() {
    let (script, mut main) = Script::with_program();
    let mut worker = main.spawn(11);
    main.write_text(Kind::ThreadName, &[0], b"main");
    main.write_text(Kind::ThreadName, &[11], b"given");
    worker.write_text(Kind::ThreadName, &[0], b"inherited");
    worker.alloc(0xa);
    worker.write_text(Kind::ThreadName, &[0], b"chosen");

    let expected = ["thread p1/10", "rename p1/10 main", "thread p1/11 given", "rename p1/11 chosen"];
    assert_eq!(script.finish().lines("thread rename"), expected);
}

#[test]
fn the_end_says_how_the_program_ended_and_what_still_runs() {
    let (script, main) = Script::with_program();
    main.fork(20);
    script.world.proc.process(10).is_gone = true;
    let ending = Ending { status: Some(ExitStatus::from_raw(libc::SIGKILL)), limit_flag: None };

    let (trace, outcome) = script.finish_with(ending);
    let expected = [
        "end p1",
        "note still_running: 1 process had not ended when the recording was interrupted",
        "Killed { signal: 9 }",
    ];
    assert_eq!(trace.lines("end note Killed Exited"), expected);
    assert_eq!(outcome.running_pids, [20]);
}

#[test]
fn a_process_counts_as_killed_only_by_the_kernels_word() {
    let (mut script, main) = Script::with_program();
    let [_silent, mut exiting, _killed, mut crashing] = [20, 30, 40, 50].map(|pid| main.fork(pid));
    exiting.write(Kind::Exiting, &[]);
    crashing.write(Kind::Exiting, &[]);
    script.round();
    script.world.proc.process(40).exit_status = Some(ExitStatus::from_raw(libc::SIGKILL));
    script.world.proc.process(50).exit_status = Some(ExitStatus::from_raw(libc::SIGSEGV));
    script.drain.take_wait_events(vec![WaitEvent { tid: 10, status: ExitStatus::from_raw(3 << 8) }]);

    let expected =
        ["end p1 Exited", "end p2", "end p3 Exited", "end p4 Killed { signal: 9 }", "end p5 Killed { signal: 11 }"];
    assert_eq!(script.finish().lines("end"), expected);
}

#[test]
fn attached_processes_keep_apart_although_their_pools_give_the_same_numbers() {
    // Attached processes are polled in the real `/proc`, where no process can have these ids.
    let [main_pid, worker_pid, fork_pid] = [5_000_001, 5_000_002, 5_000_003];
    let mut script = Script::new();
    let mut main = script.world.start(main_pid, "app");
    let mut second = World::new(0);
    second.time = script.world.time.clone();
    let mut worker = second.start(worker_pid, "worker");
    script.world.proc.process(worker_pid).parent = Some(main_pid);
    script.drain.attach(&[main_pid, worker_pid]);
    script.drain.add_pool(worker_pid, second.pool.pool());
    worker.alloc(0xa);
    main.alloc(0xb);
    worker.fork(fork_pid).alloc(0xc);

    let expected = [
        "process p1 pid=5000001 parent=p0 app",
        "process p2 pid=5000002 parent=p1 worker",
        "alloc p2/5000002 0xa",
        "alloc p1/5000001 0xb",
        "process p3 pid=5000003 parent=p2",
        "alloc p3/5000003 0xc",
    ];
    assert_eq!(script.finish().lines("process alloc"), expected);
}

#[test]
fn a_thread_that_is_still_setting_up_its_ring_hides_no_waiting_exit() {
    let mut script = Script::new();
    let pool = script.world.pool.pool();
    assert_eq!(pool.rings_taken.take_lowest(), Some(0));
    // No real process has this id, so the snapshot ends at once.
    let exiting = script.world.start(5_000_001, "app");
    exiting.ring.exit_state.store(ExitSnapshots::WAITING, Relaxed);
    pool.exit_snapshots.has_new_waiter.store(true, Relaxed);

    script.drain.begin_due_snapshot();
    assert_eq!(exiting.ring.exit_state.load(Relaxed), ExitSnapshots::WAITING, "its ring is not known yet");
    script.round();
    script.drain.begin_due_snapshot();
    assert_eq!(exiting.ring.exit_state.load(Relaxed), ExitSnapshots::NOT_WAITING);
}
