//! Heap events that are taken in stretches must count as they do one by one.

use memtrace_format::{Event, REPORTED_BLOCK};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::build::{AddressReuse, Builder};
use crate::profile::{HeapDetail, ModuleId, StackId, ThreadId};

const STACKS: u32 = 4;
/// The process of each thread, by its number from 0.
const PROCESSES_OF_THREADS: [usize; 3] = [0, 0, 1];

/// With so few addresses, frees are missed and unknown blocks are freed.
fn event() -> impl Strategy<Value = Event> {
    let address = || (1..12u64).prop_map(|number| number * 4096);
    let alloc = |(address, size, stack)| Event::Alloc { address, size, stack: StackId(stack) };
    prop_oneof![
        300 => (address(), 0..500u64, 0..=STACKS).prop_map(alloc),
        600 => address().prop_map(|address| Event::Free { address }),
        60 => (1..=PROCESSES_OF_THREADS.len() as u32).prop_map(|thread| Event::Thread(ThreadId(thread))),
        30 => (1..3000u64).prop_map(Event::Time),
        1 => (address().prop_map(|address| address | REPORTED_BLOCK), 0..50u64, 0..=STACKS).prop_map(alloc),
    ]
}

/// All that the events have come to.
fn outcome(mut events: &[Event], takes_stretches: bool) -> String {
    let mut builder = Builder::new(None);
    builder.metadata.contents.heap = HeapDetail::Blocks;
    let processes = [10, 20].map(|pid| builder.add_process(pid, String::new()));
    let [mut thread, ..] = PROCESSES_OF_THREADS.map(|process| builder.add_thread(processes[process], 0, String::new()));
    for address in 0..STACKS {
        let location = builder.tables.intern_address(ModuleId(0), address.into());
        builder.tables.push_stack(StackId(0), location);
    }
    while let [event, later @ ..] = events {
        if takes_stretches && let taken @ 1.. = builder.take_plain_events(&mut thread, events) {
            events = &events[taken..];
            continue;
        }
        match *event {
            Event::Alloc { address, size, stack } => {
                builder.alloc(thread, stack, address, size, AddressReuse::FreesOldBlock)
            }
            Event::Free { address } => builder.free(thread, address),
            Event::Thread(next) => thread = next,
            Event::Time(microseconds) => builder.advance_to(builder.costs.time_ns() + 1000 * microseconds),
            _ => unreachable!(),
        }
        events = later;
    }
    let built = builder.finish().unwrap();
    let (profile, levels) = (built.profile, built.finding_inputs.levels);
    let steps: Vec<_> = levels.processes.iter().map(|process| &process.heap.steps).collect();
    let live_blocks: Vec<_> =
        levels.processes.iter().flat_map(|process| &process.figures).map(|step| step.live_blocks).collect();
    let peaks: Vec<_> = profile.process_peaks.iter().map(|peaks| peaks.heap).collect();
    format!("{:?}", (profile.totals, profile.at_peak, profile.summary, peaks, steps, live_blocks))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn stretches_count_as_single_events_do(events in prop::collection::vec(event(), 0..600)) {
        prop_assert_eq!(outcome(&events, true), outcome(&events, false));
    }
}
