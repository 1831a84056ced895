//! Which figures of a pushed profile a service keeps.

use prost::encoding::{message, string, uint64};

use super::recorder::{EPOCH_US, MINUTE_US, Segment};
use super::store::Store;
use crate::pprof_messages::{Location, Sample, ValueType, field};
use crate::service::summary;
use crate::service::tiers::{HOUR_US, Resolution};

/// The metrics after a heap profile of one minute. Each stack has the values of `alloc_space` and `inuse_space`.
fn metrics_after(stacks: [[i64; 2]; 2]) -> Vec<String> {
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
