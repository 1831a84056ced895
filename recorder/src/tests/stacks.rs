//! Stacks that come as changes to the previous one, and their interning.

use memtrace_shm::{FrameWord, Kind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::script::{EMPTY_SLOT, Script};

fn frames(slot: u16, addresses: &[u64]) -> Vec<FrameWord> {
    addresses.iter().map(|&address| FrameWord::new(slot, address)).collect()
}

fn plain(addresses: &[u64]) -> Vec<FrameWord> {
    frames(EMPTY_SLOT, addresses)
}

#[test]
fn a_stack_keeps_the_outer_frames_of_its_own_threads_previous_one() {
    let (script, mut main) = Script::with_program();
    let mut worker = main.spawn(11);
    main.alloc_from(0xa, 0, &plain(&[1, 2, 3]));
    worker.alloc_from(0xb, 0, &plain(&[7]));
    main.alloc_from(0xc, 2, &plain(&[4, 5]));
    main.alloc_from(0xd, 1, &[]);
    worker.alloc_from(0xe, 1, &plain(&[8]));

    let expected = [
        "alloc p1/10 0xa 0x1 0x2 0x3",
        "alloc p1/11 0xb 0x7",
        "alloc p1/10 0xc 0x1 0x2 0x4 0x5",
        "alloc p1/10 0xd 0x1",
        "alloc p1/11 0xe 0x7 0x8",
    ];
    assert_eq!(script.finish().lines("alloc"), expected);
}

#[test]
fn a_long_stack_comes_in_parts_and_may_be_truncated() {
    let (script, mut main) = Script::with_program();
    main.write_stack(Kind::Frames, &[], 0, &[FrameWord::TRUNCATED]);
    main.write_stack(Kind::Frames, &[], 1, &plain(&[1, 2]));
    main.alloc_from(0xa, 3, &plain(&[3]));

    assert_eq!(script.finish().lines("alloc"), ["alloc p1/10 0xa ... 0x1 0x2 0x3"]);
}

#[test]
fn the_preload_librarys_frames_are_left_out_but_keep_their_depth() {
    let (script, mut main) = Script::with_program();
    main.alloc_from(0xa, 0, &[plain(&[1]), frames(FrameWord::OWN_MODULE, &[9]), plain(&[2, 3])].concat());
    main.alloc_from(0xb, 3, &plain(&[4]));

    assert_eq!(script.finish().lines("alloc"), ["alloc p1/10 0xa 0x1 0x2 0x3", "alloc p1/10 0xb 0x1 0x2 0x4"]);
}

#[test]
fn a_stack_is_defined_once_however_many_siblings_it_has() {
    let (script, mut main) = Script::with_program();
    let leaves = [2, 3, 4, 5, 5, 4, 3, 2];
    for leaf in leaves {
        main.alloc_from(0xa, 0, &plain(&[1, leaf]));
    }

    let trace = script.finish();
    assert_eq!(trace.lines("alloc"), leaves.map(|leaf| format!("alloc p1/10 0xa 0x1 {leaf:#x}")));
    assert_eq!(trace.stack_count, 5);
}

#[test]
fn processes_share_stacks_wherever_they_have_loaded_a_module() {
    let (script, mut first) = Script::with_program();
    let mut second = script.world.start(20, "app");
    first.load_module(2, 0x7000_0000, "lib");
    second.load_module(5, 0x9000_0000, "lib");
    first.alloc_from(0xa, 0, &frames(2, &[0x7000_0010, 0x7000_0020]));
    second.alloc_from(0xb, 0, &frames(5, &[0x9000_0010, 0x9000_0020]));

    let trace = script.finish();
    let expected = ["module lib", "alloc p1/10 0xa lib+0x10 lib+0x20", "alloc p2/20 0xb lib+0x10 lib+0x20"];
    assert_eq!(trace.lines("module alloc"), expected);
    assert_eq!(trace.stack_count, 2);
}

#[test]
fn a_library_that_takes_an_unloaded_ones_slot_and_address_gets_its_own_frames() {
    let (mut script, mut main) = Script::with_program();
    for name in ["old", "new"] {
        main.load_module(2, 0x7000_0000, name);
        main.alloc_from(0xa, 0, &frames(2, &[0x7000_0010]));
        main.write(Kind::Unloads, &[1]);
        script.round();
    }

    assert_eq!(script.finish().lines("alloc"), ["alloc p1/10 0xa old+0x10", "alloc p1/10 0xa new+0x10"]);
}

#[test]
fn equal_words_in_two_processes_are_not_taken_for_one_stack() {
    let (mut script, mut first) = Script::with_program();
    let mut second = script.world.start(20, "app");
    for (thread, name) in [(&mut first, "one"), (&mut second, "two")] {
        thread.load_module(2, 0x7000_0000, name);
        thread.alloc_from(0xa, 0, &frames(2, &[0x7000_0010]));
        script.round();
    }

    assert_eq!(script.finish().lines("alloc"), ["alloc p1/10 0xa one+0x10", "alloc p2/20 0xa two+0x10"]);
}

#[test]
fn a_new_stack_may_build_on_frames_that_only_known_stacks_have_brought() {
    let (mut script, mut main) = Script::with_program();
    main.alloc_from(0xa, 0, &plain(&[1, 2, 3]));
    main.alloc_from(0xb, 1, &plain(&[4, 5]));
    script.round();
    main.alloc_from(0xc, 1, &plain(&[2, 3]));
    main.alloc_from(0xd, 2, &plain(&[6]));

    assert_eq!(script.finish().lines("alloc")[2..], ["alloc p1/10 0xc 0x1 0x2 0x3", "alloc p1/10 0xd 0x1 0x2 0x6"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// With so few frames, most stacks are soon known, and a new one turns up amid those.
    #[test]
    fn known_and_new_stacks_may_follow_each_other_in_any_way(
        changes in prop::collection::vec((0..5usize, prop::collection::vec(1..3u64, 0..3), 0..40u8), 200..600),
    ) {
        let (mut script, mut main) = Script::with_program();
        let (mut stack, mut expected) = (Vec::new(), Vec::new());
        for (address, (kept, added, rounds_away)) in (1..).zip(changes) {
            stack.truncate(kept);
            main.alloc_from(address, stack.len(), &plain(&added));
            stack.extend(added);
            let frames: String = stack.iter().map(|frame| format!(" {frame:#x}")).collect();
            expected.push(format!("alloc p1/10 {address:#x}{frames}"));
            if rounds_away == 0 {
                script.round();
            }
        }
        let trace = script.finish();
        prop_assert_eq!(trace.lines("alloc"), expected);
    }
}
