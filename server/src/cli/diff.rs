//! `memtrace diff`.

use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use clap::Args;
use memtrace_analysis::ReadMode;
use memtrace_model::api::{Query, given};
use memtrace_model::diff::{Change, Diff};
use memtrace_model::names::{place, shorten};
use memtrace_model::units::Unit;

use super::narrowing::View;
use super::print_json;
use super::report::{NAME_WIDTH, clipped, print};
use super::source::{Source, check_focus};

const ROWS: usize = 20;

#[derive(Args)]
pub struct DiffOptions {
    /// The earlier trace: a file, or the link of an uploaded one
    before: PathBuf,
    /// The later trace
    after: PathBuf,
    #[command(flatten)]
    view: View,
    /// Print every changed function, as JSON
    #[arg(long)]
    json: bool,
}

/// `1.20 MB -> 1.50 MB (+300 kB, +25.0%)`.
pub fn describe_change(unit: Unit, before: i64, after: i64) -> String {
    let difference = after.saturating_sub(before);
    let share = if before > 0 && difference != 0 {
        format!(", {:+.1}%", 100.0 * difference as f64 / before as f64)
    } else {
        String::new()
    };
    format!("{} -> {} ({}{share})", unit.format(before), unit.format(after), unit.format_change(difference))
}

pub fn row(figures: &[String], change: &Change) -> String {
    let figures: String = figures.iter().map(|figure| format!("{figure:>12}")).collect();
    let place = place(change.file.as_deref(), change.line).unwrap_or_default();
    format!("{figures}  {:<NAME_WIDTH$}  {place}", clipped(&shorten(&change.function), NAME_WIDTH))
}

pub fn rows(unit: Unit, changes: &[Change]) -> impl Iterator<Item = String> {
    changes
        .iter()
        .map(move |it| row(&[unit.format(it.before), unit.format(it.after), unit.format_change(it.difference())], it))
}

pub fn heading(title: &str) -> String {
    format!("{:>12}{:>12}{:>12}  {title}", "before", "after", "change")
}

pub fn run(options: &DiffOptions) -> Result<()> {
    let mut query = options.view.query(&options.after)?;
    let keep = ReadMode::for_query(&query);
    let (before, after) = (Source::open(&options.before, keep)?, Source::open(&options.after, keep)?);
    let summaries = [&before.summary(&Query::default())?, &after.summary(&Query::default())?];
    check_focus(&[(&before, summaries[0]), (&after, summaries[1])], &query)?;
    let metric = given(&query.metric)
        .map_or_else(|| Diff::default_metric(summaries), |name| Ok(name.into()))
        .map_err(Error::msg)?;
    query.fold = query.fold.or((!options.json).then(|| summaries[1].folds_by_default(&metric)));
    query.metric = Some(metric);
    let trees = [before.tree(&query).context("the trace before")?, after.tree(&query).context("the trace after")?];
    let diff = Diff::of(&trees, summaries).map_err(Error::msg)?;
    if options.json {
        return print_json(&diff);
    }
    let unit = diff.metric.unit;
    let mut lines = vec![format!(
        "{} ({}): {}",
        diff.metric.label,
        diff.metric.name,
        describe_change(unit, diff.before, diff.after)
    )];
    lines.extend(diff.warnings.iter().map(|warning| format!("! {warning}")));
    let culprits = if diff.after > diff.before { &diff.culprits[..] } else { &[] };
    for (title, changes) in
        [("The increase comes from", culprits), ("Function, with all that it calls", &diff.functions)]
    {
        if !changes.is_empty() {
            lines.extend([String::new(), heading(title)].into_iter().chain(rows(unit, changes).take(ROWS)));
        }
    }
    match diff.functions.len() {
        0 => lines.push("No function changed.".into()),
        count if count > ROWS => lines.push(format!("and {} more; --json lists them all", count - ROWS)),
        _ => {}
    }
    print(&lines)
}
