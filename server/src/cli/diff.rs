//! `memtrace diff`, and its tables of changes, which `check` prints too.

use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use clap::Args;
use memtrace_analysis::ReadMode;
use memtrace_model::api::{Query, given};
use memtrace_model::diff::{Change, Diff};
use memtrace_model::names::source_location;
use memtrace_model::summary::Summary;
use memtrace_model::units::Unit;

use super::input::TracePaths;
use super::output::{function_cell, print_json, print_lines};
use super::query::QueryFlags;
use super::source::{TraceSource, check_focus};

const MAX_ROWS: usize = 20;

#[derive(Args)]
pub struct DiffOptions {
    /// The earlier trace: a file, or the link of an uploaded one
    before: PathBuf,
    /// The later trace
    after: PathBuf,
    #[command(flatten)]
    flags: QueryFlags,
    /// Print every changed function, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &DiffOptions) -> Result<()> {
    let mut query = options.flags.query_for_both(&options.before, &options.after)?;
    let mode = ReadMode::for_query(&query);
    let before = TraceSource::open(TracePaths::one(&options.before), mode)?;
    let after = TraceSource::open(TracePaths::one(&options.after), mode)?;
    let summary_before = summary_to_compare(&before, &query).context("the trace before")?;
    let summary_after = summary_to_compare(&after, &query).context("the trace after")?;
    check_focus(&[(&before, &summary_before), (&after, &summary_after)], &query)?;

    let summaries = [&summary_before, &summary_after];
    let metric = match given(&query.metric) {
        Some(name) => name.to_owned(),
        None => Diff::default_metric(summaries).map_err(Error::msg)?,
    };
    if !options.json {
        query = query.with_default_folding(summary_after.folds_by_default(&metric));
    }
    query.metric = Some(metric);
    let trees = [before.tree(&query).context("the trace before")?, after.tree(&query).context("the trace after")?];
    let diff = Diff::of(&trees, summaries).map_err(Error::msg)?;
    if options.json { print_json(&diff) } else { print_lines(&describe(&diff)) }
}

/// A service's figures are scaled by how much its summary says was recorded, so that must be of the selected range.
/// A trace's summary is not narrowed, which would take a replay and change nothing in the comparison.
fn summary_to_compare(source: &TraceSource, query: &Query) -> Result<Summary> {
    let is_service = matches!(source, TraceSource::Remote(remote) if remote.scope.is_some());
    let range = Query { from: query.from.clone(), to: query.to.clone(), ..Query::default() };
    source.summary(&if is_service { range } else { Query::default() })
}

fn describe(diff: &Diff) -> Vec<String> {
    let metric = &diff.metric;
    let total = describe_change(metric.unit, diff.before, diff.after);
    let mut lines = vec![format!("{} ({}): {total}", metric.label, metric.name)];
    lines.extend(diff.warnings.iter().map(|warning| format!("! {warning}")));
    let culprits = if diff.after > diff.before { &diff.culprits[..] } else { &[] };
    for (title, changes) in
        [("The increase comes from", culprits), ("Function, with all that it calls", &diff.functions)]
    {
        if !changes.is_empty() {
            lines.push(String::new());
            lines.extend(change_table(title, metric.unit, &changes[..changes.len().min(MAX_ROWS)]));
        }
    }
    match diff.functions.len() {
        0 => lines.push("No function changed.".into()),
        count if count > MAX_ROWS => lines.push(format!("and {} more; --json lists them all", count - MAX_ROWS)),
        _ => {}
    }
    lines
}

/// Such as `1.20 MB -> 1.50 MB (+300 kB, +25.0%)`.
pub fn describe_change(unit: Unit, before: i64, after: i64) -> String {
    let difference = after.saturating_sub(before);
    let share = if before > 0 && difference != 0 {
        format!(", {:+.1}%", 100.0 * difference as f64 / before as f64)
    } else {
        String::new()
    };
    format!("{} -> {} ({}{share})", unit.format(before), unit.format(after), unit.format_change(difference))
}

/// Some figures, and then the function that has changed and its source location.
pub fn change_row(figures: &[String], change: &Change) -> String {
    let figures: String = figures.iter().map(|figure| format!("{figure:>12}")).collect();
    let location = source_location(change.file.as_deref(), change.line).unwrap_or_default();
    format!("{figures}  {}  {location}", function_cell(&change.function))
}

pub fn change_table(title: &str, unit: Unit, changes: &[Change]) -> Vec<String> {
    let mut lines = vec![format!("{:>12}{:>12}{:>12}  {title}", "before", "after", "change")];
    for change in changes {
        let figures = [unit.format(change.before), unit.format(change.after), unit.format_change(change.difference())];
        lines.push(change_row(&figures, change));
    }
    lines
}
