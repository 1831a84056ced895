//! The times and names that perf's samples give a trace, from perf.data and from the text of `perf script`.

use memtrace_model::api::Query;
use memtrace_perf::kind;
use memtrace_perf::sample_type::{CALLCHAIN, IP, TID, TIME};

use super::files::{folded, read};
use super::perf_fixtures::Order;

/// The duration and the number of samples.
fn extent(file: &[u8]) -> (u64, u64) {
    let trace = read(file).unwrap();
    (trace.summary().duration_ns, trace.summary().events.iter().map(|event| event.samples).sum())
}

#[test]
fn the_made_up_time_of_an_off_cpu_sample_does_not_lengthen_the_trace() {
    const ATTRIBUTE_BYTES: u64 = 64;
    let order = Order { is_big_endian: false };
    let attribute = order.words(&[ATTRIBUTE_BYTES << 32, 0, 1000, IP | TID | TIME, 0, 0, 0, 0]);
    let mut pipe = [b"PERFILE2".into(), order.words(&[16]), order.record(kind::HEADER_ATTR, 0, &[attribute])].concat();
    for time in [5_000_000_000, 7_000_000_000, !0 << 32] {
        pipe.extend(order.record(kind::SAMPLE, 0, &[order.words(&[0x1000, 7 << 32 | 7, time])]));
    }
    assert_eq!(extent(&pipe), (2_000_000_000, 3));

    let text = "app 7 5.000000: 1000 cycles:\n\t1000 main (/app)\n\n\
                app 7 7.000000: 1000 cycles:\n\t1000 main (/app)\n\n\
                app 7 18446744069.414584: 1000 offcpu-time:\n\t1000 main (/app)\n";
    assert_eq!(extent(text.as_bytes()), (2_000_000_000, 3));
}

#[test]
fn a_process_has_the_name_of_its_main_thread_even_if_another_is_sampled_first() {
    let text = "GC Thread#0 7/8 5.000000: 1000 cycles:\n\t1000 collect (/java)\n\n\
                java 7/7 6.000000: 1000 cycles:\n\t2000 main (/java)\n";
    let processes = read(text.as_bytes()).unwrap().processes(&Query::default()).unwrap();
    assert_eq!(processes.iter().map(|process| process.name.as_str()).collect::<Vec<_>>(), ["java"]);
}

/// Whether the file's only stack is marked as cut.
fn is_truncated(file: &[u8]) -> bool {
    folded(&read(file).unwrap(), None)[0].starts_with("[truncated];")
}

#[test]
fn a_chain_is_cut_at_the_limit_of_its_event() {
    const ATTRIBUTE_BYTES: u64 = 112;
    let pipe = |limit: u64, depth: u64| {
        let order = Order { is_big_endian: false };
        let mut attribute = [0; 14];
        attribute[..4].copy_from_slice(&[ATTRIBUTE_BYTES << 32, 0, 1000, IP | TID | CALLCHAIN]);
        attribute[13] = limit << 32;
        let sample: Vec<_> = [0x1000, 7 << 32 | 7, depth].into_iter().chain(0x1000..0x1000 + depth).collect();
        [
            b"PERFILE2".into(),
            order.words(&[16]),
            order.record(kind::HEADER_ATTR, 0, &[order.words(&attribute)]),
            order.record(kind::SAMPLE, 0, &[order.words(&sample)]),
        ]
        .concat()
    };
    for (limit, depth, is_cut) in [(8, 8, true), (8, 7, false), (0, 127, true), (0, 8, false), (512, 127, false)] {
        assert_eq!(is_truncated(&pipe(limit, depth)), is_cut, "{depth} of {limit}");
    }
}

#[test]
fn a_chain_in_text_is_cut_at_the_default_limit_or_where_unwinding_failed() {
    let text = |depth, end: &str| format!("app 7 5.000000: 1 cycles:\n{}{end}", "\t1000 walk (/app)\n".repeat(depth));
    assert!(is_truncated(text(127, "").as_bytes()));
    assert!(!is_truncated(text(126, "\t1000 step (inlined)\n").as_bytes()));
    let failed = text(2, "\tffffffffffffffff [unknown] ([unknown])\n");
    assert_eq!(folded(&read(failed.as_bytes()).unwrap(), None), ["[truncated];walk;walk 1"]);
}
