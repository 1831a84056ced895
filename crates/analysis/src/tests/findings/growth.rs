//! Growth, the function that is named for it, and the note when there is none.

use memtrace_model::api::Query;
use memtrace_model::diagnostic;
use memtrace_model::finding::FindingKind::{Growth, Killed, Leak};
use memtrace_model::finding::GrowthVerdict;
use memtrace_model::summary::{Ending, Exit};

use super::service::{TICKS, assert_findings, link, only_finding, service, via_wrappers};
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
    let limit = " Sampling would hide a gain below 640 kB.";
    for (recording, limit) in [(Recording::default(), ""), (sampled, limit), (timed, "")] {
        let trace = service(recording, |_, _, _| {}).exit();
        assert_findings(&trace, &[]);
        assert_eq!(note(&trace), Some(format!("Nothing is growing.{limit}").as_str()));
        assert_eq!(trace.summary().growth, Some(GrowthVerdict::Steady));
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
    assert_eq!(message, "add_segment grows by 4.00 MB/s, in steps, since 490 ms, through blob");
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
    let trace = service(Recording::default(), |script, _, _| _ = script.map("main;map_more:47", 1 << 16)).exit();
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
}

#[test]
fn growth_that_is_spread_thinly_is_one_finding() {
    let trace = service(Recording::default(), |script, _, kept| {
        kept.extend((0..10).map(|number| script.alloc(&format!("main;part_{number}"), 100 + number)));
    })
    .exit();
    let message = &only_finding(&trace, Growth, "part_9").message;
    assert_eq!(message, "part_9 grows by 21.8 kB/s since 30.0 ms, and part_8 and others with it by 187 kB/s");
}

#[test]
fn a_jump_is_told_apart_from_the_rate() {
    let trace = service(Recording::default(), |script, tick, kept| {
        kept.push(script.alloc("main;remember", if tick == 200 { 30_000_000 } else { 20_000 }));
    })
    .exit();
    let message = &only_finding(&trace, Growth, "remember").message;
    assert_eq!(message, "remember grows by 4.00 MB/s since 30.0 ms, plus 30.0 MB at once");
}

#[test]
fn helpers_that_grow_under_one_caller_are_one_finding() {
    let trace = service(Recording::default(), |script, _, kept| {
        for (helper, size) in [("parse_tree", 9000), ("plan", 11_000)] {
            kept.push(script.alloc(&format!("main;serve;prepare:7;{helper};app+0x1f;xmalloc"), size));
        }
    })
    .exit();
    let finding = only_finding(&trace, Growth, "prepare");
    assert_eq!((finding.message.as_str(), finding.line), ("prepare grows by 4.00 MB/s since 30.0 ms", Some(7)));
    let stack: Vec<_> = finding.stack.iter().map(|frame| frame.function.as_str()).collect();
    assert_eq!(stack, ["xmalloc", "app+0x1f", "plan", "prepare", "serve", "main"]);
}

#[test]
fn a_cache_that_one_function_fills_and_another_turns_over_does_not_grow() {
    let trace = service(Recording::default(), |script, tick, entries| {
        if tick == 0 {
            entries.extend((0..2 * TICKS).map(|_| script.alloc("main;load_snapshot", 20_000)));
        }
        script.free([entries.remove(0)]);
        entries.push(script.alloc("main;serve;update", 20_000));
    })
    .exit();
    assert_findings(&trace, &[]);
    assert_eq!(note(&trace), Some("Nothing is growing."));
}

#[test]
fn a_rise_that_is_too_late_to_judge_is_no_all_clear() {
    let trace = service(Recording::default(), |script, tick, kept| {
        kept.extend((tick > TICKS - 20).then(|| script.alloc("main;late", 200_000)));
    })
    .finish(None);
    assert_findings(&trace, &[]);
    assert_eq!(trace.summary().growth, Some(GrowthVerdict::Unknown));
    assert!(note(&trace).is_some_and(|note| note.contains("late has risen by 3.")), "{:?}", note(&trace));
}

