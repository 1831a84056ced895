//! Resident memory and rewritten command lines.

use memtrace_shm::{FrameWord, Kind, REPORTED_BLOCK};

use super::script::{RingWriter, Script};
use crate::procfs::Rss;
use crate::recording::Ending;

const MIB: u64 = 1 << 20;

/// The pause between samples depends on their real cost, so this leaves far more time than that can be.
fn sample(script: &mut Script) {
    script.world.time.advance(100_000_000_000);
    script.round();
}

fn set_rss(script: &Script, pid: u32, anonymous: u64, file: u64) {
    script.world.proc.process(pid).rss = Some(Rss { anonymous, file });
}

#[test]
fn only_changes_are_written_and_the_recorders_pages_are_set_apart() {
    let (mut script, mut main) = Script::with_program();
    main.write(Kind::OwnMemory, &[0x10000, 0x1000]);
    for anonymous in [0x5000, 0x5000, 0x9000] {
        set_rss(&script, 10, anonymous, 0x2000);
        sample(&mut script);
    }

    let expected =
        ["rss p1 anonymous=0x4000 file=0x2000 recorder=0x1000", "rss p1 anonymous=0x8000 file=0x2000 recorder=0x1000"];
    assert_eq!(script.finish().lines("rss"), expected);
}

#[test]
fn the_peak_is_the_highest_sum_at_one_time() {
    let (mut script, main) = Script::with_program();
    main.fork(20);
    for (parent, child) in [(500, 100), (300, 400), (100, 500)] {
        set_rss(&script, 10, parent, 0);
        set_rss(&script, 20, 0, child);
        sample(&mut script);
    }

    assert_eq!(script.finish_with(Ending::default()).1.trace.totals.peak_rss, Some(700));
}

#[test]
fn a_mapping_counts_as_direct_only_in_the_process_that_made_it() {
    let (mut script, mut main) = Script::with_program();
    main.write(Kind::Map, &[0x1000_0000, 2 * MIB]);
    main.fork(20);
    for pid in [10, 20] {
        script.world.proc.process(pid).maps = "10000000-10200000 rw-p 00000000 00:00 0\n\
                                               7f000000-7f100000 rw-p 00000000 00:00 0 [stack]";
    }
    // The second step is too small for a new breakdown.
    for anonymous in [8 * MIB, 8 * MIB + 0x1000, 9 * MIB] {
        set_rss(&script, 10, anonymous, 0);
        set_rss(&script, 20, anonymous, 0);
        sample(&mut script);
    }

    let expected = [
        "breakdown p1 allocator=0x500000 mappings=0x200000 other=0x100000",
        "breakdown p2 allocator=0x500000 mappings=0x0 other=0x300000",
        "breakdown p1 allocator=0x600000 mappings=0x200000 other=0x100000",
        "breakdown p2 allocator=0x600000 mappings=0x0 other=0x300000",
    ];
    assert_eq!(script.finish().lines("breakdown"), expected);
}

#[test]
fn a_childs_block_shows_that_its_parent_made_a_mapping_after_the_fork() {
    let (mut script, mut main) = Script::with_program();
    main.write(Kind::Map, &[0x1000_0000, 2 * MIB]);
    main.fork(20).write_stack(Kind::Alloc, &[0x1000_0000, 2 * MIB], 0, &[]);
    script.world.proc.process(20).maps = "10000000-10200000 rw-p 00000000 00:00 0";
    set_rss(&script, 20, 2 * MIB, 0);
    sample(&mut script);

    assert_eq!(script.finish().lines("breakdown"), ["breakdown p2 allocator=0x200000 mappings=0x0 other=0x0"]);
}

#[test]
fn uncertain_pages_count_only_as_far_as_the_process_shares_any() {
    for (pss, expected) in [
        (8 * MIB, "breakdown p1 allocator=0x800000 mappings=0x0 other=0x0"),
        (7 * MIB, "breakdown p1 allocator=0x600000 mappings=0x0 other=0x200000"),
        (5 * MIB, "breakdown p1 allocator=0x200000 mappings=0x600000 other=0x0"),
    ] {
        let (mut script, mut main) = Script::with_program();
        main.write(Kind::Map, &[0x1000_0000, 6 * MIB]);
        main.fork(20);
        script.world.proc.process(10).maps = "10000000-10600000 rw-p 00000000 00:00 0";
        script.world.proc.process(10).uncertain.insert(0x1000_0000..0x1060_0000);
        script.world.proc.process(10).pss = Some(Rss { anonymous: pss, file: 0 });
        set_rss(&script, 10, 8 * MIB, 0);
        set_rss(&script, 20, 8 * MIB, 0);
        (0..3).for_each(|_| sample(&mut script));

        assert_eq!(script.finish().lines("breakdown").last(), Some(&expected));
    }
}

