//! Which figures of a pushed profile a service keeps.

use prost::encoding::{message, string, uint64};

use super::recorder::{EPOCH_US, MINUTE_US, Segment};
use super::store::{Store, folded_view};
use crate::pprof_messages::{Location, Sample, ValueType, field};
use crate::service::tiers::{DAY_US, HOUR_US, Resolution};
use crate::service::{PushedAs, series, summary};

const SECOND_US: i64 = 1_000_000;

/// A heap profile without a duration. Each stack has the values of `alloc_space` and `inuse_space`.
fn heap_profile(stacks: [[i64; 2]; 2]) -> Vec<u8> {
    let mut file = Vec::new();
    for name in [2, 3] {
        message::encode(field::SAMPLE_TYPE, &ValueType { name, unit: 1 }, &mut file);
    }
    for (id, values) in (1..).zip(stacks) {
        message::encode(field::SAMPLE, &Sample { locations: vec![id], values: values.into() }, &mut file);
        message::encode(field::LOCATION, &Location { id, address: id * 16, ..Location::default() }, &mut file);
    }
    for text in ["", "bytes", "alloc_space", "inuse_space"] {
        string::encode(field::STRING, &text.into(), &mut file);
    }
    file
}

/// The metrics after a heap profile of one minute.
fn metrics_after(stacks: [[i64; 2]; 2]) -> Vec<String> {
    let mut file = heap_profile(stacks);
    uint64::encode(field::DURATION_NANOS, &(MINUTE_US as u64 * 1000), &mut file);
    let mut store = Store::new();
    store.add([&Segment { file, start_us: EPOCH_US, end_us: EPOCH_US + MINUTE_US }]);
    let view = store.view(&(EPOCH_US..EPOCH_US + HOUR_US), &[], Resolution::Fine);
    let mut names: Vec<_> = summary(&view).metrics.into_iter().map(|metric| metric.name).collect();
    names.sort();
    names
}

#[test]
fn the_difference_of_two_heap_profiles_has_no_live_bytes() {
    assert_eq!(metrics_after([[5000, 5001], [9000, 0]]), ["allocated_bytes"]);
    assert_eq!(metrics_after([[5000, 100], [0, -700]]), ["allocated_bytes"]);
}

#[test]
fn a_profile_in_which_only_the_allocations_are_differences_has_live_bytes() {
    assert_eq!(metrics_after([[0, 5000], [9000, 100]]), ["allocated_bytes", "live_bytes"]);
}

/// Hosts of 100 MB push in turn for two hours, each once a period. Returns the peak, the mean, the sum over the stacks and
/// the series' level, in megabytes. They must be the same from the pushes and from their roll-ups.
fn levels_after(hosts: i64, period_s: i64, interval_s: i64) -> [i64; 4] {
    let (mut store, period_us) = (Store::new(), period_s * SECOND_US);
    for host in 0..hosts {
        let push_of = |round: i64| {
            let end_us = EPOCH_US + HOUR_US + round * period_us + host * period_us / hosts;
            Segment { file: heap_profile([[0, 60_000_000], [0, 40_000_000]]), start_us: end_us, end_us }
        };
        let pushes: Vec<_> = (0..2 * HOUR_US / period_us).map(push_of).collect();
        let pushed =
            PushedAs { instance: host.to_string(), interval_us: interval_s * SECOND_US, ..PushedAs::default() };
        store.push(&pushes, &pushed);
    }
    let [of_pushes, of_roll_ups] = [EPOCH_US, EPOCH_US + DAY_US / 2].map(|now_us| {
        store.merge(now_us, usize::MAX);
        let view = store.view(&(EPOCH_US..EPOCH_US + 4 * HOUR_US), &[], Resolution::Coarsest);
        let summary = summary(&view);
        let levels = [
            summary.heap.unwrap().peak_bytes as f64,
            summary.service.unwrap().mean_live_bytes.unwrap() as f64,
            folded_view(&view, "live_bytes").values().sum::<i64>() as f64,
            series(&view, "live_bytes", &[], 4)[&Vec::new()][2].unwrap(),
        ];
        // The hosts begin and end at different times, which lowers their mean a little.
        levels.map(|bytes| (bytes / 1e7).round() as i64 * 10)
    });
    assert_eq!(of_pushes, of_roll_ups);
    of_pushes
}

#[test]
fn a_level_that_is_pushed_more_often_than_its_interval_counts_once() {
    assert_eq!(levels_after(1, 15, 60), [100; 4]);
}

#[test]
fn a_level_that_is_pushed_less_often_than_its_interval_stands_between_the_pushes() {
    assert_eq!(levels_after(4, 60, 15), [400; 4]);
}

#[test]
fn a_level_does_not_stand_for_a_long_silence() {
    assert_eq!(levels_after(4, 1200, 15)[..3], [100; 3]);
}
