//! `memtrace report`: one screen about a trace.

use std::cmp::Reverse;

use anyhow::Result;
use clap::Args;
use memtrace_analysis::ReadMode;
use memtrace_model::api::{Functions, Query, given};
use memtrace_model::diagnostic::CALLS_WITHOUT_STACKS;
use memtrace_model::function::FunctionDetail;
use memtrace_model::metric::{Aggregation, Metric};
use memtrace_model::names::{shorten, source_location};
use memtrace_model::service::{ServiceEvent, ServiceRange};
use memtrace_model::stacks::{FunctionRow, Origin};
use memtrace_model::summary::{EventTotal, Exit, Flow, Heap, MetricInfo, Summary};
use memtrace_model::units::{bytes, count, counted, duration};

use super::findings::finding_lines;
use super::holders::{holder_rows, path_lines, snapshot_facts};
use super::input::TraceArgument;
use super::output::{function_cell, print_json, print_lines, truncate};
use super::query::{QueryFlags, narrows, to_parameters};
use super::source::{TraceSource, check_focus};

/// The tables of one screen share these rows.
const TABLE_ROWS: usize = 15;
const MAX_EVENT_LINES: usize = 5;
/// Less than this is only the buffers of the runtime, and not worth a table of holders.
const MIN_HELD_BYTES: u64 = 100_000;

#[derive(Args)]
pub struct ReportOptions {
    #[command(flatten)]
    trace: TraceArgument,
    #[command(flatten)]
    flags: QueryFlags,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &ReportOptions) -> Result<()> {
    let query = options.flags.query_for(options.trace.paths().first())?;
    let source = TraceSource::open(options.trace.paths(), ReadMode::for_query(&query))?;
    let summary = source.summary(&query)?;
    check_focus(&[(&source, &summary)], &query)?;
    if options.json {
        return print_json(&summary);
    }
    let mut lines = [overview(&summary, &query), findings(&summary, &query)].concat();
    let metrics = table_metrics(&summary, &query);
    for &metric in &metrics {
        let query = Query { metric: Some(metric.into()), ..query.clone() };
        let query = query.with_default_folding(summary.folds_by_default(metric));
        let rows = TABLE_ROWS / metrics.len();
        if Metric::named(metric).is_some_and(Metric::is_by_holder) {
            lines.extend(holder_table(&source, &query, rows)?);
            continue;
        }
        let functions = source.functions(&query, rows)?;
        lines.extend([String::new(), table_title(&functions.metric, functions.total)]);
        match given(&query.focus) {
            Some(name) => lines.extend(focus_rows(name, &functions, &function_in_focus(&source, &query, name)?, rows)),
            None => lines.extend(function_rows(&functions)),
        }
        let has_only_calls = summary.message_of(CALLS_WITHOUT_STACKS).is_some();
        if has_only_calls && given(&query.focus).is_none() {
            lines.extend(total_rows(source.functions(&query, u32::MAX as usize)?, rows));
        }
    }
    print_lines(&lines)
}

/// The largest holders, and the shortest paths to the last one that the query names.
fn holder_table(source: &TraceSource, query: &Query, rows: usize) -> Result<Vec<String>> {
    let tree = source.tree(query)?;
    let total = tree.stacks.total();
    let mut lines = vec![String::new(), table_title(&tree.metric, total)];
    for (cost, chain) in holder_rows(&tree, rows) {
        lines.push(format!("{}  {chain}", cost_cells(&tree.metric, cost, total)));
    }
    if let Some(name) = given(&query.holder).and_then(|names| names.lines().last()) {
        lines.extend(path_lines(name, &source.function(query, name)?.paths));
    }
    Ok(lines)
}

/// A function that folding or `--hide` takes out of the stacks is looked up in the whole ones.
fn function_in_focus(source: &TraceSource, query: &Query, name: &str) -> Result<FunctionDetail> {
    let detail = source.function(query, name)?;
    if !detail.callers.is_empty() || detail.total == detail.whole {
        return Ok(detail);
    }
    source.function(&Query { fold: None, fold_plumbing: None, hide: None, ..query.clone() }, name)
}

