//! The order in which records leave the rings.

use memtrace_format::{Chunk, Decoder, Event, Malformed, Reader, StackId};
use memtrace_shm::{FrameWord, Kind, MAX_PAYLOAD_WORDS, PAGE_WORDS, REPORTED_BLOCK, RING_PAGES};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::script::Script;
use crate::recording::Load;

#[test]
fn records_of_all_rings_come_out_in_the_order_of_their_stamps() {
    let (mut script, mut main) = Script::with_program();
    let mut worker = main.spawn(11);
    worker.at(20).free(0xa);
    worker.at(30).alloc(0xa);
    worker.at(50).free(0xb);
    main.at(10).alloc(0xa);
    main.at(40).alloc(0xb);
    script.world.time.set(100);
    script.round();

    let expected = ["alloc p1/10 0xa", "free p1/11 0xa", "alloc p1/11 0xa", "alloc p1/10 0xb", "free p1/11 0xb"];
    assert_eq!(script.finish().lines("alloc free"), expected);
}

#[test]
fn between_equal_stamps_the_allocation_goes_first() {
    let (script, mut main) = Script::with_program();
    let mut worker = main.spawn(11);
    main.at(5).free(0x1);
    main.at(10).free(0xa);
    worker.at(10).alloc(0xa);
    script.world.time.set(100);

    assert_eq!(script.finish().lines("alloc free"), ["free p1/10 0x1", "alloc p1/11 0xa", "free p1/10 0xa"]);
}

#[test]
fn a_record_at_the_horizon_waits_for_those_that_are_still_to_be_published() {
    let (mut script, mut main) = Script::with_program();
    let mut worker = main.spawn(11);
    main.at(10).alloc(0xa);
    main.at(100).free(0xb);
    script.world.time.set(100);
    script.drain.round();
    worker.at(100).alloc(0xb);

    assert_eq!(script.finish().lines("alloc free"), ["alloc p1/10 0xa", "alloc p1/11 0xb", "free p1/10 0xb"]);
}

#[test]
fn a_record_that_is_published_late_is_kept_and_time_does_not_go_back() {
    let (mut script, mut main) = Script::with_program();
    let mut preempted = main.spawn(11);
    main.at(2_000_000).alloc(0xa);
    script.world.time.set(3_000_000);
    script.drain.round();
    preempted.at(1_000_000).alloc(0xb);

    let trace = script.finish();
    assert_eq!(trace.lines("alloc"), ["alloc p1/10 0xa", "alloc p1/11 0xb"]);
    assert_eq!(trace.times_us("alloc"), [2000, 3000]);
}

#[test]
fn events_within_fifty_microseconds_share_a_time() {
    let (script, mut main) = Script::with_program();
    for time_us in [100, 120, 149, 150, 400] {
        main.at(time_us * 1000).alloc(time_us);
    }
    script.world.time.set(1_000_000);

    assert_eq!(script.finish().times_us("alloc"), [100, 100, 100, 150, 400]);
}

#[test]
fn padding_of_any_length_is_passed_over() {
    let (script, mut main) = Script::with_program();
    main.pad_page();
    // These leave two words, one word and nothing of their pages.
    for unused_words in [2, 1, 0] {
        main.write(Kind::Free, &vec![0xa; MAX_PAYLOAD_WORDS - unused_words]);
    }
    main.free(0xb);

    let trace = script.finish();
    assert_eq!(trace.lines("free"), ["free p1/10 0xa", "free p1/10 0xa", "free p1/10 0xa", "free p1/10 0xb"]);
    assert_eq!(trace.lines("loss"), [""; 0]);
}

#[test]
fn a_ring_wraps_around_and_gives_back_all_its_pages() {
    let (mut script, mut main) = Script::with_program();
    let page_count = 3 * RING_PAGES as u64;
    for page in 0..page_count {
        main.free(page);
        main.pad_page();
        if page % 100 == 0 {
            script.round();
        }
    }
    main.free(page_count);
    assert!(main.ring.queue.published() > page_count * PAGE_WORDS as u64);
    main.end();
    script.round();

    let pool = script.world.pool.pool();
    let lowest_pages: Vec<_> = (0..RING_PAGES).filter_map(|_| pool.pages_taken.take_lowest()).collect();
    assert_eq!(lowest_pages, Vec::from_iter(0..RING_PAGES));
    assert_eq!((pool.rings_taken.take_lowest(), main.ring.queue.published()), (Some(0), 0));
    let expected: Vec<_> = (0..=page_count).map(|address| format!("free p1/10 {address:#x}")).collect();
    assert_eq!(script.finish().lines("free loss"), expected);
}

