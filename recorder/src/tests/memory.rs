//! Pending frees and mappings.

use std::collections::BTreeSet;

use memtrace_shm::{FrameWord, Kind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::script::{EMPTY_SLOT, Script};

const BLOCKS: &str = "alloc free";
const MAPPINGS: &str = "map unmap";

#[test]
fn a_realloc_frees_its_block_just_before_the_new_one() {
    let (script, mut main) = Script::with_program();
    main.write(Kind::MayFree, &[0xa]);
    main.alloc(0xb);
    main.write(Kind::MayFree, &[0xb]);
    main.alloc(0xb);

    let expected = ["free p1/10 0xa", "alloc p1/10 0xb", "free p1/10 0xb", "alloc p1/10 0xb"];
    assert_eq!(script.finish().lines(BLOCKS), expected);
}

#[test]
fn a_realloc_without_a_new_block_frees_only_if_it_commits() {
    let (script, mut main) = Script::with_program();
    main.write(Kind::MayFree, &[0xa]);
    main.write(Kind::Cancel, &[]);
    main.write(Kind::MayFree, &[0xb]);
    main.write(Kind::Commit, &[]);
    main.alloc(0xc);

    assert_eq!(script.finish().lines(BLOCKS), ["free p1/10 0xb", "alloc p1/10 0xc"]);
}

#[test]
fn another_threads_reuse_of_the_address_proves_the_free_once() {
    let (mut script, mut main) = Script::with_program();
    let mut worker = main.spawn(11);
    main.write(Kind::MayFree, &[0xa]);
    worker.alloc(0x9);
    script.round();
    worker.alloc(0xa);
    main.alloc(0xb);

    let expected = ["alloc p1/11 0x9", "free p1/10 0xa", "alloc p1/11 0xa", "alloc p1/10 0xb"];
    assert_eq!(script.finish().lines(BLOCKS), expected);
}

#[test]
fn the_same_address_in_another_process_proves_nothing() {
    let (script, mut main) = Script::with_program();
    let mut child = main.fork(20);
    main.write(Kind::MayFree, &[0xa]);
    child.alloc(0xa);
    main.write(Kind::Cancel, &[]);

    assert_eq!(script.finish().lines(BLOCKS), ["alloc p2/20 0xa"]);
}

#[test]
fn a_munmap_inside_a_realloc_leaves_that_pending() {
    let (script, mut main) = Script::with_program();
    main.write(Kind::Map, &[0x1000, 0x1000]);
    main.write(Kind::MayFree, &[0x1000]);
    main.write(Kind::MayUnmap, &[0x1000, 0x1000]);
    main.write(Kind::Commit, &[]);
    main.write(Kind::Map, &[0x1000, 0x2000]);
    main.alloc(0x1010);

    let expected = [
        "map p1/10 0x1000 0x1000",
        "unmap p1/10 0x1000 0x1000",
        "map p1/10 0x1000 0x2000",
        "free p1/10 0x1000",
        "alloc p1/10 0x1010",
    ];
    assert_eq!(script.finish().lines("map unmap alloc free"), expected);
}

#[test]
fn a_new_mapping_proves_a_munmap_that_it_overlaps() {
    let (script, mut main) = Script::with_program();
    let mut worker = main.spawn(11);
    main.write_stack(Kind::Map, &[0x2000, 0x2000], 0, &[FrameWord::new(EMPTY_SLOT, 0x77)]);
    main.write(Kind::MayUnmap, &[0x2000, 0x2000]);
    worker.write(Kind::Map, &[0x4000, 0x1000]);
    worker.write(Kind::Map, &[0x3000, 0x1000]);
    main.write(Kind::Commit, &[]);

    let expected = [
        "map p1/10 0x2000 0x2000 0x77",
        "map p1/11 0x4000 0x1000",
        "unmap p1/10 0x2000 0x2000",
        "map p1/11 0x3000 0x1000",
    ];
    assert_eq!(script.finish().lines(MAPPINGS), expected);
}

#[test]
fn mremap_moves_anonymous_pages_and_lets_a_files_pages_replace_them() {
    let (script, mut main) = Script::with_program();
    main.write(Kind::Map, &[0x1000, 0x1000]);
    main.write(Kind::MayUnmap, &[0x1000, 0x1000]);
    main.write(Kind::Remap, &[0x5000, 0x2000]);
    main.write(Kind::MayUnmap, &[0x9000, 0x1000]);
    main.write(Kind::Remap, &[0x6000, 0x1000]);

    let expected = [
        "map p1/10 0x1000 0x1000",
        "unmap p1/10 0x1000 0x1000",
        "map p1/10 0x5000 0x2000",
        "unmap p1/10 0x6000 0x1000",
    ];
    assert_eq!(script.finish().lines(MAPPINGS), expected);
}

#[test]
fn only_anonymous_pages_are_unmapped_and_a_child_inherits_them() {
    let (script, mut main) = Script::with_program();
    main.write(Kind::Map, &[0x1000, 0x1000]);
    main.write(Kind::Map, &[0x3000, 0]);
    main.write(Kind::Unmap, &[0x2000, 0x1000]);
    let mut child = main.fork(20);
    for thread in [&mut main, &mut child] {
        thread.write(Kind::Unmap, &[0x1000, 0x1000]);
        thread.write(Kind::Unmap, &[0x1000, 0x1000]);
    }

    let expected = ["map p1/10 0x1000 0x1000", "unmap p1/10 0x1000 0x1000", "unmap p2/20 0x1000 0x1000"];
    assert_eq!(script.finish().lines(MAPPINGS), expected);
}

/// A thread's next call, or the end of its running `realloc`; or else a round.
fn turn() -> impl Strategy<Value = Option<(usize, u8)>> {
    prop::option::weighted(0.95, (0..3usize, 0..3u8))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The allocator hands out the address that was freed last, even one whose `realloc` has not returned. With
    /// `reuses_stamps`, a thread keeps its stamp until another has its turn, as under a lease.
    #[test]
    fn each_address_is_freed_before_it_is_allocated_again(turns in prop::collection::vec(turn(), 200..600), reuses_stamps: bool) {
        let (mut script, main) = Script::with_program();
        let mut threads: Vec<_> = (11..14).map(|tid| (main.spawn(tid), false)).collect();
        let (mut free, mut held): (Vec<u64>, Vec<u64>) = ((1..1000).collect(), Vec::new());
        let (mut last_thread, mut stamp) = (None, 0);
        for turn in turns {
            let Some((thread, call)) = turn else {
                script.round();
                continue;
            };
            if last_thread.replace(thread) != Some(thread) || !reuses_stamps {
                stamp = script.world.time.advance(1);
            }
            let (thread, is_in_realloc) = &mut threads[thread];
            thread.at(stamp);
            if std::mem::take(is_in_realloc) || call == 0 || held.is_empty() {
                held.extend(free.pop());
                thread.alloc(held[held.len() - 1]);
            } else {
                free.push(held.remove(0));
                *is_in_realloc = call == 1;
                thread.write(if *is_in_realloc { Kind::MayFree } else { Kind::Free }, &free[free.len() - 1..]);
            }
        }
        for (thread, _) in threads.iter_mut().filter(|(_, is_in_realloc)| *is_in_realloc) {
            thread.write(Kind::Commit, &[]);
        }

        let (trace, outcome) = script.finish_with(Default::default());
        let mut live = BTreeSet::new();
        for line in trace.lines(BLOCKS) {
            let address = line.rsplit(' ').next().unwrap().to_owned();
            prop_assert!(if line.starts_with("alloc") { live.insert(address) } else { live.remove(&address) }, "{}", line);
        }
        prop_assert_eq!(live, held.iter().map(|address| format!("{address:#x}")).collect());
        prop_assert_eq!(outcome.trace.totals.allocations, trace.lines("alloc").len() as u64);
        prop_assert_eq!(outcome.trace.totals.allocated_bytes, 8 * outcome.trace.totals.allocations);
    }
}