#[test]
fn memory_that_changes_its_kind_at_a_steady_total_is_counted_again() {
    let (mut script, mut main) = Script::with_program();
    main.write(Kind::Map, &[0x1000_0000, 6 * MIB]);
    script.world.proc.process(10).maps = "10000000-10600000 rw-p 00000000 00:00 0";
    set_rss(&script, 10, 6 * MIB, 0);
    sample(&mut script);
    sample(&mut script);
    // The pages are given back without a call that is recorded.
    script.world.proc.process(10).maps = "10000000-10400000 rw-p 00000000 00:00 0";
    sample(&mut script);
    main.write(Kind::Unmap, &[0x1000_0000, 6 * MIB]);
    sample(&mut script);

    let expected = [
        "breakdown p1 allocator=0x0 mappings=0x600000 other=0x0",
        "breakdown p1 allocator=0x200000 mappings=0x400000 other=0x0",
        "breakdown p1 allocator=0x600000 mappings=0x0 other=0x0",
    ];
    assert_eq!(script.finish().lines("breakdown"), expected);
}

#[test]
fn a_mapping_that_holds_a_reported_block_is_the_allocators_but_its_neighbour_is_not() {
    let (mut script, mut main) = Script::with_program();
    for (address, caller) in [(0x1000_0000, 0x77), (0x1020_0000, 0x88), (0x1040_0000, 0x77)] {
        main.write_stack(Kind::Map, &[address, 2 * MIB], 0, &[FrameWord::new(FrameWord::NO_MODULE, caller)]);
    }
    script.world.proc.process(10).maps = "10000000-10600000 rw-p 00000000 00:00 0";
    set_rss(&script, 10, 6 * MIB, 0);
    sample(&mut script);
    main.alloc(0x1000_0040 | REPORTED_BLOCK);
    sample(&mut script);

    let expected = [
        "breakdown p1 allocator=0x0 mappings=0x600000 other=0x0",
        "resident p1 0x10000000 0x400000",
        "resident p1 0x10200000 0x200000",
        "breakdown p1 allocator=0x400000 mappings=0x200000 other=0x0",
        "resident p1 0x10200000 0x200000",
    ];
    assert_eq!(script.finish().lines("breakdown resident"), expected);
}

#[test]
fn pss_counts_inherited_and_shared_pages_once_before_and_after_a_sweep() {
    let (mut script, main) = Script::with_program();
    for file in [0, 200 * MIB, 200 * MIB] {
        set_rss(&script, 10, 100 * MIB, file);
        sample(&mut script);
    }
    let _child = main.fork(20);
    for pid in [10, 20] {
        set_rss(&script, pid, 100 * MIB, 200 * MIB);
        script.world.proc.process(pid).pss = Some(Rss { anonymous: 50 * MIB, file: 100 * MIB });
    }
    sample(&mut script);
    sample(&mut script);
    set_rss(&script, 20, 110 * MIB, 200 * MIB);
    sample(&mut script);

    let (decoded, outcome) = script.finish_with(Ending::default());
    assert_eq!(decoded.lines("pss"), ["pss p1 100", "pss p1 300", "pss p1 150", "pss p2 160"]);
    let totals = outcome.trace.totals;
    assert_eq!((totals.peak_pss, totals.peak_rss), (Some(310 * MIB), Some(610 * MIB)));
}

#[test]
fn pss_counts_the_libraries_of_a_program_that_ends_before_the_first_sweep() {
    let (mut script, _main) = Script::with_program();
    set_rss(&script, 10, 10 * MIB, 60 * MIB);
    script.round();

    assert_eq!(script.finish().lines("pss"), ["pss p1 70"]);
}

#[test]
fn pss_sees_a_spike_between_sweeps() {
    let (mut script, _main) = Script::with_program();
    for anonymous in [MIB, MIB, 500 * MIB, MIB] {
        set_rss(&script, 10, anonymous, 0);
        sample(&mut script);
    }

    assert_eq!(script.finish().lines("pss"), ["pss p1 1", "pss p1 500", "pss p1 1"]);
}

#[test]
fn a_process_whose_shares_cannot_be_read_counts_in_full_and_the_trace_says_so() {
    let (mut script, main) = Script::with_program();
    let _child = main.fork(20);
    for pid in [10, 20] {
        script.world.proc.process(pid).hides_shares = true;
        set_rss(&script, pid, MIB, 8 * MIB);
    }
    sample(&mut script);
    sample(&mut script);

    let (decoded, outcome) = script.finish_with(Ending::default());
    assert_eq!(outcome.trace.totals.peak_pss, Some(18 * MIB));
    assert!(decoded.lines("note").iter().any(|note| note.starts_with("note pss_unreadable")));
}

