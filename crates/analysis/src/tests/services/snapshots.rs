//! Which instances' snapshots make a service's figures.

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
        recorder.snapshot();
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
