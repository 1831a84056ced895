//! Any range of a service is the sum of its segments, whatever has been rolled up, and however late they came.

use std::ops::Range;

use fastrand::Rng;
use memtrace_model::service::{LabelFilter, ServiceRetention};

use super::recorder::{EPOCH_US, Folded, MINUTE_US, Recorder, Segment, folded, open, query};
use super::store::{Store, folded_view};
use crate::service::tiers::{DAY_US, HOUR_US, Resolution, Tier};
use crate::service::{summary, trace_of};

const DAYS: i64 = 3;
const METRICS: [&str; 2] = ["allocated_bytes", "allocations"];

/// With its zone, and its own figures for each metric.
struct Known {
    segment: Segment,
    zone: u8,
    figures: [Folded; 2],
}

fn fleet(rng: &mut Rng) -> Vec<Known> {
    let mut all = Vec::new();
    for instance in 0..3 {
        let (zone, mut live) = (instance % 2, Vec::new());
        let mut recorder =
            Recorder::start(&format!("i{instance}"), &format!("zone={zone}"), EPOCH_US + rng.i64(0..DAY_US));
        while recorder.now_us < EPOCH_US + DAYS * DAY_US - 12 * HOUR_US {
            let length_us = if rng.bool() { rng.i64(MINUTE_US..HOUR_US) } else { rng.i64(HOUR_US..10 * HOUR_US) };
            recorder.churn(rng, length_us, &mut live);
            recorder.cut(rng.u8(..10) == 0);
        }
        let figures_of = |segment: &Segment| METRICS.map(|metric| folded(&open(&segment.file), metric));
        all.extend(recorder.segments.into_iter().map(|segment| Known { figures: figures_of(&segment), segment, zone }));
    }
    all
}

fn assert_is_sum(store: &Store, arrived: &[Known], range: &Range<i64>, rng: &mut Rng) {
    let zone = rng.choice([None, Some(0), Some(1)]).unwrap();
    let labels = Vec::from_iter(zone.map(|zone: u8| LabelFilter::new("zone", &zone.to_string())));
    let view = store.view(range, &labels, if rng.bool() { Resolution::Coarsest } else { Resolution::Fine });
    let is_selected = |known: &&Known| {
        range.contains(&known.segment.start_us.midpoint(known.segment.end_us))
            && zone.is_none_or(|zone| zone == known.zone)
    };
    for (index, metric) in METRICS.into_iter().enumerate() {
        let mut sum = Folded::new();
        for (stack, value) in arrived.iter().filter(is_selected).flat_map(|known| &known.figures[index]) {
            *sum.entry(stack.clone()).or_default() += value;
        }
        assert_eq!(folded_view(&view, metric), sum, "{metric} in {range:?} and zone {zone:?}, seed {}", rng.get_seed());
    }
}

fn any_range(rng: &mut Rng, unit_us: i64) -> Range<i64> {
    let count = DAYS * DAY_US / unit_us;
    let start = rng.i64(0..count);
    EPOCH_US + start * unit_us..EPOCH_US + rng.i64(start + 1..=count) * unit_us
}

#[test]
fn any_range_equals_the_sum_over_its_segments() {
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let mut all = fleet(rng);
        // A fifth of them come up to two days late.
        all.sort_by_cached_key(|known| {
            known.segment.end_us + if rng.u8(..5) == 0 { rng.i64(0..2 * DAY_US) } else { 0 }
        });
        let (mut store, mut count, mut now_us) = (Store::new(), 0, 0);
        for batch in all.chunks(1 + seed as usize % 4 * 3) {
            store.add(batch.iter().map(|known| &known.segment));
            count += batch.len();
            now_us = batch.iter().map(|known| known.segment.end_us).fold(now_us, i64::max);
            store.merge(now_us, rng.usize(..8));
            let unit_us = rng.choice([1, HOUR_US, DAY_US]).unwrap();
            assert_is_sum(&store, &all[..count], &any_range(rng, unit_us), rng);
        }

        // What is left after each tier has expired answers the ranges that it can tell apart.
        let now_us = EPOCH_US + (DAYS + 2) * DAY_US;
        store.merge(now_us, usize::MAX);
        for (hourly_days, unit_us, finest) in [(30, HOUR_US, Tier::Hours), (1, DAY_US, Tier::Days)] {
            store.expire(ServiceRetention { segment_hours: 1, hourly_days, daily_days: 30 }, now_us);
            assert_eq!(store.blocks.iter().map(|block| block.tier).min(), Some(finest));
            for _ in 0..5 {
                assert_is_sum(&store, &all, &any_range(rng, unit_us), rng);
            }
        }
    }
}

