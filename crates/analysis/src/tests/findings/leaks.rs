//! Leaks, and what keeps them from being reported.

use memtrace_model::api::Query;
use memtrace_model::diagnostic;
use memtrace_model::finding::FindingKind::{Growth, Leak};
use memtrace_model::summary::{Ending, Exit};

use super::service::{assert_findings, link, named, only_finding, service, via_wrappers};
use crate::Trace;
use crate::tests::script::{MILLISECOND, Recording, Script};

/// Loses 14 kB and 2 kB early in the run, and has the C library keep a stream's buffer.
fn leaking() -> Script {
    let mut script = service(Recording::default(), |script, tick, _| {
        if tick < 20 {
            script.alloc(&via_wrappers("lose_name:60"), 100);
            script.alloc(&via_wrappers("lose_buffer:61"), 700);
        }
    });
    script.alloc("main;greet:62;libc!puts;libc!_IO_file_doallocate", 4096);
    script
}

/// The total leaked bytes of each of `names` in the stacks of the query.
fn leaked_under<const N: usize>(trace: &Trace, query: Query, names: [&str; N]) -> [i64; N] {
    let rows = trace.functions(&Query { metric: Some("leaked_bytes".into()), ..query }, usize::MAX).unwrap().functions;
    names.map(|name| rows.iter().find(|row| row.function == name).map_or(0, |row| row.total))
}

fn suppressing(patterns: &str) -> Query {
    Query { suppress: Some(patterns.into()), ..Query::default() }
}

#[test]
fn leaks_are_named_past_the_wrappers_with_the_largest_first() {
    let trace = leaking().exit();
    assert_findings(&trace, &[(Leak, "lose_buffer"), (Leak, "lose_name")]);
    let largest = &trace.summary().findings[0];
    assert_eq!(largest.message, "lose_buffer allocated 14.0 kB that was never freed, through blob");
    assert_eq!(link(largest), "function=lose_buffer&metric=leaked_bytes");
}

#[test]
fn a_leak_needs_a_kilobyte_and_a_hundredth_of_the_largest() {
    let leaks_of = |sizes: [u64; 2]| {
        let mut script = Script::new(Recording::default());
        script.alloc("main;first", sizes[0]);
        script.alloc("main;second", sizes[1]);
        script.exit()
    };
    assert_findings(&leaks_of([1000, 999]), &[(Leak, "first")]);
    assert_findings(&leaks_of([200_000, 1999]), &[(Leak, "first")]);
    assert_findings(&leaks_of([200_000, 2000]), &[(Leak, "first"), (Leak, "second")]);
}

#[test]
fn a_leak_in_a_sampled_heap_needs_ten_samples() {
    let leaks_of = |blocks: [usize; 2]| {
        let mut script = Script::new(Recording { sample_bytes: 100_000, ..Recording::default() });
        for (stack, count) in ["main;first", "main;second"].into_iter().zip(blocks) {
            (0..count).for_each(|_| _ = script.alloc(stack, 100));
        }
        script.exit()
    };
    let few = leaks_of([3000, 2000]);
    assert!(leaked_under(&few, Query::default(), ["first"]) > [100_000]);
    assert_findings(&few, &[]);
    assert_findings(&leaks_of([15_000, 3000]), &[(Leak, "first")]);
}

#[test]
fn a_program_that_does_not_clean_up_gets_one_finding_which_says_so() {
    let mut script = Script::new(Recording::default());
    for number in 1..=20 {
        script.alloc(&format!("main;table_{number}"), number * 1000);
    }
    let trace = script.exit();
    assert_eq!(
        only_finding(&trace, Leak, "table_20").message,
        "cannot be told, since the program does not clean up: table_20 allocated 20.0 kB of the 210 kB that was never freed"
    );
}

#[test]
fn a_shell_that_does_not_clean_up_is_told_from_a_larger_program_that_leaks() {
    let mut script = Script::new(Recording::default());
    let buffer = script.alloc("main;load", 1_000_000);
    script.alloc("main;lose", 5000);
    script.free([buffer]);
    let program = script.process();
    for function_count in [20, 3] {
        let shell = script.fork("sh");
        script.switch_to(shell);
        for number in 1..=function_count {
            script.alloc(&format!("main;table_{number}"), number * 1000);
        }
        script.end_process(Ending::Exited);
        script.switch_to(program);
    }
    let trace = script.exit();
    assert_findings(&trace, &[(Leak, "lose"), (Leak, "table_20")]);
    assert_eq!(trace.summary().findings.iter().map(|leak| leak.bytes).collect::<Vec<_>>(), [Some(5000), None]);
}

#[test]
fn what_a_shell_leaves_is_no_part_of_its_childs_growth() {
    let mut script = Script::new(Recording::default());
    for number in 1..=20 {
        script.alloc(&format!("main;table_{number}"), number * 1000);
    }
    let shell = script.process();
    let child = script.fork("job");
    script.switch_to(child);
    let mut rows = Vec::new();
    for _ in 0..300 {
        rows.push(script.alloc("main;collect", 20_000));
        script.run("main", 5 * MILLISECOND);
    }
    script.free(rows);
    script.end_process(Ending::Exited);
    script.switch_to(shell);
    let trace = script.exit();
    assert_findings(&trace, &[(Growth, "collect"), (Leak, "table_20")]);
    assert!(!trace.summary().findings[0].counts_as(Leak));
}

