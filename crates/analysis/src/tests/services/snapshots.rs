//! Which instances' snapshots make a service's figures.

use memtrace_format::ProcessId;

use super::recorder::{EPOCH_US, MINUTE_US, Recorder, Segment};
use super::store::{Store, folded_view};
use crate::service::tiers::{HOUR_US, Resolution};
use crate::service::{View, summary};

/// An instance that holds `size` bytes, and has a snapshot in each minute of its life.
fn instance(size: u64, start_us: i64, minutes: u32, exits: bool) -> Vec<Segment> {
    let mut recorder = Recorder::start(&size.to_string(), "", EPOCH_US + start_us);
    recorder.alloc("main;load", size);
    for minute in 1..=minutes {
        recorder.advance(MINUTE_US);
        recorder.snapshot(ProcessId(1));
        if minute < minutes || !exits {
            recorder.cut(false);
        }
    }
    if exits { recorder.finish(None).0 } else { recorder.segments }
}

/// The view reads the store's files.
fn view_of(instances: &[Vec<Segment>]) -> (Store, View) {
    let mut store = Store::new();
    store.add(instances.iter().flatten());
    let view = store.view(&(EPOCH_US..EPOCH_US + HOUR_US), &[], Resolution::Fine);
    (store, view)
}

fn held_bytes(instances: &[Vec<Segment>]) -> u64 {
    let (_store, view) = view_of(instances);
    let totals = summary(&view).snapshot_totals.unwrap();
    assert_eq!(folded_view(&view, "held_bytes").values().sum::<i64>(), totals.bytes as i64);
    totals.bytes
}

#[test]
fn an_instance_that_has_ended_beside_its_successor_does_not_count() {
    assert_eq!(held_bytes(&[instance(1000, 0, 4, true), instance(20_000, MINUTE_US + 1000, 3, false)]), 20_000);
}

#[test]
fn instances_that_ended_together_at_the_end_all_count() {
    let instances = [instance(1000, 0, 2, true), instance(20_000, 0, 5, true), instance(300_000, 5_000_000, 5, true)];
    assert_eq!(held_bytes(&instances), 320_000);
}

#[test]
fn an_instance_counts_while_its_segments_are_late_but_not_once_it_has_long_been_silent() {
    let instances = [instance(1000, 0, 2, false), instance(20_000, 0, 18, false), instance(300_000, 0, 20, false)];
    assert_eq!(held_bytes(&instances), 320_000);
}

#[test]
fn what_a_service_does_not_keep_of_its_snapshots_is_missing() {
    let totals = summary(&view_of(&[instance(1000, 0, 2, false)]).1).snapshot_totals.unwrap();
    assert_eq!((totals.zero_bytes, totals.duplicate_bytes, totals.free_bytes), (None, None, None));
}

/// An instance whose two processes hold 1000 and 20,000 bytes. Each minute has snapshots of the listed ones.
fn of_two_processes(minutes: &[&[u32]]) -> (Store, View) {
    let mut recorder = Recorder::start("one", "", EPOCH_US);
    recorder.alloc("main;load", 1000);
    recorder.spawn();
    recorder.alloc("main;help", 20_000);
    for processes in minutes {
        recorder.advance(MINUTE_US);
        processes.iter().for_each(|&process| recorder.snapshot(ProcessId(process)));
        recorder.cut(false);
    }
    view_of(&[recorder.segments])
}

#[test]
fn processes_that_the_last_snapshots_lack_are_counted() {
    for (last, bytes, lacking, label_end) in [(&[2][..], 20_000, 1, true), (&[1, 2], 21_000, 0, false)] {
        let summary = summary(&of_two_processes(&[&[1], last]).1);
        let totals = summary.snapshot_totals.unwrap();
        assert_eq!((totals.bytes, totals.processes_without), (bytes, lacking));
        let held = summary.metrics.iter().find(|metric| metric.name == "held_bytes").unwrap();
        assert_eq!(held.label.ends_with(", without 1 process"), label_end, "{}", held.label);
    }
}

#[test]
fn one_process_is_not_subtracted_from_another() {
    let growth = |minutes: &[&[u32]]| {
        let (_store, view) = of_two_processes(minutes);
        let is_known = summary(&view).metrics.iter().any(|metric| metric.name == "held_growth_bytes");
        is_known.then(|| folded_view(&view, "held_growth_bytes").values().sum::<i64>())
    };
    assert_eq!(growth(&[&[1], &[2]]), None);
    assert_eq!(growth(&[&[2], &[2]]), Some(0));
    assert_eq!(growth(&[&[1], &[1, 2], &[1, 2]]), Some(0));
}
