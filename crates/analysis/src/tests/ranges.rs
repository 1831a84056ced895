//! Every metric over every kind of selection, against a model that keeps all blocks and computes by definition.

use std::collections::BTreeMap;

use memtrace_model::api::Query;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::build::{AddressReuse, Builder};
use crate::profile::{HeapDetail, StackId};
use crate::{NoFiles, ReadMode, Trace, pipeline};

#[derive(Clone, Debug)]
enum Step {
    Wait(u64),
    Alloc {
        thread: usize,
        function: usize,
        address: u64,
        size: u64,
    },
    Free {
        thread: usize,
        address: u64,
    },
    /// The thread's process execs.
    Exec {
        thread: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (1..5u64).prop_map(Step::Wait),
        12 => (0..4usize, 0..5usize, 1..12u64, 0..100u64)
            .prop_map(|(thread, function, address, size)| Step::Alloc { thread, function, address, size }),
        12 => (0..4usize, 1..12u64).prop_map(|(thread, address)| Step::Free { thread, address }),
        1 => (0..4usize).prop_map(|thread| Step::Exec { thread }),
    ]
}

/// Threads 0 and 1 share a process, as do 2 and 3.
fn build(steps: &[Step], mode: ReadMode) -> Trace {
    let mut builder = pipeline::start(mode).unwrap();
    builder.metadata.contents.heap = HeapDetail::Blocks;
    builder.metadata.contents.has_threads = true;
    let start = |builder: &mut Builder, index: u32| {
        let process = builder.add_process(100 + index, String::new());
        (process, [0, 1].map(|n| builder.add_thread(process, index * 2 + n + 1, String::new())))
    };
    let mut processes = [start(&mut builder, 0), start(&mut builder, 1)];
    let mut now = 0;
    for step in steps {
        match *step {
            Step::Wait(time) => {
                now += time;
                builder.advance_to(now);
            }
            Step::Alloc { thread, function, address, size } => {
                let location = builder.tables.intern_label(&format!("f{function}"));
                let stack = builder.tables.intern_stack(StackId(0), location);
                builder.alloc(processes[thread / 2].1[thread % 2], stack, address, size, AddressReuse::LeaksOldBlock);
            }
            Step::Free { thread, address } => builder.free(processes[thread / 2].1[thread % 2], address),
            Step::Exec { thread } => {
                builder.end_process(processes[thread / 2].0);
                processes[thread / 2] = start(&mut builder, thread as u32 / 2);
            }
        }
    }
    builder.advance_to(now + 1);
    Trace(pipeline::finish(builder, mode, &mut NoFiles).unwrap())
}

/// A block in the model. Its moments are indexes of steps.
#[derive(Default)]
struct Block {
    thread: usize,
    function: usize,
    size: i64,
    born: usize,
    freed: Option<usize>,
    released: Option<usize>,
    is_temporary: bool,
}

/// All blocks, and the time of each step.
fn model(steps: &[Step]) -> (Vec<Block>, Vec<u64>) {
    let mut blocks = Vec::<Block>::new();
    let mut times = Vec::new();
    let mut now = 0;
    let mut live = BTreeMap::new();
    let mut last_allocated = [None; 4];
    for (at, step) in steps.iter().enumerate() {
        match *step {
            Step::Wait(time) => now += time,
            Step::Alloc { thread, function, address, size } => {
                last_allocated[thread] = Some(blocks.len());
                live.insert((thread / 2, address), blocks.len());
                blocks.push(Block { thread, function, size: size as i64, born: at, ..Block::default() });
            }
            Step::Free { thread, address } => {
                let previous = last_allocated[thread].take();
                if let Some(index) = live.remove(&(thread / 2, address)) {
                    (blocks[index].freed, blocks[index].is_temporary) = (Some(at), previous == Some(index));
                }
            }
            Step::Exec { thread } => live.retain(|&(process, _), index| {
                blocks[*index].released = (process == thread / 2).then_some(at);
                process != thread / 2
            }),
        }
        times.push(now);
    }
    (blocks, times)
}

fn live_before(block: &Block, moment: usize) -> i64 {
    let has_ended = block.freed.or(block.released).is_some_and(|end| end < moment);
    if block.born < moment && !has_ended { block.size } else { 0 }
}