#[test]
fn a_ring_that_is_half_full_asks_for_the_next_round_at_once() {
    let (mut script, mut main) = Script::with_program();
    assert_eq!([script.round(), script.round()], [Load::Light, Load::Idle]);
    for _ in 0..=RING_PAGES / 2 {
        main.pad_page();
        main.free(0xa);
    }
    assert_eq!([script.round(), script.round()], [Load::Behind, Load::Idle]);
}

#[test]
fn blocks_that_fit_no_run_keep_their_addresses_sizes_and_places() {
    let (mut script, mut main) = Script::with_program();
    main.alloc(1);
    script.round();
    let addresses = [0x10, (1 << 48) - 1, 1 << 48, REPORTED_BLOCK | 0x10];
    let sizes = [0, 0xffff, 0x1_0000, 1 << 50];
    let mut expected = vec![Event::Alloc { address: 1, size: 8, stack: StackId(0) }];
    // There are more of them than the encoder stages at once.
    for (address, size) in addresses.into_iter().flat_map(|address| sizes.map(|size| (address, size))) {
        for _ in 0..150 {
            main.write(Kind::Alloc, &[address, size]);
            main.free(address);
            expected.extend([Event::Alloc { address, size, stack: StackId(0) }, Event::Free { address }]);
        }
    }
    let sink = script.world.sink.clone();
    script.finish();

    let (file, mut chunk, mut decoder, mut found) = (sink.bytes(), Chunk::default(), Decoder::default(), Vec::new());
    let mut reader = Reader::new(&file[..]).unwrap();
    while reader.read(&mut chunk).unwrap() {
        let keep = |event| {
            found.extend(matches!(event, Event::Alloc { .. } | Event::Free { .. }).then_some(event));
            Ok::<_, Malformed>(())
        };
        decoder.decode(&chunk, keep).unwrap();
    }
    assert!(found == expected);
}

const THREADS: usize = 5;

#[derive(Clone, Debug)]
enum Step {
    /// The depth of the stack varies the length of the record, and so the padding.
    Alloc {
        thread: usize,
        depth: usize,
    },
    Free {
        thread: usize,
    },
    /// The thread ends, and another one with the same id starts.
    ReplaceThread {
        thread: usize,
    },
    /// A round whose horizon is this far before the newest record.
    Round {
        lag: u64,
    },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (0..THREADS, 0..200usize).prop_map(|(thread, depth)| Step::Alloc { thread, depth }),
        8 => (0..THREADS).prop_map(|thread| Step::Free { thread }),
        1 => (0..THREADS).prop_map(|thread| Step::ReplaceThread { thread }),
        2 => (0..20u64).prop_map(|lag| Step::Round { lag }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_interleaving_of_threads_and_rounds_keeps_the_order(steps in prop::collection::vec(step(), 100..400)) {
        let (mut script, main) = Script::with_program();
        let tid_of = |thread| 20 + thread as u32;
        let mut threads: Vec<_> = (0..THREADS).map(|thread| main.spawn(tid_of(thread))).collect();
        let own_frame = FrameWord::new(FrameWord::OWN_MODULE, 1);
        let mut expected = Vec::new();
        let mut horizon = 0;
        for (stamp, step) in (100..).zip(steps) {
            match step {
                Step::Alloc { thread, depth } => {
                    threads[thread].at(stamp).alloc_from(stamp, 0, &vec![own_frame; depth]);
                    expected.push(format!("alloc p1/{} {stamp:#x}", tid_of(thread)));
                }
                Step::Free { thread } => {
                    threads[thread].at(stamp).free(stamp);
                    expected.push(format!("free p1/{} {stamp:#x}", tid_of(thread)));
                }
                Step::ReplaceThread { thread } => {
                    threads[thread].end();
                    threads[thread] = main.spawn(tid_of(thread));
                }
                Step::Round { lag } => {
                    horizon = horizon.max(stamp - lag);
                    script.world.time.set(horizon);
                    script.drain.round();
                }
            }
        }
        script.world.time.set(1000);
        let trace = script.finish();
        prop_assert_eq!(trace.lines("alloc free loss"), expected);
    }
}
