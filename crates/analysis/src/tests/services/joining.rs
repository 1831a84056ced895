//! Segments, alone and joined, beside the recording that was not cut.

use fastrand::Rng;

use super::recorder::{EPOCH_US, MINUTE_US, Recorder, Segment, folded, input_of, open};
use crate::{NoFiles, ReadMode, Trace, append_segment};

fn record(seed: u64, forgets_stacks: bool) -> (Vec<Segment>, Vec<u8>) {
    let (mut rng, mut live) = (Rng::with_seed(seed), Vec::new());
    let mut recorder = Recorder::start("one", "", EPOCH_US);
    for number in 0..2 + seed % 6 {
        recorder.churn(&mut rng, MINUTE_US, &mut live);
        recorder.cut(forgets_stacks && number % 2 == 0);
    }
    recorder.churn(&mut rng, MINUTE_US, &mut live);
    recorder.finish(Some(9))
}

fn join<'a>(segments: impl IntoIterator<Item = &'a Segment>) -> Vec<u8> {
    let mut file = Vec::new();
    segments.into_iter().for_each(|segment| append_segment(&segment.file, false, &mut file).unwrap());
    file
}

#[test]
fn joined_segments_equal_the_uncut_recording() {
    for seed in 0..40 {
        let uncut = open(&record(seed, false).1);
        let joined = open(&join(&record(seed, seed % 2 == 0).0));
        for metric in ["allocated_bytes", "allocations", "peak_bytes", "live_bytes"] {
            assert_eq!(folded(&joined, metric), folded(&uncut, metric), "{metric}, seed {seed}");
        }
        assert_eq!(joined.summary().duration_ns, uncut.summary().duration_ns);
    }
}

#[test]
fn the_last_segment_alone_has_all_that_is_live() {
    for seed in 0..40 {
        let (segments, uncut) = record(seed, false);
        let last = open(&segments.last().unwrap().file);
        assert_eq!(folded(&last, "live_bytes"), folded(&open(&uncut), "live_bytes"), "seed {seed}");
        let allocations = |file: &[u8]| folded(&open(file), "allocations").values().sum::<i64>();
        assert_eq!(segments.iter().map(|segment| allocations(&segment.file)).sum::<i64>(), allocations(&uncut));
    }
}

#[test]
fn a_missing_segment_is_reported_and_segments_out_of_order_are_refused() {
    let (segments, _) = record(3, false);
    let with_gap = open(&join([&segments[0], &segments[2]]));
    assert!(with_gap.summary().diagnostics.iter().any(|found| found.code == "missing_segments"));
    let swapped = Trace::read(input_of(&join([&segments[1], &segments[0]])), ReadMode::Totals, &mut NoFiles);
    assert!(swapped.err().unwrap().to_string().contains("out of order"));
}

/// Four segments of a minute each, in which the thread holds 1,000 bytes and is blocked.
fn idle_segments(id: &str, started_us: i64) -> Vec<Segment> {
    let mut recorder = Recorder::start(id, "", started_us);
    recorder.alloc("main;load", 1000);
    recorder.block("main;lock");
    for _ in 0..4 {
        recorder.advance(MINUTE_US);
        recorder.cut(false);
    }
    recorder.segments
}

#[test]
fn a_wait_ends_with_its_process() {
    let (first, second) = (idle_segments("one", EPOCH_US), idle_segments("two", EPOCH_US + 10 * MINUTE_US));
    for segments in [[&first[0], &first[2]], [&first[0], &second[0]]] {
        let waited_us = folded(&open(&join(segments)), "wait_ns")["main;lock"] / 1000;
        assert_eq!(waited_us, segments.iter().map(|segment| segment.end_us - segment.start_us).sum::<i64>());
    }
}

#[test]
fn a_block_is_leaked_once_in_each_recording_whatever_segments_are_missing() {
    let (first, second) = (idle_segments("one", EPOCH_US), idle_segments("two", EPOCH_US + 10 * MINUTE_US));
    let leaked = |segments: &[&Segment]| folded(&open(&join(segments.iter().copied())), "leaked_bytes")["main;load"];
    assert_eq!(leaked(&[&first[0], &first[2]]), 1000);
    assert_eq!(leaked(&[&first[0], &first[2], &second[0], &second[3]]), 2000);
}