/// The metrics that get a table: the one that was asked for, or those that say most about such a trace.
fn table_metrics<'a>(summary: &'a Summary, query: &'a Query) -> Vec<&'a str> {
    if let Some(metric) = &query.metric {
        return vec![metric];
    }
    let has = |metric: &Metric| summary.metrics.iter().any(|available| available.name == metric.name());
    if given(&query.holder).is_some() {
        let by_stack = summary.heap.as_ref().map(|_| Metric::SnapshotBytes);
        return [Metric::HeldBytes].into_iter().chain(by_stack).map(Metric::name).collect();
    }
    // A profile of events has many metrics, and its importer has put the most telling one first.
    if summary.heap.is_none() && summary.flow.is_none() && !has(&Metric::WaitTime) && !has(&Metric::TouchedBytes) {
        return summary.metrics.iter().take(1).map(|metric| metric.name.as_str()).collect();
    }
    let level = if summary.service.is_some() { Metric::LiveBytes } else { Metric::PeakBytes };
    let mut metrics = vec![if query.from.is_some() { Metric::GrowthBytes } else { level }];
    let snapshots = summary.snapshot_totals.as_ref();
    if Metric::LeakedBytes.total(summary).is_some() && snapshots.is_none_or(|totals| totals.processes_without > 0) {
        metrics.push(Metric::LeakedBytes);
    }
    metrics.extend(snapshots.filter(|totals| totals.unreachable_bytes > 0).map(|_| Metric::UnreachableBytes));
    metrics.extend(snapshots.filter(|totals| totals.bytes >= MIN_HELD_BYTES).map(|_| Metric::HeldBytes));
    metrics.extend([Metric::TouchedBytes, Metric::Allocations, Metric::CpuTime, Metric::WaitTime]);
    metrics.retain(has);
    if let Some(flow) = &summary.flow {
        metrics.extend([if flow.time_ns.is_some() { Metric::FlowTime } else { Metric::Instructions }, Metric::Calls]);
    }
    metrics.into_iter().map(Metric::name).collect()
}

fn labelled(label: &str, value: &str) -> String {
    format!("  {label:<13} {value}")
}

/// The command, what kind of trace it is, the selection, the headline figures, and what is missing.
fn overview(summary: &Summary, query: &Query) -> Vec<String> {
    let mut lines: Vec<String> = summary.command.iter().map(|command| truncate(command, 160)).collect();
    lines.push(status_line(summary));
    lines.extend(summary.header.iter().map(|fact| labelled(&fact.name, &truncate(&fact.value, 140))));
    for (name, value) in to_parameters(query) {
        // The tables show how they count, but not which functions are hidden.
        if name == "hide" || !Query::COUNTING_PARAMETERS.contains(&name.as_str()) {
            lines.push(labelled(&name, &value.replace('\n', ", ")));
        }
    }
    if let Some(heap) = &summary.heap {
        lines.extend(heap_lines(heap, summary));
    } else if summary.peak_rss_bytes.is_some() {
        lines.extend(resident_lines(summary));
    }
    lines.extend(snapshot_facts(summary).iter().map(|(label, value)| labelled(label, value)));
    lines.extend(summary.flow.iter().map(flow_line));
    lines.extend(summary.events.iter().filter(|event| event.samples > 0).map(|event| event_line(event, summary)));
    lines.extend(summary.service.iter().flat_map(service_lines));
    lines.extend(summary.diagnostics.iter().map(|diagnostic| format!("! {}", diagnostic.message)));
    lines
}

fn status_line(summary: &Summary) -> String {
    let mut facts = vec![summary.format.clone(), if summary.complete { "complete" } else { "INCOMPLETE" }.into()];
    if summary.estimated {
        facts.push("heap ESTIMATED".into());
    }
    if summary.duration_ns > 0 {
        facts.push(duration(summary.duration_ns));
    }
    if let Some(clock) = &summary.clock {
        facts.push(format!("{} {}", count(clock.length), clock.name));
    }
    match summary.exit {
        Some(Exit::Code(code)) => facts.push(format!("exit status {code}")),
        Some(Exit::Signal(signal)) => facts.push(format!("killed by signal {signal}")),
        None => {}
    }
    facts.extend(summary.service.as_ref().map(|_| counted(summary.processes, "instance")));
    if summary.threads > 0 {
        facts.extend([counted(summary.processes, "process"), counted(summary.threads, "thread")]);
    }
    facts.join(", ")
}