/// The verdict on a second of load, in whose first `rising_ticks` memory is kept, and a quiet time after it.
fn after_load(rising_ticks: u64, quiet_ticks: u64, requests_when_quiet: u64) -> Option<GrowthVerdict> {
    let mut script = Script::new(Recording::default());
    for tick in 0..200 + quiet_ticks {
        if tick < rising_ticks {
            script.alloc("main;serve;remember", 50_000);
        }
        for _ in 0..if tick < 200 { 10 } else { requests_when_quiet } {
            let request = script.alloc("main;serve", 100);
            script.free([request]);
        }
        script.run("main", 5 * MILLISECOND);
    }
    script.finish(None).summary().growth
}

#[test]
fn a_rise_that_only_idleness_ends_is_no_all_clear_however_early() {
    for quiet_ticks in [100, 190, 210, 400, 1000, 2000] {
        assert_eq!(after_load(200, quiet_ticks, 0), Some(GrowthVerdict::Unknown), "{quiet_ticks}");
        assert_eq!(after_load(80, quiet_ticks, 0), Some(GrowthVerdict::Steady), "a full cache, {quiet_ticks}");
        assert_eq!(after_load(200, quiet_ticks, 2), Some(GrowthVerdict::Steady), "a lighter load, {quiet_ticks}");
    }
}

#[test]
fn a_leak_that_is_the_growth_is_not_listed_twice() {
    let trace = service(Recording::default(), |script, _, _| {
        script.alloc("main;lose", 2000);
    })
    .exit();
    assert_eq!(only_finding(&trace, Growth, "lose").includes, [Leak]);
    let suppressed = trace.summary_of(&Query { suppress: Some("leak:lose".into()), ..Query::default() }).unwrap();
    assert_eq!(suppressed.findings[0].includes, []);
}

/// A service in which `runaway` takes 400 MB at this tick, and which then ends by a signal.
fn killed(runaway_tick: u64, signal: u32) -> Trace {
    let mut script = Script::new(Recording::default());
    script.alloc("main;load", 50_000_000);
    for tick in 0..=TICKS {
        script.run("main", 5 * MILLISECOND);
        if tick == runaway_tick {
            script.alloc("main;serve;runaway", 400_000_000);
        }
    }
    script.finish(Some(Exit::Signal(signal)))
}

#[test]
fn the_first_finding_of_a_killed_process_says_what_rose_last_and_what_it_held() {
    let held = "the process held 450 MB when it was killed by signal 9";
    let trace = killed(TICKS, 9);
    let finding = only_finding(&trace, Growth, "runaway");
    assert_eq!(finding.message, format!("runaway took 400 MB within the last 25.0 ms; {held}"));
    assert!(finding.counts_as(Killed));

    let trace = killed(TICKS / 2, 9);
    let message = &only_finding(&trace, Killed, "runaway").message;
    assert_eq!(message, &format!("runaway rose last, by 400 MB until 780 ms; {held}"));
    assert_eq!(trace.summary().growth, Some(GrowthVerdict::Unknown));

    let message = only_finding(&killed(TICKS + 1, 9), Killed, "load").message.clone();
    assert!(message.starts_with("load held most, 50.0 MB, and nothing rose sharply after start-up"), "{message}");
}

#[test]
fn a_process_that_was_asked_to_stop_has_a_finding_only_if_it_was_running_away() {
    only_finding(&killed(TICKS, 15), Growth, "runaway");
    assert_findings(&killed(TICKS / 2, 15), &[]);
}

#[test]
fn a_child_that_grows_for_a_part_of_the_trace_is_named_beside_a_larger_parent_of_its_name() {
    let mut script = Script::new(Recording::default());
    script.alloc("main;load", 200_000_000);
    script.run("main", 4000 * MILLISECOND);
    let parent = script.process();
    let child = script.fork("app");
    script.switch_to(child);
    for _ in 0..200 {
        script.alloc("main;serve;remember", 20_000);
        script.run("main", 5 * MILLISECOND);
    }
    script.end_process(Ending::Exited);
    script.switch_to(parent);
    script.run("main", 5000 * MILLISECOND);

    let trace = script.finish(None);
    let finding = only_finding(&trace, Growth, "remember");
    assert_eq!(finding.message, "remember grows by 4.00 MB/s since 4.03 s, in app (pid 101)");
    assert_eq!(finding.process.as_ref().map(|process| process.pid), Some(101));
}
