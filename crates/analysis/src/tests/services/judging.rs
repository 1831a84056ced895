//! Findings and events over days, in which instances come and go.

use memtrace_model::finding::{FindingKind, GrowthVerdict};
use memtrace_model::service::{ServiceEventKind, ServiceRetention};
use memtrace_model::summary::Summary;

use super::recorder::{EPOCH_US, MINUTE_US, Recorder, Segment};
use super::store::Store;
use crate::service::tiers::{DAY_US, HOUR_US};

const MB: u64 = 1_000_000;
const SECOND_US: i64 = 1_000_000;

/// An instance that lives for twelve hours. Its cache fills in the first, and it leaks so much in each half hour.
fn life(id: &str, labels: &str, start_hour: i64, leak: u64, signal: Option<u32>) -> Vec<Segment> {
    let mut recorder = Recorder::start(id, labels, EPOCH_US + start_hour * HOUR_US);
    recorder.alloc("main;load", 200 * MB);
    let mut cache = std::collections::VecDeque::new();
    for step in 0..24 {
        recorder.advance(MINUTE_US);
        cache.push_back(recorder.alloc("main;serve;cache", 50 * MB));
        if cache.len() > 2 {
            recorder.free(cache.pop_front().unwrap());
        }
        if leak > 0 {
            recorder.alloc("main;serve;remember", leak);
        }
        recorder.advance(29 * MINUTE_US - 1);
        if step < 23 {
            recorder.cut(false);
        }
    }
    recorder.finish(signal).0
}

/// The summaries from the segments, and from the hours alone.
fn summaries(lives: &[Vec<Segment>]) -> [Summary; 2] {
    let (mut store, range) = (Store::new(), EPOCH_US..EPOCH_US + 2 * DAY_US);
    store.add(lives.iter().flatten());
    let of_segments = store.judged(&range);
    store.merge(range.end + DAY_US, usize::MAX);
    store.expire(ServiceRetention { segment_hours: 1, ..ServiceRetention::default() }, range.end + DAY_US);
    [of_segments, store.judged(&range)]
}

fn findings(summary: &Summary) -> Vec<(FindingKind, &str)> {
    summary.findings.iter().map(|finding| (finding.kind, finding.function.as_str())).collect()
}

#[test]
fn restarts_do_not_hide_growth() {
    let lives: Vec<_> = (0..4).map(|index| life(&format!("i{index}"), "", index * 12, 10 * MB, None)).collect();
    for summary in summaries(&lives) {
        assert_eq!(findings(&summary), [(FindingKind::Growth, "remember")]);
    }
}

#[test]
fn more_instances_are_no_growth() {
    let lives: Vec<_> = (0..6).map(|index| life(&format!("i{index}"), "", index * 2, 0, None)).collect();
    for summary in summaries(&lives) {
        assert_eq!((findings(&summary), summary.growth), (vec![], Some(GrowthVerdict::Steady)));
    }
}

#[test]
fn one_growing_instance_of_many_is_named() {
    let lives: Vec<_> =
        (0..20).map(|index| life(&format!("i{index}"), "", 0, if index == 7 { 10 * MB } else { 0 }, None)).collect();
    for summary in summaries(&lives) {
        assert_eq!(findings(&summary), [(FindingKind::Growth, "remember")]);
        assert_eq!(summary.findings[0].evidence["label"], "instance=i7");
    }
}

#[test]
fn deploys_kills_and_gaps_are_events() {
    let mut old = life("old", "version=1", 0, 0, Some(15));
    old.drain(5..7);
    for summary in summaries(&[old, life("new", "version=2", 12, 10 * MB, Some(9))]) {
        assert_eq!(findings(&summary), [(FindingKind::Growth, "remember")]);
        assert!(summary.findings[0].message.contains("killed by signal 9"), "{}", summary.findings[0].message);
        let events = summary.service.unwrap().events;
        let minutes: Vec<_> = events.iter().map(|event| (event.kind, (event.time_ns as f64 / 60e9).round())).collect();
        let wanted =
            [(ServiceEventKind::Gap, 150.0), (ServiceEventKind::Deploy, 720.0), (ServiceEventKind::Kill, 1440.0)];
        assert_eq!(minutes, wanted);
    }
}

/// An instance that holds 200 MB, and is killed after twenty minutes. `plant` is called in each, and takes a second.
fn killed(mut plant: impl FnMut(&mut Recorder, u32)) -> Summary {
    let mut recorder = Recorder::start("one", "", EPOCH_US);
    recorder.alloc("main;load", 200 * MB);
    for minute in 0..20 {
        recorder.advance(MINUTE_US - SECOND_US);
        plant(&mut recorder, minute);
        if minute < 19 {
            recorder.cut(false);
        }
    }
    let mut store = Store::new();
    store.add(&recorder.finish(Some(9)).0);
    store.judged(&(EPOCH_US..EPOCH_US + HOUR_US))
}

#[test]
fn a_spike_that_was_freed_before_a_kill_is_no_growth() {
    let summary = killed(|recorder, minute| {
        let buffer = (minute == 19).then(|| recorder.alloc("main;serve;request", 100 * MB));
        recorder.advance(SECOND_US / 2);
        buffer.into_iter().for_each(|buffer| recorder.free(buffer));
        recorder.advance(SECOND_US / 2);
    });
    assert_eq!(findings(&summary), [(FindingKind::Killed, "load")]);
    assert!(summary.findings[0].message.contains("held 200 MB when"), "{}", summary.findings[0].message);
}

#[test]
fn a_spike_at_a_kill_is_growth_only_if_it_is_higher_than_the_earlier_ones() {
    let killed_in_spike = |last_size| {
        killed(|recorder, minute| {
            let buffer = recorder.alloc("main;serve;request", if minute == 19 { last_size } else { 100 * MB });
            recorder.advance(SECOND_US);
            if minute < 19 {
                recorder.free(buffer);
            }
        })
    };
    assert_eq!(findings(&killed_in_spike(100 * MB)), [(FindingKind::Killed, "request")]);
    assert_eq!(findings(&killed_in_spike(400 * MB)), [(FindingKind::Growth, "request")]);
}