fn heap_lines(heap: &Heap, summary: &Summary) -> Vec<String> {
    let about = if summary.estimated { "about " } else { "" };
    let or_unknown = |figure: Option<String>| figure.unwrap_or_else(|| "not in this format".into());
    let peak_time = heap.peak_ns.map(|time| format!(" at {}", duration(time))).unwrap_or_default();
    let leaked = heap.leaked_bytes.map(|size| format!("{about}{}", bytes(size)));
    let temporary = heap.temporary.map(|number| format!(", {} temporary", count(number))).unwrap_or_default();
    let allocations = heap.allocations.zip(heap.allocated_bytes);
    let allocations =
        allocations.map(|(number, size)| format!("{about}{} ({}){temporary}", count(number), bytes(size)));
    let mut lines = vec![
        labelled("peak heap", &format!("{about}{}{peak_time}", bytes(heap.peak_bytes))),
        match summary.service.as_ref().and_then(|range| range.mean_live_bytes) {
            Some(mean) => labelled("mean heap", &format!("{about}{}", bytes(mean))),
            None => labelled("not freed", &or_unknown(leaked)),
        },
        labelled("allocations", &or_unknown(allocations)),
    ];
    lines.extend(resident_lines(summary));
    lines
}

fn resident_lines(summary: &Summary) -> Vec<String> {
    let rss = summary.peak_rss_bytes.map_or("not sampled".into(), bytes);
    match summary.peak_pss_bytes.map(bytes) {
        Some(pss) if summary.leads_with_pss() => vec![
            labelled("peak PSS", &format!("{pss}, with shared pages counted once")),
            labelled("peak RSS", &format!("{rss}, with shared pages counted for each process")),
        ],
        Some(pss) => vec![labelled("peak RSS", &rss), labelled("peak PSS", &pss)],
        None => vec![labelled("peak RSS", &rss)],
    }
}

/// The latest deploys, kills and gaps.
fn service_lines(range: &ServiceRange) -> impl Iterator<Item = String> {
    let line = |event: &ServiceEvent| {
        let kind = format!("{:?}", event.kind).to_lowercase();
        labelled(&kind, &format!("after {}, {}", duration(event.time_ns), truncate(&event.message, 200)))
    };
    range.events[range.events.len().saturating_sub(MAX_EVENT_LINES)..].iter().map(line)
}

fn flow_line(flow: &Flow) -> String {
    let time = flow.time_ns.map(|time| format!(" in {}", duration(time))).unwrap_or_default();
    labelled("traced", &format!("{}, {}{time}", counted(flow.instructions, "instruction"), counted(flow.calls, "call")))
}

fn event_line(event: &EventTotal, summary: &Summary) -> String {
    if let Some(metric) = summary.metrics.iter().find(|metric| summary.events_are_sums && metric.name == event.metric) {
        let total = i64::try_from(event.period).map_or(event.period.to_string(), |total| metric.unit.format(total));
        return labelled("event", &format!("{}: {total}", event.name));
    }
    let samples = counted(event.samples, "sample");
    let time = duration(event.period as u64);
    match Metric::named(&event.metric) {
        Some(Metric::CpuTime) => labelled("CPU time", &format!("{time} in {samples} of {}", event.name)),
        Some(Metric::WaitTime) => {
            labelled("blocked", &format!("{time} in {}, summed over threads", counted(event.samples, "wait")))
        }
        _ => labelled("event", &format!("{}: {samples}, total {}", event.name, event.period)),
    }
}

fn findings(summary: &Summary, query: &Query) -> Vec<String> {
    if summary.growth_note.is_none() && summary.findings.is_empty() {
        return Vec::new();
    }
    let title = if narrows(query) { "Findings, in the whole trace" } else { "Findings" };
    let mut lines = vec![String::new(), title.into()];
    lines.extend(summary.growth_note.iter().map(|note| format!("  {note}")));
    lines.extend(summary.findings.iter().flat_map(finding_lines));
    lines
}

fn table_title(metric: &MetricInfo, total: i64) -> String {
    let title =
        if metric.label == metric.name { metric.name.clone() } else { format!("{} ({})", metric.label, metric.name) };
    format!("{title}: {}", metric.unit.format(total))
}

fn function_rows(Functions { metric, total, functions }: &Functions) -> Vec<String> {
    let mut lines = Vec::new();
    for row in functions.iter().filter(|row| row.own != 0) {
        let location = source_location(row.file.as_deref(), row.line).or(row.module.clone()).unwrap_or_default();
        lines.push(format!("{}  {}  {location}", cost_cells(metric, row.own, *total), function_cell(&row.function)));
    }
    lines
}

