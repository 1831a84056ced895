//! Judges one limit, and for a failure names the functions that are to blame.

use anyhow::{Context, Error, Result, bail, ensure};
use memtrace_model::api::{Query, Tree, given};
use memtrace_model::diff::Diff;
use memtrace_model::limit::Limit;
use memtrace_model::metric::{Metric, Source};
use memtrace_model::stacks::StacksBuilder;
use memtrace_model::summary::Summary;

use super::run::Run;
use crate::cli::diff::{change_row, change_table, describe_change};
use crate::cli::query::to_query_string;
use crate::cli::source::{TraceSource, check_focus};

pub struct Verdict {
    pub passes: bool,
    pub lines: Vec<String>,
}

pub fn judge(limit: &Limit, candidate: &Run, baseline: Option<&Run>, selection: &Query) -> Result<Verdict> {
    let query = Query { metric: Some(limit.figure.clone()), fold: Some(true), ..selection.clone() };
    let baseline = baseline.filter(|_| limit.is_relative());
    let after = candidate.measure(&query)?;
    let before = baseline.map(|run| run.measure(&query).context("the baseline")).transpose()?;
    let value_before = before.as_ref().map(|before| before.value);
    let unit = after.unit;
    ensure!(before.as_ref().is_none_or(|before| before.unit == unit), "the two traces measure it in different units");

    // A misspelt function would otherwise pass for good, and so would one that only one side has frames for.
    if after.value == 0 && value_before.unwrap_or(0) == 0 {
        check_focus(&[(&candidate.source, &candidate.summary)], &query)?;
    }
    let mismatch = baseline.and_then(|baseline| Diff::inlining_mismatch([&baseline.summary, &candidate.summary]));
    if let Some(mismatch) = &mismatch
        && given(&query.focus).is_some()
    {
        bail!("{mismatch}");
    }

    let passes = i128::from(after.value) <= limit.max_passing(unit, value_before).map_err(Error::msg)?;
    let word = if passes { "pass" } else { "FAIL" };
    let figures = value_before.map_or(unit.format(after.value), |before| describe_change(unit, before, after.value));
    let is_heap = Metric::named(&limit.figure).is_some_and(|metric| metric.source() == Source::Heap);
    let note = if is_heap && candidate.summary.estimated { ", estimated" } else { "" };
    let mut lines = vec![format!("{word}  {}: {figures}{note}; the limit is {}", limit.figure, limit.amount)];
    if !passes && let Some(tree) = after.tree {
        lines.extend(culprit_lines(before.and_then(|before| before.tree), tree, &candidate.summary)?);
        lines.extend(mismatch.map(|mismatch| format!("! {mismatch}")));
        lines.push(where_to_look(candidate, baseline, &query));
    }
    Ok(Verdict { passes, lines })
}

/// Without a baseline, the culprits are those of a comparison with nothing.
fn culprit_lines(before: Option<Tree>, after: Tree, summary: &Summary) -> Result<Vec<String>> {
    let unit = after.metric.unit;
    let has_baseline = before.is_some();
    let before =
        before.unwrap_or_else(|| Tree { metric: after.metric.clone(), stacks: StacksBuilder::default().finish() });
    // The summaries would only add warnings, which are not shown here.
    let culprits = Diff::of(&[before, after], [summary; 2]).map_err(Error::msg)?.culprits;
    if has_baseline {
        return Ok(change_table("Culprit", unit, &culprits));
    }
    Ok(culprits.iter().map(|culprit| change_row(&[unit.format(culprit.after)], culprit)).collect())
}

/// A link or a command that shows the failure.
fn where_to_look(candidate: &Run, baseline: Option<&Run>, query: &Query) -> String {
    let parameters = to_query_string(&Query { fold: None, ..query.clone() });
    let name = &candidate.name;
    let Some(baseline) = baseline else {
        return match candidate.source {
            TraceSource::Remote(_) => format!("See: {name}?{parameters}"),
            TraceSource::Local(_) => format!("See: memtrace view {name}"),
        };
    };
    match (&baseline.source, &candidate.source) {
        (TraceSource::Remote(before), TraceSource::Remote(after)) if before.server.url() == after.server.url() => {
            format!("Compare: {}/compare?before={}&after={}&{parameters}", after.server.url(), before.id, after.id)
        }
        (TraceSource::Local(_), TraceSource::Local(_)) => {
            format!("Compare: memtrace view {name} --baseline {}", baseline.name)
        }
        _ => format!("Compare: memtrace diff {} {name}   (with both on one server, this is a link)", baseline.name),
    }
}