#[test]
fn the_live_heap_is_averaged_over_time_and_summed_over_instances() {
    let mut store = Store::new();
    // One holds 6 MB for all four hours, and the other 8 MB for the first of them.
    for (id, size, hours) in [("a", 6_000_000, 4), ("b", 8_000_000, 1)] {
        let mut recorder = Recorder::start(id, "", EPOCH_US);
        recorder.alloc(&format!("main;{id}"), size);
        for _ in 0..hours * 4 {
            recorder.advance(15 * MINUTE_US - 1);
            recorder.cut(false);
        }
        store.add(&recorder.segments);
    }
    for now_us in [EPOCH_US, EPOCH_US + 2 * DAY_US] {
        store.merge(now_us, usize::MAX);
        let view = store.view(&(EPOCH_US..EPOCH_US + DAY_US), &[], Resolution::Coarsest);
        let kilobytes: Vec<_> =
            folded_view(&view, "live_bytes").into_values().map(|bytes| (bytes + 500) / 1000).collect();
        assert_eq!(kilobytes, [6000, 2000]);
    }
}

#[test]
fn python_functions_of_one_name_stay_apart_by_file_but_not_by_release() {
    let mut store = Store::new();
    for release in ["v1", "v2"] {
        let mut recorder = Recorder::start(release, "", EPOCH_US);
        recorder.advance(1);
        for (file, size) in [("jobs.py", 4000), ("db/__init__.py", 2000), ("web/__init__.py", 1000)] {
            recorder.alloc(&format!("load@/srv/{release}/{file}"), size);
        }
        recorder.advance(MINUTE_US);
        recorder.cut(false);
        store.add(&recorder.segments);
    }
    let view = store.view(&(EPOCH_US..EPOCH_US + DAY_US), &[], Resolution::Fine);
    let query = query("allocated_bytes");
    let rows = trace_of(&view, &summary(&view), &query).unwrap().functions(&query, 10).unwrap().functions;
    assert_eq!(rows.iter().map(|row| row.own).collect::<Vec<_>>(), [8000, 4000, 2000]);
}

#[test]
fn segments_that_overlap_by_a_moment_do_not_raise_the_peak() {
    let mut store = Store::new();
    for id in ["a", "b"] {
        let mut recorder = Recorder::start(id, "", EPOCH_US);
        recorder.alloc("main;load", 50_000_000);
        recorder.advance(2_000_000);
        // The wall clock, which dates the next segment, is 10 ms behind the recording's.
        recorder.now_us -= 10_000;
        recorder.cut(false);
        recorder.advance(2_000_000);
        recorder.cut(false);
        store.add(&recorder.segments);
    }
    let view = store.view(&(EPOCH_US..EPOCH_US + 5_000_000), &[], Resolution::Fine);
    assert_eq!(summary(&view).heap.unwrap().peak_bytes / 2_000_000, 50);
}

#[test]
fn the_export_to_sqlite_has_the_sums_of_the_range() {
    let mut store = Store::new();
    for id in ["a", "b"] {
        let mut recorder = Recorder::start(id, "", EPOCH_US);
        recorder.advance(1);
        recorder.alloc("main;load", 3000);
        recorder.advance(MINUTE_US);
        store.add(&recorder.finish(None).0);
    }
    let view = store.view(&(EPOCH_US..EPOCH_US + DAY_US), &[], Resolution::Fine);
    let (query, mut file) = (query("allocated_bytes"), tempfile::NamedTempFile::new().unwrap());
    let trace = trace_of(&view, &summary(&view), &query).unwrap();
    trace.export(crate::export::named("sqlite").unwrap(), &query, &mut file).unwrap();
    let sql = "SELECT functions.name, sum(value) FROM selection JOIN sites ON sites.id = site \
               JOIN stacks ON stacks.id = stack JOIN frames USING (location) JOIN functions ON functions.id = function";
    let database = rusqlite::Connection::open(file.path()).unwrap();
    let row: (String, i64) = database.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(row, ("load".into(), 6000));
}
