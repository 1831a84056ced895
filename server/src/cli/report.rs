//! Reports as text.

use std::io::{Write, stdout};

use anyhow::Result;
use memtrace_model::api::{Functions, Query};
use memtrace_model::finding::Finding;
use memtrace_model::names::{place, printable, shorten};
use memtrace_model::summary::{CPU_METRIC, Exit, ProcessInfo, Summary, ThreadInfo, WAIT_METRIC};
use memtrace_model::units::{bytes, count, counted, duration};

use super::source::Source;

/// Shared by the tables of one screen.
const ROWS: usize = 15;
pub const NAME_WIDTH: usize = 56;

pub fn print_summary(source: &Source, summary: Summary, query: Query) -> Result<()> {
    let mut lines = [describe(&summary, &query), findings(&summary, &query)].concat();

    let has = |name: &&str| summary.metrics.iter().any(|metric| metric.name == *name);
    let heap_metrics =
        [if query.from.is_some() { "growth_bytes" } else { "peak_bytes" }, "leaked_bytes", "allocations"];
    let knows_leaks = summary.heap.as_ref().is_some_and(|heap| heap.leaked_bytes.is_some());
    let heap = heap_metrics.into_iter().filter(|name| knows_leaks || *name != "leaked_bytes");
    let mut metrics: Vec<&str> = heap.chain([CPU_METRIC, WAIT_METRIC]).filter(has).collect();
    metrics.extend(summary.flow.iter().flat_map(|flow| [flow.time_ns.map_or("instructions", |_| "flow_ns"), "calls"]));
    if let Some(metric) = &query.metric {
        metrics = vec![metric];
    } else if summary.heap.is_none() && summary.flow.is_none() && !has(&WAIT_METRIC) {
        metrics = summary.metrics.iter().take(1).map(|metric| metric.name.as_str()).collect();
    }
    for &metric in &metrics {
        let fold = query.fold.or(Some(summary.folds_by_default(metric)));
        let functions =
            source.functions(&Query { metric: Some(metric.into()), fold, ..query.clone() }, ROWS / metrics.len())?;
        lines.extend(table(&functions));
    }
    print(&lines)
}

pub fn print(lines: &[String]) -> Result<()> {
    let mut out = stdout().lock();
    Ok(lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line.trim_end())))?)
}

