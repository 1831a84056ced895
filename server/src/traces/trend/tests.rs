//! Trends over catalogues of made-up runs.

use memtrace_model::summary::{Heap, ModuleStatus};
use memtrace_model::units::Unit;

use super::*;
use crate::storage::catalogue::tests::{TestCatalogue, totals};
use crate::storage::catalogue::{FunctionTotals, IndexResult};

fn heap_summary(peak_bytes: u64) -> Summary {
    let heap = Heap { peak_bytes, allocations: Some(1), ..Heap::default() };
    Summary { complete: true, heap: Some(heap), peak_rss_bytes: Some(peak_bytes * 10), ..Summary::default() }
}

async fn add_run(catalogue: &TestCatalogue, id: &str, commit: &str, summary: Summary, functions: FunctionTotals) {
    catalogue.add_indexed(id, &[("commit", commit)], IndexResult { summary, functions }).await;
}

async fn trend_of(catalogue: &TestCatalogue, metric: &str, function: Option<&str>) -> Result<Trend> {
    trend(&catalogue.functions, TraceFilter { limit: 100, ..TraceFilter::default() }, Some(metric), function).await
}

fn values(trend: Result<Trend>) -> Vec<Option<i64>> {
    trend.unwrap().commits.iter().map(|point| point.value).collect()
}

#[tokio::test]
async fn a_point_is_the_median_of_its_commits_complete_runs() {
    let catalogue = TestCatalogue::new().await;
    let incomplete = |peak| Summary { complete: false, ..heap_summary(peak) };
    for (id, commit, summary) in [
        ("t1", "b", heap_summary(90)),
        ("t2", "a", Summary { estimated: true, command: Some("other".into()), ..heap_summary(5) }),
        ("t3", "b", heap_summary(20)),
        ("t4", "b", incomplete(1)),
        ("t5", "b", heap_summary(40)),
        ("t6", "c", incomplete(7)),
    ] {
        add_run(&catalogue, id, commit, summary, FunctionTotals::default()).await;
    }
    let peaks = trend_of(&catalogue, "peak_bytes", None).await.unwrap();
    let points: Vec<_> = peaks
        .commits
        .iter()
        .map(|point| (&*point.commit, point.value, &*point.trace, point.runs, point.estimated))
        .collect();
    assert_eq!(points, [("b", Some(40), "t5", 3, false), ("a", Some(5), "t2", 1, true), ("c", None, "t6", 0, false)]);
    assert_eq!((peaks.unit, peaks.commands), (Unit::Bytes, 2));

    let resident = trend_of(&catalogue, "peak_rss_bytes", None).await.unwrap();
    assert_eq!((resident.commits[1].value, resident.commits[1].estimated), (Some(50), false));
    assert_eq!(values(trend_of(&catalogue, "cpu_ns", None).await), [None; 3]);
}

#[tokio::test]
async fn two_runs_meet_in_the_middle_and_a_failed_one_does_not_count() {
    let catalogue = TestCatalogue::new().await;
    let runs =
        [("a", 10, Exit::Code(0)), ("a", 90, Exit::Signal(15)), ("b", 1, Exit::Signal(6)), ("b", 2, Exit::Code(1))];
    for (number, (commit, peak, exit)) in runs.into_iter().enumerate() {
        let summary = Summary { exit: Some(exit), ..heap_summary(peak) };
        add_run(&catalogue, &format!("t{number}"), commit, summary, FunctionTotals::default()).await;
    }
    let all = trend_of(&catalogue, "peak_bytes", None).await.unwrap();
    let points: Vec<_> = all.commits.iter().map(|point| (point.value, point.failed_runs)).collect();
    assert_eq!((points, all.traces, all.is_cut), (vec![(Some(50), 0), (None, 2)], 4, false));

    let newest = TraceFilter { limit: 3, ..TraceFilter::default() };
    let cut = trend(&catalogue.functions, newest, None, None).await.unwrap();
    assert_eq!((cut.commits[0].value, cut.traces, cut.is_cut), (Some(90), 3, true));
}