/// The user's own functions with what they call. Without stacks, only this table can point past a library.
fn total_rows(mut table: Functions, rows: usize) -> Vec<String> {
    table.functions.retain(|row| row.origin == Origin::Own && row.total != row.own);
    table.functions.sort_by_key(|row| Reverse(row.total));
    table.functions.truncate(rows);
    for row in &mut table.functions {
        row.own = row.total;
    }
    let title = (!table.functions.is_empty()).then(|| [String::new(), "With what they call".into()]);
    title.into_iter().flatten().chain(function_rows(&table)).collect()
}

/// The functions that bear the cost, and then the callers of the one in focus.
fn focus_rows(name: &str, functions: &Functions, detail: &FunctionDetail, rows: usize) -> Vec<String> {
    let FunctionDetail { metric, total, callers, .. } = detail;
    let mut lines = function_rows(functions);
    if callers.is_empty() {
        return lines;
    }
    // The callers of a folded allocator bear its cost themselves, and are not listed twice.
    let is_caller = |row: &FunctionRow| {
        callers.iter().any(|caller| caller.function.name == row.function && caller.value == row.own)
    };
    if functions.functions.iter().filter(|row| row.own != 0).all(is_caller) {
        lines.clear();
    }
    lines.push(format!("  Callers of {}", shorten(name)));
    for caller in callers.iter().take(rows) {
        let cost = cost_cells(metric, caller.value, *total);
        lines.push(format!("{cost}  {}  {}", function_cell(&caller.function.name), caller.function.module));
    }
    if callers.len() > rows {
        let rest = callers[rows..].iter().fold(0i64, |sum, caller| sum.saturating_add(caller.value));
        let others = counted((callers.len() - rows) as u64, "other caller");
        lines.push(format!("{}  [{others}]", cost_cells(metric, rest, *total)));
    }
    lines
}

/// A cost and its share of `total`.
fn cost_cells(metric: &MetricInfo, cost: i64, total: i64) -> String {
    // A change has both signs, and shares of its net total would mislead.
    let is_change = Metric::named(&metric.name).is_some_and(|known| known.spec().aggregation == Aggregation::Change);
    let has_share = !is_change && total > 0 && cost > 0;
    let share = if has_share { format!("{:.1}%", cost as f64 * 100.0 / total as f64) } else { String::new() };
    format!("  {:>11} {share:>6}", metric.unit.format(cost))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary_with(metrics: &[Metric], heap: Option<Heap>) -> Summary {
        Summary { metrics: metrics.iter().map(|metric| metric.info()).collect(), heap, ..Summary::default() }
    }

    #[test]
    fn the_tables_suit_the_trace_and_the_question() {
        let metrics: Vec<_> = Metric::all().filter(|metric| *metric != Metric::WaitTime).collect();
        let heap = summary_with(&metrics, Some(Heap { leaked_bytes: Some(0), ..Heap::default() }));
        let whole = Query::default();
        assert_eq!(
            table_metrics(&heap, &whole),
            ["peak_bytes", "leaked_bytes", "touched_bytes", "allocations", "cpu_ns"]
        );

        let range = Query { from: Some("1s".into()), ..Query::default() };
        let without_leaks = summary_with(&metrics, Some(Heap::default()));
        assert_eq!(table_metrics(&without_leaks, &range), ["growth_bytes", "touched_bytes", "allocations", "cpu_ns"]);
        assert_eq!(table_metrics(&summary_with(&[Metric::Samples, Metric::CpuTime], None), &whole), ["samples"]);
    }

    #[test]
    fn the_overview_marks_estimates_and_repeats_the_selection() {
        let heap = Heap { peak_bytes: 2000, ..Heap::default() };
        let summary = Summary { format: "mtrace".into(), estimated: true, ..summary_with(&[], Some(heap)) };
        let query =
            Query { thread: Some("io".into()), fold: Some(true), hide: Some("f\ng".into()), ..Query::default() };
        let expected = [
            "mtrace, INCOMPLETE, heap ESTIMATED",
            "  thread        io",
            "  hide          f, g",
            "  peak heap     about 2.00 kB",
            "  not freed     not in this format",
            "  allocations   not in this format",
            "  peak RSS      not sampled",
        ];
        assert_eq!(overview(&summary, &query), expected);
    }
}