/// By function: a metric's value over the steps from `start` to before `end`.
fn expected(blocks: &[&Block], metric: &str, start: usize, end: usize) -> BTreeMap<String, i64> {
    let total = |moment: &usize| blocks.iter().map(|block| live_before(block, *moment)).sum::<i64>();
    let peak = (start..=end).rev().max_by_key(total).unwrap();
    let mut values = BTreeMap::new();
    for block in blocks {
        let is_born = (start..end).contains(&block.born);
        let is_freed = block.freed.is_some_and(|at| (start..end).contains(&at));
        *values.entry(format!("f{}", block.function)).or_default() += match metric {
            "allocations" => i64::from(is_born),
            "allocated_bytes" => i64::from(is_born) * block.size,
            "temporary" => i64::from(is_freed && block.is_temporary),
            "peak_bytes" => live_before(block, peak),
            "leaked_bytes" => i64::from(is_born && !is_freed) * block.size,
            "live_bytes" => live_before(block, end),
            "growth_bytes" => live_before(block, end) - live_before(block, start),
            _ => unreachable!(),
        };
    }
    values.retain(|_, value| *value != 0);
    values
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 30, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_index_agrees_with_the_definitions(
        steps in prop::collection::vec(step(), 1..900),
        selections in prop::collection::vec((0.0..1.0, 0.0..1.0, prop::option::of(0..4usize)), 6),
    ) {
        let file = tempfile::NamedTempFile::new().unwrap();
        build(&steps, ReadMode::Index(file.path()));
        let trace = Trace::open_index(file.path()).unwrap();
        let (blocks, times) = model(&steps);
        let length = trace.summary().duration_ns as f64;

        for (a, b, thread) in selections.into_iter().chain([(0.0, 1.0, None), (0.0, 0.5, None), (0.3, 1.0, None)]) {
            let (from, to) = ((f64::min(a, b) * length) as u64, (f64::max(a, b) * length) as u64);
            let (start, end) = (times.partition_point(|&time| time < from), times.partition_point(|&time| time <= to));
            let is_chosen = |block: &&Block| thread.is_none_or(|thread| thread == block.thread);
            let chosen: Vec<_> = blocks.iter().filter(is_chosen).collect();
            let mut query = Query {
                from: Some(format!("{from}ns")),
                to: Some(format!("{to}ns")),
                thread: thread.map(|thread| (thread + 1).to_string()),
                ..Query::default()
            };
            for metric in &trace.summary().metrics {
                query.metric = Some(metric.name.clone());
                let rows = trace.functions(&query, 99).unwrap().functions;
                let found: BTreeMap<_, _> = rows.into_iter().map(|row| (row.function, row.own)).collect();
                prop_assert_eq!(found, expected(&chosen, &metric.name, start, end), "{:?}", query);
            }

            let heap = trace.summary_of(&query).unwrap().heap.unwrap();
            let timeline = trace.timeline_with_bands(&query, 7, 5).unwrap();
            let sum = |metric| expected(&chosen, metric, start, end).values().sum::<i64>() as u64;
            let levels: Vec<_> = timeline.heap.unwrap().into_iter().map(Option::unwrap).collect();
            prop_assert_eq!(heap.peak_bytes, sum("peak_bytes"));
            prop_assert_eq!(levels.iter().map(|level| level.max).max(), Some(heap.peak_bytes));
            prop_assert_eq!(levels.last().unwrap().last, sum("live_bytes"));
            // Only a function that stays under a hundredth of the peak has no band.
            let without_band = 5 * (heap.peak_bytes / 100);
            for (step, level) in levels.iter().enumerate() {
                let in_bands: u64 = timeline.bands.iter().map(|band| band.live[step].unwrap()).sum();
                prop_assert!((in_bands..=in_bands + without_band).contains(&level.max), "{:?}", query);
            }
            prop_assert_eq!(timeline.allocations.unwrap().iter().sum::<u64>(), sum("allocations"));
        }
    }
}

#[test]
fn a_day_with_one_short_spike_still_shows_it() {
    let spike = [
        Step::Alloc { thread: 0, function: 0, address: 1, size: 5000 },
        Step::Wait(10_000_000),
        Step::Free { thread: 0, address: 1 },
    ];
    let half_a_day = [Step::Wait(43_200_000_000_000)];
    let trace = build(&[&half_a_day[..], &spike, &half_a_day].concat(), ReadMode::History);
    let levels = trace.timeline_with_bands(&Query::default(), 101, 0).unwrap().heap.unwrap();
    let raised: Vec<_> = levels
        .iter()
        .map(|level| level.unwrap())
        .enumerate()
        .filter(|(_, level)| level.max > 0)
        .map(|(step, level)| (step, level.max, level.last))
        .collect();
    assert_eq!((levels.len(), raised), (101, vec![(50, 5000, 0)]));
}

#[test]
fn bands_are_exact_at_the_steps_that_a_long_range_restores_from_checkpoints() {
    let turn = |number: u64| {
        let alloc =
            Step::Alloc { thread: 0, function: number as usize % 2, address: 1 + number % 90, size: 100 + number };
        [Step::Free { thread: 0, address: 1 + number % 90 }, alloc, Step::Wait(1000)]
    };
    let trace = build(&(0..2000).flat_map(turn).collect::<Vec<_>>(), ReadMode::History);
    let timeline = trace.timeline_with_bands(&Query::default(), 50, 5).unwrap();
    let in_bands = |step: usize| timeline.bands.iter().map(|band| band.live[step]).sum::<Option<u64>>();
    let levels = timeline.heap.iter().flatten().enumerate();
    let restored: Vec<_> = levels.filter_map(|(step, level)| Some((in_bands(step)?, level.unwrap().max))).collect();
    assert!((15..25).contains(&restored.len()), "{restored:?}");
    assert!(restored.iter().all(|(found, wanted)| found == wanted), "{restored:?}");
}