#[tokio::test]
async fn runs_that_all_end_alike_count_in_the_first_figure_that_they_have() {
    let catalogue = TestCatalogue::new().await;
    for commit in ["a", "b"] {
        let summary = Summary { exit: Some(Exit::Code(1)), heap: None, ..heap_summary(7) };
        add_run(&catalogue, commit, commit, summary, FunctionTotals::default()).await;
    }
    let found = trend(&catalogue.functions, TraceFilter { limit: 9, ..TraceFilter::default() }, None, None).await;
    assert_eq!(found.as_ref().unwrap().metrics, ["peak_rss_bytes"]);
    assert_eq!(values(found), [Some(70); 2]);
}

#[tokio::test]
async fn a_functions_cost_is_zero_only_where_that_is_known() {
    let catalogue = TestCatalogue::new().await;
    let both = ["peak_bytes", "allocations"];
    let costs = [
        totals(&both, &[("ns::f", "peak_bytes", 7)]),
        // It has a row, but no cost in this metric.
        totals(&both, &[("ns::f", "allocations", 1)]),
        // It has no row, and all functions have one.
        totals(&both, &[("g", "peak_bytes", 1)]),
        // It may be among those that were left out.
        FunctionTotals { has_all_functions: false, ..totals(&both, &[("g", "peak_bytes", 1)]) },
        // The trace was indexed before the metric was kept for functions.
        totals(&["allocations"], &[("ns::f", "allocations", 1)]),
    ];
    for (number, functions) in costs.into_iter().enumerate() {
        add_run(&catalogue, &format!("t{number}"), &number.to_string(), heap_summary(9), functions).await;
    }
    assert_eq!(values(trend_of(&catalogue, "peak_bytes", Some("f")).await), [Some(7), Some(0), Some(0), None, None]);
}

#[tokio::test]
async fn a_function_that_a_run_could_not_name_has_no_figure() {
    let catalogue = TestCatalogue::new().await;
    let runs = [
        (SymbolStatus::Lines, "f"),
        (SymbolStatus::Missing, "g"),
        (SymbolStatus::Exports, "g"),
        (SymbolStatus::Names, "g"),
        (SymbolStatus::Names, "f"),
    ];
    for (number, (symbols, function)) in runs.into_iter().enumerate() {
        let module = |path: String, symbols| ModuleStatus { path, id: None, symbols, frames: 5, named_frames: 0 };
        // A library that is stripped in every run takes nothing away.
        let modules =
            vec![module(format!("/build/{number}/shop"), symbols), module("libc.so".into(), SymbolStatus::Exports)];
        let summary = Summary { modules, ..heap_summary(9) };
        let functions = totals(&["peak_bytes"], &[(function, "peak_bytes", 7)]);
        add_run(&catalogue, &format!("t{number}"), &number.to_string(), summary, functions).await;
    }
    assert_eq!(values(trend_of(&catalogue, "peak_bytes", Some("f")).await), [Some(7), None, None, Some(0), Some(7)]);
}

#[tokio::test]
async fn an_unknown_or_ambiguous_question_is_refused() {
    let catalogue = TestCatalogue::new().await;
    let functions = totals(&["peak_bytes"], &[("a::f", "peak_bytes", 1), ("b::f", "peak_bytes", 2)]);
    add_run(&catalogue, "t", "c", heap_summary(3), functions).await;
    let refusal = async |metric, function| {
        trend_of(&catalogue, metric, function).await.unwrap_err().downcast::<RequestError>().unwrap()
    };
    assert!(matches!(refusal("peak_bytes", Some("f")).await, RequestError::Conflict(_)));
    assert!(matches!(refusal("peak_bytes", Some("g")).await, RequestError::NotFound(_)));
    for (metric, function) in [("live_bytes", None), ("nonsense", None), ("duration_ns", Some("a::f"))] {
        assert!(matches!(refusal(metric, function).await, RequestError::Invalid(_)), "{metric}");
    }
    assert_eq!(values(trend_of(&catalogue, "peak_bytes", Some("b::f")).await), [Some(2)]);
}
