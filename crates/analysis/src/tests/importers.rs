//! The test that every importer passes.

use std::io::Write;

use memtrace_model::api::Query;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::files::{export, folded, read, read_in_mode, save_fuzz_seed};
use super::fixtures::{self, Fixture};
use super::script::{MILLISECOND, Recording, Script};
use crate::export::EXPORTERS;
use crate::{Error, ReadMode, Trace};

/// Allocations, allocated bytes, temporary, peak and leaked; or each event's samples and period.
fn totals(trace: &Trace) -> String {
    let summary = trace.summary();
    let heap = summary.heap.iter().flat_map(|heap| {
        [heap.allocations, heap.allocated_bytes, heap.temporary, Some(heap.peak_bytes), heap.leaked_bytes]
    });
    let heap = heap.map(|figure| figure.map_or("-".into(), |figure| figure.to_string()));
    let events = summary.events.iter().map(|event| format!("{} {}/{}", event.name, event.samples, event.period));
    heap.chain(events).collect::<Vec<_>>().join(" ")
}

fn snapshot(trace: &Trace) -> Vec<String> {
    [vec![format!("{} {}", trace.summary().format, totals(trace))], folded(trace, None)].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd_with_long_window(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    // By default, a decoder accepts 27.
    encoder.window_log(28).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn is_recognised_without_a_name_plain_or_compressed() {
    for Fixture { name, bytes, snapshot: expected, .. } in fixtures::all() {
        let (start, end) = bytes.split_at(bytes.len() / 2);
        let in_two_streams = [gzip, zstd, xz, bzip2].map(|pack| [pack(start), pack(end)].concat());
        for file in in_two_streams.into_iter().chain([zstd_with_long_window(&bytes), gzip(&xz(&bytes)), bytes.clone()])
        {
            let trace = read(&file).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(snapshot(&trace), expected, "{name}");
            assert!(trace.summary().complete, "{name}: {:?}", trace.summary().diagnostics);
        }
        save_fuzz_seed(name, &bytes);
    }
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    for fixture in fixtures::all().into_iter().filter(|fixture| fixture.is_text) {
        let text = String::from_utf8(fixture.bytes).unwrap();
        let forms =
            [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), format!("\n{}", text.replace('\n', "\n \n"))];
        for form in forms {
            let trace = read(form.as_bytes()).unwrap_or_else(|error| panic!("{form:?}: {error}"));
            assert_eq!(
                (snapshot(&trace), trace.summary().complete),
                (snapshot(&read(text.as_bytes()).unwrap()), true),
                "{form:?}"
            );
        }
        let latin: Vec<u8> =
            text.replace("main", "m\x01in").bytes().map(|byte| if byte == 1 { 0xe4 } else { byte }).collect();
        let expected: Vec<_> = fixture.snapshot.iter().map(|line| line.replace("main", "m\u{fffd}in")).collect();
        assert_eq!(snapshot(&read(&latin).unwrap()), expected);
    }
}

#[test]
fn a_cut_file_gives_what_it_holds_and_says_so() {
    for Fixture { name, bytes, has_end_mark, needs_its_end, is_text, .. } in fixtures::all() {
        let whole = snapshot(&read(&bytes).unwrap());
        // `v 10` is a whole folded file, and the count in heaptrack's closing comment is not needed.
        for length in if is_text { 8..bytes.len() - 3 } else { 1..bytes.len() } {
            // Creating the history's database takes most of the time, and matters little to where a file is cut.
            let mode = if length % 16 == 0 { ReadMode::History } else { ReadMode::Totals };
            match read_in_mode(&bytes[..length], mode) {
                Ok(trace) => {
                    assert!(!has_end_mark || !trace.summary().complete, "{name} cut at {length} passes for whole")
                }
                Err(Error::Input(cause)) => {
                    assert!(length < 290 || needs_its_end, "{name} cut at {length} is refused: {cause}")
                }
                Err(other) => panic!("{name} cut at {length}: {other}"),
            }
        }
        let packed = gzip(&bytes);
        let trace = read(&packed[..packed.len() - 1]).unwrap();
        assert_eq!((snapshot(&trace), trace.summary().complete), (whole, false), "{name}");
    }
}

#[test]
fn two_joined_files_add_up_or_are_refused() {
    // Lines of samples mean the same wherever they stand, and a dump after an equal one changes nothing.
    let (add_up, change_nothing) = (["folded", "perf-script"], ["gperftools-heap"]);
    for Fixture { name, bytes, .. } in fixtures::all() {
        let once = read(&bytes).unwrap();
        let format = once.summary().format.as_str();
        match read(&bytes.repeat(2)) {
            Ok(twice) if add_up.contains(&format) => {
                assert_eq!(twice.summary().events[0].period, 2 * once.summary().events[0].period, "{name}");
            }
            Ok(twice) if change_nothing.contains(&format) => assert_eq!(snapshot(&twice), snapshot(&once), "{name}"),
            Ok(twice) => panic!("{name} reads as {:?}", snapshot(&twice)),
            Err(error) => {
                let message = error.to_string();
                assert!(message.contains("second recording") || message.contains("joined"), "{name}: {message}");
            }
        }
    }
}

#[test]
fn round_trips_through_the_exports() {
    for Fixture { name, bytes, .. } in fixtures::all() {
        let trace = read(&bytes).unwrap();
        for metric in trace.summary().metrics.iter().map(|metric| Some(metric.name.as_str())) {
            let stacks = folded(&trace, metric);
            for format in ["folded", "pprof"].into_iter().filter(|_| !stacks.is_empty()) {
                assert_eq!(
                    folded(&read(&export(&trace, format, metric).unwrap()).unwrap(), None),
                    stacks,
                    "{name} {metric:?} {format}"
                );
            }
        }
        match export(&trace, "heaptrack", None) {
            Ok(text) => {
                let again = read(&text).unwrap();
                for metric in ["peak_bytes", "leaked_bytes", "allocations", "allocated_bytes"].map(Some) {
                    assert_eq!(folded(&again, metric), folded(&trace, metric), "{name} {metric:?}");
                }
            }
            Err(error) => {
                assert!(trace.summary().heap.as_ref().is_none_or(|heap| heap.temporary.is_none()), "{name}: {error}")
            }
        }
    }
}

#[test]
fn a_pprof_export_lasts_as_long_as_its_range() {
    let mut script = Script::new(Recording { has_cpu_and_waits: true, has_history: true, ..Recording::default() });
    for _ in 0..60 {
        script.run("main", 1000 * MILLISECOND);
    }
    let trace = script.exit();
    let seconds = |from: Option<&str>, to: Option<&str>| {
        let (from, to) = (from.map(String::from), to.map(String::from));
        let query = Query { metric: Some("cpu_ns".into()), from, to, ..Query::default() };
        let mut bytes = Vec::new();
        trace.export(crate::export::named("pprof").unwrap(), &query, &mut bytes).unwrap();
        read(&bytes).unwrap().summary().duration_ns / (1000 * MILLISECOND)
    };
    assert_eq!([seconds(None, None), seconds(Some("10s"), Some("11s")), seconds(Some("10s"), None)], [60, 1, 50]);
}

#[test]
fn an_export_is_offered_exactly_where_it_works() {
    for Fixture { name, bytes, .. } in fixtures::all() {
        let trace = read(&bytes).unwrap();
        for exporter in EXPORTERS {
            let works = export(&trace, exporter.name, None).is_ok();
            assert_eq!((exporter.is_available)(trace.summary()), works, "{name} as {}", exporter.name);
        }
    }
}

#[test]
fn rss_is_in_bytes_or_pages_as_each_format_has_it() {
    let summary = |name| {
        read(&fixtures::all().into_iter().find(|fixture| fixture.name == name).unwrap().bytes)
            .unwrap()
            .summary()
            .clone()
    };
    assert_eq!(summary("heaptrack").peak_rss_bytes, Some(0x100 * 4096));
    let dialect = summary("heaptrack-dialect");
    assert_eq!((dialect.peak_rss_bytes, dialect.timed, dialect.duration_ns), (None, false, 20_000_000));
    assert!(dialect.header.iter().any(|fact| fact.name == "RSS at exit" && fact.value == "8.39 MB"));
}

/// Digits and extremes change a length or an index more often than other bytes do.
fn harmful_byte() -> impl Strategy<Value = u8> {
    prop_oneof![any::<u8>(), b'0'..=b'9', Just(0xff), Just(0)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damage_gives_a_refusal_or_a_trace_whose_figures_add_up(
        edits in prop::collection::vec((0.0..1.0, harmful_byte(), 0..3), 1..4),
    ) {
        for Fixture { name, mut bytes, .. } in fixtures::all() {
            for &(share, byte, action) in &edits {
                // The actions insert, replace and remove a byte.
                let at = (share * bytes.len() as f64) as usize;
                bytes.splice(at..at + usize::from(action > 0), (action < 2).then_some(byte));
            }
            let trace = match read(&bytes) {
                Err(Error::Input(_)) => continue,
                other => other.unwrap(),
            };
            if let Some(heap) = &trace.summary().heap {
                let in_stacks = trace.functions(&Default::default(), 1).unwrap().total;
                prop_assert_eq!(in_stacks as u64, heap.peak_bytes, "{}", name);
            }
            for exporter in EXPORTERS.iter().filter(|exporter| exporter.name != "sqlite") {
                prop_assert!(matches!(export(&trace, exporter.name, None), Ok(_) | Err(Error::Query(_))), "{}", name);
            }
        }
    }
}
