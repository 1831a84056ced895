//! Growth, the function that is named for it, and the note when there is none.

use memtrace_model::diagnostic;
use memtrace_model::finding::FindingKind::Growth;

use super::service::{assert_findings, link, only_finding, service, via_wrappers};
use crate::Trace;
use crate::tests::script::{MILLISECOND, Recording, Script};

fn note(trace: &Trace) -> Option<&str> {
    trace.summary().growth_note.as_deref()
}

/// A service in which `stack` keeps 20 kB at each tick, which is 4 MB/s.
fn growing_at(stack: &str, recording: Recording) -> Trace {
    service(recording, |script, _, kept| kept.push(script.alloc(stack, 20_000))).exit()
}

#[test]
fn a_healthy_service_has_no_finding_however_it_is_recorded() {
    let sampled = Recording { sample_bytes: 64_000, ..Recording::default() };
    let timed = Recording { has_cpu_and_waits: true, ..Recording::default() };
    for recording in [Recording::default(), sampled, timed] {
        let trace = service(recording, |_, _, _| {}).exit();
        assert_findings(&trace, &[]);
        assert_eq!(note(&trace), Some("Nothing is growing."));
    }
}

#[test]
fn steady_growth_is_named_past_the_wrappers_with_the_fastest_first() {
    let trace = service(Recording::default(), |script, _, kept| {
        kept.push(script.alloc(&via_wrappers("queue_job:41"), 5000));
        kept.push(script.alloc(&via_wrappers("log_event:42"), 20_000));
    })
    .exit();
    assert_findings(&trace, &[(Growth, "log_event"), (Growth, "queue_job")]);
    assert_eq!(note(&trace), None);

    let fastest = &trace.summary().findings[0];
    assert_eq!(fastest.message, "log_event grows by 4.00 MB/s since 30.0 ms, through blob");
    assert_eq!((fastest.file.as_deref(), fastest.line), (Some("app.c"), Some(42)));
    assert_eq!(link(fastest), "from=0.298s&function=log_event&metric=growth_bytes&to=1.49s");
}

#[test]
fn growth_in_steps_says_so() {
    let trace = service(Recording::default(), |script, tick, kept| {
        if tick % 50 == 0 {
            kept.push(script.alloc(&via_wrappers("add_segment:43"), 1_000_000));
        }
    })
    .exit();
    let message = &only_finding(&trace, Growth, "add_segment").message;
    assert_eq!(message, "add_segment grows by 3.39 MB/s, in steps, since 310 ms, through blob");
}

#[test]
fn a_vector_that_doubles_grows_and_the_standard_library_is_not_named() {
    let trace = service(Recording::default(), |script, tick, buffer| {
        if tick % 3 == 0 && (tick / 3).is_power_of_two() {
            script.free(buffer.drain(..));
            buffer.push(script.alloc("main;app::record:44;alloc::raw_vec::finish_grow", tick * 40_000));
        }
    })
    .exit();
    assert_eq!(only_finding(&trace, Growth, "app::record").line, Some(44));
}

#[test]
fn a_block_that_is_reallocated_ever_larger_grows() {
    let trace = service(Recording::default(), |script, tick, text| {
        script.free(text.drain(..));
        text.push(script.alloc("main;append_text:45", (tick + 1) * 10_000));
    })
    .exit();
    assert_eq!(only_finding(&trace, Growth, "append_text").message, "append_text grows by 2.00 MB/s since 30.0 ms");
}

#[test]
fn growth_shows_under_a_sawtooth_of_the_same_line() {
    let mut batch = Vec::new();
    let mut script = service(Recording::default(), |script, tick, kept| {
        if tick % 45 == 0 {
            script.free(batch.drain(..));
        }
        let list = if tick % 4 == 0 { kept } else { &mut batch };
        list.push(script.alloc(&via_wrappers("keep_some:46"), 20_000));
    });
    script.free(batch);
    only_finding(&script.exit(), Growth, "keep_some");
}

#[test]
fn direct_mappings_grow_too() {
    let trace = service(Recording::default(), |script, _, _| script.map("main;map_more:47", 1 << 16)).exit();
    let finding = only_finding(&trace, Growth, "map_more");
    assert_eq!(finding.message, "map_more maps a further 13.1 MB/s since 30.0 ms");
    assert_eq!(finding.evidence["metric"], "mapped_bytes");
}

#[test]
fn growth_in_a_sampled_heap_is_an_estimate() {
    let trace = growing_at("main;log_event:42", Recording { sample_bytes: 64_000, ..Recording::default() });
    let message = &only_finding(&trace, Growth, "log_event").message;
    let rate = message.strip_prefix("log_event grows by about ").and_then(|rest| rest.split_once(" MB/s"));
    assert!(rate.is_some_and(|(rate, _)| (3.9..4.1).contains(&rate.parse::<f64>().unwrap())), "{message}");
}

#[test]
fn a_factory_is_a_wrapper_unless_main_calls_it() {
    let nested = growing_at("main;serve:50;make_row:51", Recording::default());
    assert!(only_finding(&nested, Growth, "serve").message.ends_with(", through make_row"));
    only_finding(&growing_at("main;make_row:51", Recording::default()), Growth, "make_row");
}

#[test]
fn a_function_whose_callers_are_all_alike_is_no_wrapper() {
    let trace = service(Recording::default(), |script, _, kept| {
        kept.push(script.alloc("main;on_get:52;remember:54", 10_000));
        kept.push(script.alloc("main;on_put:53;remember:54", 10_000));
    })
    .exit();
    only_finding(&trace, Growth, "remember");
}

#[test]
fn the_note_says_why_nothing_can_be_claimed() {
    let mut untimed = Script::new(Recording::default());
    untimed.alloc("main", 10);
    assert_eq!(note(&untimed.exit()), Some("Growth cannot be judged without times."));

    let mut short = Script::new(Recording::default());
    short.run("main", 400 * MILLISECOND);
    assert_eq!(note(&short.exit()), Some("The run is too short to tell growth from start-up."));

    let mut incomplete = service(Recording::default(), |_, _, _| {});
    incomplete.metadata().diagnose(diagnostic::LOST_EVENTS, "some");
    assert_eq!(note(&incomplete.exit()), Some("Nothing grows in what was recorded, but data is missing."));

    let diffuse = service(Recording::default(), |script, _, kept| {
        kept.extend((0..10).map(|number| script.alloc(&format!("main;part_{number}"), 100)));
    })
    .exit();
    assert_findings(&diffuse, &[]);
    assert_eq!(note(&diffuse), Some("The heap grows, by a little in each of many functions."));
}
