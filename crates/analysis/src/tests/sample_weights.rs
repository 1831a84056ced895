//! What a sample weighs if it was taken by frequency, so that the kernel chose its period.

use memtrace_format::{Chunk, Encoder, Record};
use memtrace_model::diagnostic::UNKNOWN_PERIODS;
use memtrace_perf::kind;
use memtrace_perf::sample_type::{IP, PERIOD, TID};

use super::files::{file_of, read};
use super::perf_fixtures::Order;
use crate::Trace;

/// The PMU types whose event 0 has this name.
const CYCLES: u64 = 0;
const CPU_CLOCK: u64 = 1;

/// A pipe of perf's with three samples at 250 Hz. If they state their periods, those are 1, 20 and 300.
fn perf_trace(pmu_type: u64, has_periods: bool) -> Trace {
    const ATTRIBUTE_BYTES: u64 = 64;
    const FREQUENCY_FLAG: u64 = 1 << 10;
    let order = Order { is_big_endian: false };
    let sample_type = if has_periods { IP | TID | PERIOD } else { IP | TID };
    let attribute = order.words(&[ATTRIBUTE_BYTES << 32 | pmu_type, 0, 250, sample_type, 0, FREQUENCY_FLAG, 0, 0]);
    let mut pipe = [b"PERFILE2".into(), order.words(&[16]), order.record(kind::HEADER_ATTR, 0, &[attribute])].concat();
    for period in [1, 20, 300] {
        let fields = [0x1000, 7 << 32 | 7, period];
        pipe.extend(order.record(kind::SAMPLE, 0, &[order.words(&fields[..sample_type.count_ones() as usize])]));
    }
    read(&pipe).unwrap()
}

fn has_warning(trace: &Trace) -> bool {
    trace.summary().diagnostics.iter().any(|diagnostic| diagnostic.code == UNKNOWN_PERIODS.code)
}

/// The only event's metric and total, and whether the trace warns of its weights.
fn weights(trace: &Trace) -> (&str, i128, bool) {
    let [event] = &trace.summary().events[..] else { panic!("not one event") };
    (&event.metric, event.period, has_warning(trace))
}

#[test]
fn cycles_weigh_their_own_periods_and_are_no_time() {
    assert_eq!(weights(&perf_trace(CYCLES, true)), ("cycles", 321, false));
}

#[test]
fn a_frequency_is_not_taken_for_a_period() {
    assert_eq!(weights(&perf_trace(CPU_CLOCK, false)), ("cpu_ns", 3 * 4_000_000, false));
    assert_eq!(weights(&perf_trace(CYCLES, false)), ("cycles#samples", 3, true));
}

#[test]
fn a_recording_by_cycles_warns_of_its_cpu_time() {
    let recording = |event: &str| {
        let mut encoder = Encoder::default();
        encoder.record(&Record::Start { command: b"./app".into(), host: Vec::new(), unix_ns: 0 });
        encoder.record(&Record::Cpu { period_ns: 1000, event: event.into() });
        let file = file_of([encoder.swap_chunk(Chunk::default())]);
        read(&file).unwrap()
    };
    assert_eq!(["cycles", "cpu-clock"].map(|event| has_warning(&recording(event))), [true, false]);
}