fn describe(summary: &Summary, query: &Query) -> Vec<String> {
    let mut lines: Vec<String> = summary.command.iter().map(|command| clipped(command, 160)).collect();
    let facts = [
        Some(summary.format.clone()),
        Some(if summary.complete { "complete" } else { "INCOMPLETE" }.into()),
        summary.estimated.then(|| "heap ESTIMATED".into()),
        (summary.duration_ns > 0).then(|| duration(summary.duration_ns)),
        summary.clock.as_ref().map(|clock| format!("{} {}", count(clock.length), clock.name)),
        summary.exit.map(|exit| match exit {
            Exit::Code(code) => format!("exit status {code}"),
            Exit::Signal(signal) => format!("killed by signal {signal}"),
        }),
        (summary.threads > 0)
            .then(|| format!("{}, {}", counted(summary.processes, "process"), counted(summary.threads, "thread"))),
    ];
    lines.push(facts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    let mut row = |label: &str, value: String| lines.push(format!("  {label:<13} {value}"));
    summary.header.iter().for_each(|fact| row(&fact.name, clipped(&fact.value, 140)));
    let selection = query.parameters().into_iter().filter(|(name, _)| !matches!(*name, "metric" | "fold" | "suppress"));
    selection.for_each(|(name, value)| row(name, value.replace('\n', ", ")));

    if let Some(heap) = &summary.heap {
        let or_unknown = |value: Option<String>| value.unwrap_or_else(|| "not in this format".into());
        let when = heap.peak_ns.map(|time| format!(" at {}", duration(time))).unwrap_or_default();
        let about = |figure: String| if summary.estimated { format!("about {figure}") } else { figure };
        row("peak heap", about(bytes(heap.peak_bytes)) + &when);
        row("leaked", or_unknown(heap.leaked_bytes.map(bytes).map(about)));
        let temporary = heap.temporary.map(|brief| format!(", {} temporary", count(brief))).unwrap_or_default();
        let counts = heap.allocations.zip(heap.allocated_bytes);
        let counts = counts.map(|(all, size)| about(format!("{} ({}){temporary}", count(all), bytes(size))));
        row("allocations", or_unknown(counts));
        row("peak RSS", summary.peak_rss_bytes.map_or("not sampled".into(), bytes));
    }
    if let Some(flow) = &summary.flow {
        let time = flow.time_ns.map(|time| format!(" in {}", duration(time))).unwrap_or_default();
        row("traced", format!("{}, {}{time}", counted(flow.instructions, "instruction"), counted(flow.calls, "call")));
    }
    for event in summary.events.iter().filter(|event| event.samples > 0) {
        let (samples, time) = (counted(event.samples, "sample"), duration(event.period as u64));
        match event.metric.as_str() {
            CPU_METRIC => row("CPU time", format!("{time} in {samples} of {}", event.name)),
            WAIT_METRIC => row("blocked", format!("{time} in {}, summed over threads", counted(event.samples, "wait"))),
            _ => row("event", format!("{}: {samples}, total {}", event.name, event.period)),
        }
    }
    lines.extend(summary.diagnostics.iter().map(|diagnostic| format!("! {}", diagnostic.message)));
    lines
}

fn findings(summary: &Summary, query: &Query) -> Vec<String> {
    let line = |finding: &Finding| {
        let place = place(finding.file.as_deref(), finding.line).map(|place| format!("  ({place})"));
        format!("  {:<8} {}{}", finding.kind.label(), finding.message, place.unwrap_or_default())
    };
    let lines: Vec<_> =
        summary.growth_note.iter().map(|note| format!("  {note}")).chain(summary.findings.iter().map(line)).collect();
    let is_narrowed =
        [&query.from, &query.to, &query.process, &query.thread, &query.focus].iter().any(|it| it.is_some());
    let title = if is_narrowed { "Findings, in the whole trace" } else { "Findings" };
    if lines.is_empty() { lines } else { [vec![String::new(), title.into()], lines].concat() }
}

fn table(functions: &Functions) -> Vec<String> {
    let (metric, unit) = (&functions.metric, functions.metric.unit);
    let title =
        if metric.label == metric.name { metric.name.clone() } else { format!("{} ({})", metric.label, metric.name) };
    let mut lines = vec![String::new(), format!("{title}: {}", unit.format(functions.total))];
    for row in functions.functions.iter().filter(|row| row.own != 0) {
        let place = place(row.file.as_deref(), row.line).or(row.module.clone()).unwrap_or_default();
        // Growth has both signs, and shares of its net total would mislead.
        let has_share = metric.name != "growth_bytes" && functions.total > 0 && row.own > 0;
        let share =
            if has_share { format!("{:.1}%", row.own as f64 * 100.0 / functions.total as f64) } else { String::new() };
        let name = clipped(&shorten(&row.function), NAME_WIDTH);
        lines.push(format!("  {:>11} {share:>6}  {name:<NAME_WIDTH$}  {place}", unit.format(row.own)));
    }
    lines
}

pub fn clipped(text: &str, width: usize) -> String {
    if text.chars().count() <= width { text.into() } else { text.chars().take(width - 1).chain(['…']).collect() }
}

/// A title, whether a thread has anything to show there, and what.
type Column = (&'static str, fn(&ThreadInfo) -> bool, fn(&ThreadInfo) -> String);

const COLUMNS: [Column; 5] = [
    ("ALLOCATIONS", |it| it.allocations > 0, |it| count(it.allocations)),
    ("BYTES", |it| it.allocations > 0, |it| bytes(it.allocated_bytes)),
    ("SAMPLES", |it| it.samples > 0, |it| count(it.samples)),
    ("CPU", |it| it.cpu_ns.is_some(), |it| duration(it.cpu_ns.unwrap_or(0))),
    ("BLOCKED", |it| it.wait_ns.is_some(), |it| duration(it.wait_ns.unwrap_or(0))),
];

pub fn print_processes(processes: &[ProcessInfo], is_estimated: bool) -> Result<()> {
    if processes.is_empty() {
        return print(&["this trace does not tell processes and threads apart".into()]);
    }
    let threads = processes.iter().flat_map(|process| &process.threads);
    let columns: Vec<_> = COLUMNS.into_iter().filter(|(_, is_used, _)| threads.clone().any(is_used)).collect();
    let row = |pid: &str, tid: &str, name: &str, figures: Vec<String>, command: &str| {
        let figures: String = figures.iter().map(|figure| format!(" {figure:>12}")).collect();
        format!("{pid:>8} {tid:>8}  {name:<18}{figures}  {command}")
    };
    let mut lines = vec![row("PID", "TID", "NAME", columns.iter().map(|it| it.0.into()).collect(), "COMMAND")];
    for process in processes {
        for (index, thread) in process.threads.iter().enumerate() {
            let (pid, command) =
                if index == 0 { (process.pid.to_string(), clipped(&process.command, 100)) } else { Default::default() };
            let figures = columns.iter().map(|(_, _, figure)| figure(thread)).collect();
            lines.push(row(&pid, &thread.tid.to_string(), &thread.name, figures, &command));
        }
    }
    lines.extend(is_estimated.then(|| "! heap figures are estimates".into()));
    print(&lines)
}
