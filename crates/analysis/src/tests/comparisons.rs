//! What a trace tells a comparison or a limit about the moments and the parts of the run that its figures cover.

use memtrace_model::api::Query;
use memtrace_model::diagnostic::LIMIT_REACHED;
use memtrace_model::diff::Diff;
use memtrace_model::summary::Ending;

use super::script::{MILLISECOND, Recording, Script};
use crate::Trace;

fn warnings(traces: [&Trace; 2], metric: &str) -> Vec<String> {
    let query = Query { metric: Some(metric.into()), ..Query::default() };
    Diff::of(&traces.map(|trace| trace.tree(&query).unwrap()), traces.map(Trace::summary)).unwrap().warnings
}

#[test]
fn mappings_that_are_read_at_different_moments_are_warned_of() {
    let [short, long] = [400, 600].map(|length| {
        let mut script = Script::new(Recording::default());
        let pages = script.map("main", 100 << 20);
        script.advance(length * MILLISECOND);
        script.unmap(pages);
        script.exit()
    });
    assert!(warnings([&short, &long], "mapped_bytes").concat().contains("only the trace after is read at its peak"));
    assert!(warnings([&long, &long], "mapped_bytes").is_empty());
}

#[test]
fn a_part_of_a_run_is_warned_of() {
    let mut script = Script::new(Recording::default());
    script.metadata().diagnose(LIMIT_REACHED, "time was up");
    let (part, whole) = (script.finish(None), Script::new(Recording::default()).exit());
    assert_eq!(
        warnings([&part, &whole], "allocations"),
        ["the trace before covers only a part of the run: time was up"]
    );
}

#[test]
fn missing_snapshots_are_warned_of_only_for_their_metrics() {
    let with_child = |snapshot: fn(&mut Script)| {
        let mut script = Script::new(Recording::default());
        let (parent, child) = (script.process(), script.fork("child"));
        script.switch_to(child);
        script.alloc("main;lose", 5000);
        snapshot(&mut script);
        script.end_process(Ending::Exited);
        script.switch_to(parent);
        script.snapshot(false);
        script.exit()
    };
    let none = with_child(|_| {});
    let early = with_child(|script| script.snapshot(true));
    let at_exit = with_child(|script| script.snapshot(false));
    assert_eq!(warnings([&none, &at_exit], "unreachable_bytes"), ["the trace before has no snapshot of 1 process"]);
    assert!(warnings([&at_exit, &early], "unreachable_bytes").concat().contains("after lacks what 1 process leaked"));
    assert!(warnings([&none, &early], "allocations").is_empty());
}

#[test]
fn the_selected_span_is_the_life_of_the_processes_within_the_range() {
    let mut script = Script::new(Recording { has_history: true, ..Recording::default() });
    let parent = script.process();
    script.advance(100);
    let child = script.fork("child");
    script.switch_to(child);
    script.advance(500);
    script.end_process(Ending::Exited);
    script.switch_to(parent);
    script.advance(400);
    let trace = script.exit();
    let span = |process: &str, from: &str| {
        let query = Query { process: Some(process.into()), from: Some(from.into()), ..Query::default() };
        trace.summary_of(&query).unwrap().selected_span
    };
    assert_eq!(span("", ""), None);
    assert_eq!(span("", "300ns"), Some((300, 1000)));
    assert_eq!(span("child", ""), Some((100, 600)));
    assert_eq!(span("child", "300ns"), Some((300, 600)));
    assert_eq!(span("child", "700ns"), Some((700, 700)));
}