#[test]
fn a_snapshot_before_the_exit_does_not_rule_out_leaks() {
    let is_judged = |is_mid_run, exit| {
        let mut script = Script::new(Recording::default());
        script.snapshot(is_mid_run);
        script.alloc("main;lose", 5000);
        script.run("main", MILLISECOND);
        let trace = script.finish(exit);
        assert_findings(&trace, &[]);
        trace.summary().unjudged.iter().flatten().all(|unjudged| unjudged.kind != Leak)
    };
    assert!(!is_judged(true, Some(Exit::Code(0))));
    assert!(is_judged(false, Some(Exit::Code(0))));
    assert!(is_judged(true, None), "one that runs on can have no snapshot at its exit");
}

#[test]
fn an_attached_program_is_not_told_just_to_add_a_snapshot_at_its_exit() {
    let mut script = Script::new(Recording::default());
    script.attach();
    script.snapshot(true);
    let trace = script.exit();
    let unjudged = trace.summary().unjudged.iter().flatten().find(|unjudged| unjudged.kind == Leak).unwrap();
    assert!(unjudged.reason.contains("launch the program under the recorder"), "{}", unjudged.reason);
}

#[test]
fn a_program_that_had_no_chance_to_free_has_no_leak() {
    assert_findings(&leaking().finish(None), &[]);
    assert_findings(&leaking().finish(Some(Exit::Signal(9))), &[]);

    let mut replaced = leaking();
    replaced.exec();
    assert_findings(&replaced.exit(), &[]);
}

#[test]
fn an_incomplete_trace_has_no_leak() {
    let mut script = leaking();
    script.metadata().diagnose(diagnostic::LOST_EVENTS, "some");
    assert_findings(&script.exit(), &[]);
}

#[test]
fn a_format_that_records_no_exit_is_taken_to_have_exited() {
    let mut script = leaking();
    script.metadata().contents.records_exit = false;
    assert_findings(&script.finish(None), &[(Leak, "lose_buffer"), (Leak, "lose_name")]);
}

#[test]
fn what_the_runtime_keeps_is_set_aside_only_while_it_is_folded() {
    let trace = leaking().exit();
    let names = ["[kept by the runtime]", "greet"];
    assert_eq!(leaked_under(&trace, Query { fold: Some(true), ..Query::default() }, names), [4096, 0]);
    assert_eq!(leaked_under(&trace, Query::default(), names), [0, 4096]);
}

#[test]
fn own_code_that_the_runtime_calls_is_not_set_aside() {
    let mut script = Script::new(Recording::default());
    script.alloc("main;open_plugin;libc!dlopen;libc!_dl_new_object", 5000);
    script.alloc("main;open_plugin;libc!dlopen;plugin_init", 2000);
    assert_findings(&script.exit(), &[(Leak, "plugin_init")]);
}

#[test]
fn a_closure_that_is_inlined_into_the_start_of_its_thread_is_not_set_aside() {
    for start in [
        "std::thread::_State_impl<std::thread::_Invoker<std::tuple<main::{lambda()#1}> > >::_M_run()",
        "std::__1::__thread_proxy<std::__1::tuple<main::$_0> >(void*)",
        "std::sys::backtrace::__rust_begin_short_backtrace",
    ] {
        let mut script = Script::new(Recording::default());
        script.alloc(&format!("libc!start_thread;{start}"), 5000);
        script.alloc(&format!("libc!start_thread;{start};libc!puts;libc!_IO_file_doallocate"), 4096);
        script.alloc("libc!start_thread;libc!__res_init", 4096);
        assert_findings(&script.exit(), &[(Leak, start)]);
    }
}

#[test]
fn a_suppressed_leak_moves_under_a_marker_and_leaves_the_totals_alone() {
    let trace = leaking().exit();
    let query = suppressing("# known\r\nleak:^lose_b*r$\r\n");
    let summary = trace.summary_of(&query).unwrap();
    assert_eq!(named(&summary.findings), [(Leak, "lose_name")]);
    assert_eq!(summary.heap, trace.summary().heap);
    assert_eq!(leaked_under(&trace, query, ["[suppressed]", "lose_buffer", "lose_name"]), [14_000, 0, 2000]);
}

#[test]
fn a_suppression_matches_any_function_file_or_module_of_the_stack() {
    let trace = leaking().exit();
    let leaks_left = |patterns| trace.summary_of(&suppressing(patterns)).unwrap().findings.len();
    assert_eq!(["leak:^xmalloc$", "leak:^app.c$", "leak:^app$", "leak:^malloc"].map(leaks_left), [0, 0, 0, 2]);
    assert!(matches!(trace.summary_of(&suppressing("lose_name")), Err(crate::Error::Query(_))));
}