#[test]
fn a_new_title_counts_once_it_has_been_read_twice() {
    let (mut script, _main) = Script::with_program();
    set_rss(&script, 10, 0x1000, 0);
    for title in ["app", "passing", "worker", "worker", "worker", "worker"] {
        script.world.proc.process(10).command = Some(title);
        sample(&mut script);
    }

    assert_eq!(script.finish().lines("title"), ["title p1 worker"]);
}

/// Sends the figures of a process that is about to end, in MiB.
fn send_status(thread: &mut RingWriter, anonymous: u64, high_water_mark: u64) {
    let text = format!(
        "VmHWM:\t{} kB\nRssAnon:\t{} kB\nRssFile:\t0 kB\nRssShmem:\t0 kB\n",
        high_water_mark << 10,
        anonymous << 10
    );
    thread.write_text(Kind::Status, &[], text.as_bytes());
}

fn exit(script: &Script, mut thread: RingWriter, pid: u32) {
    thread.write(Kind::Exiting, &[]);
    thread.end();
    script.world.proc.process(pid).is_gone = true;
}

fn peak_mib(script: Script) -> Option<u64> {
    script.finish_with(Ending::default()).1.trace.totals.peak_rss.map(|bytes| bytes / MIB)
}

#[test]
fn spikes_between_samples_count_but_are_not_added_to_each_other() {
    let (mut script, main) = Script::with_program();
    main.fork(20);
    for (pid, anonymous) in [(10, 10), (20, 30)] {
        set_rss(&script, pid, anonymous * MIB, 0);
    }
    sample(&mut script);
    for (pid, anonymous, mark) in [(10, 50, 300), (20, 20, 200)] {
        set_rss(&script, pid, anonymous * MIB, 0);
        script.world.proc.process(pid).high_water_mark = mark * MIB;
    }
    sample(&mut script);
    // An old mark is no new spike.
    set_rss(&script, 20, 100 * MIB, 0);
    sample(&mut script);

    assert_eq!(peak_mib(script), Some(300 + 20));
}

#[test]
fn the_mark_from_before_an_attach_is_no_spike() {
    let (mut script, _main) = Script::with_program();
    script.drain.attach(&[10]);
    set_rss(&script, 10, 10 * MIB, 0);
    script.world.proc.process(10).high_water_mark = 500 * MIB;
    script.round();

    assert_eq!(peak_mib(script), Some(10));
}

#[test]
fn programs_that_end_before_any_sample_have_their_peaks_one_after_the_other() {
    let script = Script::new();
    for (pid, mark) in [(10, 80), (20, 70)] {
        let mut thread = script.world.start(pid, "brief");
        send_status(&mut thread, 2, mark);
        exit(&script, thread, pid);
    }

    let totals = script.finish_with(Ending::default()).1.trace.totals;
    assert_eq!((totals.peak_rss, totals.peak_pss), (Some(80 * MIB), Some(80 * MIB)));
}

#[test]
fn a_fork_that_only_calls_exec_does_not_double_its_parent() {
    let (mut script, main) = Script::with_program();
    set_rss(&script, 10, 100 * MIB, 0);
    sample(&mut script);
    let mut child = main.fork(20);
    child.write_text(Kind::Exec, &[20, 1], b"/next");
    send_status(&mut child, 100, 100);

    assert_eq!(peak_mib(script), Some(100));
}

#[test]
fn a_trace_ends_with_its_program_and_not_when_the_recorder_wakes_up() {
    let (mut script, main) = Script::with_program();
    script.world.time.advance(500_000_000);
    exit(&script, main, 10);
    sample(&mut script);

    assert_eq!(script.finish_with(Ending::default()).1.trace.totals.duration_ns / 1_000_000, 500);
}

/// What the trace says of a gap, in which each process reaches 100 MiB, and sends that at its end or not.
fn diagnostic_of_gap(pids: &[u32], sends_status: bool) -> String {
    let mut script = Script::new();
    let mut threads = Vec::new();
    for &pid in pids {
        threads.push(script.world.start(pid, "app"));
        set_rss(&script, pid, MIB, 0);
    }
    script.round();
    for (mut thread, &pid) in threads.into_iter().zip(pids) {
        if sends_status {
            send_status(&mut thread, 1, 100);
        }
        exit(&script, thread, pid);
    }
    sample(&mut script);
    script.finish().lines("note loss").concat()
}

#[test]
fn a_gap_is_reported_and_is_a_loss_if_it_can_hide_the_peak() {
    let alone = diagnostic_of_gap(&[10], true);
    assert!(alone.starts_with("note rss_paused: RSS was not sampled for "), "{alone}");
    let together = diagnostic_of_gap(&[10, 20], true);
    assert!(together.starts_with("loss rss_missed") && together.contains("up to 210 MB"), "{together}");
    let silent = diagnostic_of_gap(&[10], false);
    assert!(silent.starts_with("loss rss_missed") && silent.contains("may have been higher"), "{silent}");
}
