//! Findings and events over days, in which instances come and go.

use memtrace_format::{ProcessId, Record};
use memtrace_model::diagnostic::ATTACHED;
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

fn judged(lives: &[Vec<Segment>]) -> Summary {
    let mut store = Store::new();
    store.add(lives.iter().flatten());
    store.judged(&(EPOCH_US..EPOCH_US + 4 * HOUR_US))
}

#[test]
fn a_burst_at_the_end_of_a_segment_is_growth_if_the_kill_comes_in_a_later_one() {
    for minutes in [100, 106, 112] {
        let mut recorder = Recorder::start("one", "", EPOCH_US);
        recorder.alloc("main;load", 200 * MB);
        for minute in 1..=minutes + 1 {
            recorder.advance(MINUTE_US - SECOND_US);
            if minute == minutes {
                recorder.alloc("main;serve;request", 800 * MB);
            }
            recorder.advance(SECOND_US - 1);
            recorder.cut(false);
        }
        recorder.advance(MINUTE_US / 2);
        let summary = judged(&[recorder.finish(Some(9)).0]);
        assert_eq!(findings(&summary), [(FindingKind::Growth, "request")], "after {minutes} minutes");
    }
}

/// An instance on the one host, whose function `keep` holds so many megabytes in each minute.
fn keeping(version: u32, start_minute: i64, megabytes: impl IntoIterator<Item = u64>) -> Vec<Segment> {
    let labels = format!("host=a version={version}");
    let mut recorder = Recorder::start(&start_minute.to_string(), &labels, EPOCH_US + start_minute * MINUTE_US);
    let mut held = 0;
    for level in megabytes {
        for _ in std::mem::replace(&mut held, level)..level {
            recorder.alloc("main;keep", MB);
        }
        recorder.advance(MINUTE_US - 1);
        recorder.cut(false);
    }
    recorder.segments
}

#[test]
fn an_instance_that_is_too_brief_to_be_judged_casts_doubt_if_it_has_risen() {
    let beside_steady = |version, megabytes: &[u64]| {
        judged(&[keeping(1, 0, [100; 60]), keeping(version, 60, megabytes.iter().copied())])
    };
    for (version, megabytes) in
        [(2, &[100, 200, 300, 400][..]), (2, &[20, 40, 60, 80]), (1, &[100, 150, 200]), (2, &[300])]
    {
        assert_eq!(beside_steady(version, megabytes).growth, Some(GrowthVerdict::Unknown), "{megabytes:?}");
    }
    for (version, megabytes) in [(1, &[20, 40, 60, 80][..]), (2, &[50, 200, 200, 200]), (2, &[50, 100])] {
        let summary = beside_steady(version, megabytes);
        assert_eq!(summary.growth, Some(GrowthVerdict::Steady), "{megabytes:?}");
        assert_eq!(
            summary.growth_note.unwrap(),
            "Nothing is growing. That leaves out 1 instance with too short a life."
        );
    }
}

#[test]
fn the_end_of_a_larger_release_at_the_start_of_the_range_casts_no_doubt() {
    assert_eq!(judged(&[keeping(1, 0, [200; 2]), keeping(2, 2, [100; 60])]).growth, Some(GrowthVerdict::Steady));
}

#[test]
fn only_a_predecessor_of_the_same_release_shows_that_a_rise_will_level_off() {
    let after_steady = |version| judged(&[keeping(1, 0, [300; 60]), keeping(version, 60, (1..=20).map(|at| 10 * at))]);
    assert_eq!(findings(&after_steady(2)), [(FindingKind::Growth, "keep")]);
    assert_eq!(after_steady(1).growth, Some(GrowthVerdict::Steady));
}

#[test]
fn only_anonymous_memory_confirms_the_growth_of_an_attached_instance() {
    let attached = |is_anonymous: bool| {
        let mut recorder = Recorder::start_sampled("one", "", EPOCH_US, 4096);
        recorder.record(&Record::Diagnostic { code: ATTACHED.code.into(), message: "".into(), data_missing: false });
        for minute in 0..30 {
            let [level, rising] = [500 * MB, 500 * MB + minute * 10 * MB];
            let [anonymous, file] = if is_anonymous { [rising, level] } else { [level, rising] };
            recorder.record(&Record::Rss { process: ProcessId(1), anonymous, file, recorder: 0 });
            recorder.alloc("main;cache", 10 * MB);
            recorder.advance(MINUTE_US - 1);
            recorder.cut(false);
        }
        recorder.segments
    };
    assert_eq!(findings(&judged(&[attached(true)])), [(FindingKind::Growth, "cache")]);
    let summary = judged(&[attached(false)]);
    assert_eq!((findings(&summary), summary.growth), (vec![], Some(GrowthVerdict::Unknown)));
}
