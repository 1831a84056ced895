//! Resident memory and rewritten command lines.

use memtrace_shm::Kind;

use super::script::Script;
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
fn only_a_heap_that_was_recorded_from_its_start_is_broken_down() {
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
        "breakdown p1 allocator=0x600000 mappings=0x200000 other=0x100000",
    ];
    assert_eq!(script.finish().lines("breakdown"), expected);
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
