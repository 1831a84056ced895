//! Judges one `--max`, and for a failure names the functions that are to blame.

use anyhow::{Context, Error, Result, bail, ensure};
use memtrace_model::api::{Query, Tree, given};
use memtrace_model::diff::{Change, Diff};
use memtrace_model::limit::Limit;
use memtrace_model::metric::{Metric, Source};
use memtrace_model::stacks::StacksBuilder;
use memtrace_model::summary::Summary;
use memtrace_model::units::Moment;

use super::doubts::Sides;
use super::judgement::{Figures, RuleResult, Verdict};
use super::run::{Measurement, Run, data_of};
use super::{doubts, shutdown};
use crate::cli::diff::describe_change;
use crate::cli::query::to_query_string;
use crate::cli::source::{TraceSource, check_focus};

pub fn judge(limit: &Limit, candidate: &Run, baseline: Option<&Run>, selection: &Query) -> Result<RuleResult> {
    let query = Query { metric: Some(limit.figure.clone()), fold: Some(true), ..selection.clone() };
    let baseline = baseline.filter(|_| limit.is_relative());
    for run in [candidate].into_iter().chain(baseline) {
        run.ensure_fit(data_of(&limit.figure))?;
        ensure_range_is_not_empty(run, &query)?;
    }
    let after = candidate.measure(&query)?;
    let mut before = baseline.map(|run| run.measure(&query).context("the baseline")).transpose()?;
    let scaling = before.as_mut().zip(baseline).and_then(|(before, run)| scale(before, [run, candidate]));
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

    let max = limit.max_passing(unit, value_before).map_err(Error::msg)?;
    let figures = Figures { unit, value: after.value, baseline: value_before, max, suppressed: after.suppressed };
    let verdict = if i128::from(after.value) <= max { Verdict::Pass } else { Verdict::Fail };
    let message = describe(limit, figures, candidate, baseline);
    let mut result = RuleResult::new(&limit.figure, Some(&limit.amount), verdict, message);
    result.figures = Some(figures);
    result.warnings.extend(scaling);
    let sides = Sides { candidate: (candidate, &after), baseline: baseline.zip(before.as_ref()) };
    result.warnings.extend(doubts::examine(limit, verdict, sides, &query)?);
    if verdict == Verdict::Fail
        && let Some(tree) = after.tree
    {
        result.culprits = culprits(before.and_then(|before| before.tree), tree, &candidate.summary)?;
        result.warnings.extend(mismatch);
        result.see = Some(where_to_look(candidate, baseline, &query));
    }
    if verdict == Verdict::Pass && limit.figure == Metric::GrowthBytes.name() {
        result.warnings.extend(shutdown::hidden_growth(limit, candidate, baseline, &query)?);
    }
    Ok(result)
}

/// Scales the baseline's figure if both runs are ranges of a service that differ in size, and returns a note of that.
fn scale(before: &mut Measurement, runs: [&Run; 2]) -> Option<String> {
    let tree = before.tree.as_mut()?;
    let (stacks, note) = Diff::scaled_baseline(&tree.stacks, &tree.metric.name, runs.map(|run| &run.summary))?;
    before.value = stacks.total();
    tree.stacks = stacks;
    Some(note)
}

/// A `to` that counts back past the start selects nothing, on which any limit would hold.
fn ensure_range_is_not_empty(run: &Run, query: &Query) -> Result<()> {
    let Some(text) = given(&query.to) else { return Ok(()) };
    let to = Moment::parse(text).map_err(Error::msg)?;
    let is_empty = to.counts_back && to.position(run.summary.length()) == 0;
    ensure!(!is_empty, "--to {text} leaves nothing of {}, which lasts {}", run.name, run.summary.describe_length());
    Ok(())
}

/// The figure, with all that qualifies it, and its limit.
fn describe(limit: &Limit, figures: Figures, candidate: &Run, baseline: Option<&Run>) -> String {
    let Figures { unit, value, suppressed, .. } = figures;
    let mut parts = vec![figures.baseline.map_or(unit.format(value), |before| describe_change(unit, before, value))];
    let is_heap = Metric::named(&limit.figure).is_some_and(|metric| metric.source() == Source::Heap);
    if is_heap && candidate.summary.estimated {
        parts.push("estimated".into());
    }
    if [candidate].into_iter().chain(baseline).any(|run| run.summary.may_lack(data_of(&limit.figure))) {
        parts.push("from incomplete data".into());
    }
    if suppressed != 0 {
        parts.push(format!("without {} that is suppressed", unit.format(suppressed)));
    }
    format!("{}; the limit is {}", parts.join(", "), limit.amount)
}

/// Without a baseline, the culprits are those of a comparison with nothing.
fn culprits(before: Option<Tree>, after: Tree, summary: &Summary) -> Result<Vec<Change>> {
    let before =
        before.unwrap_or_else(|| Tree { metric: after.metric.clone(), stacks: StacksBuilder::default().finish() });
    // The baseline is scaled already, and equal summaries leave it so.
    Ok(Diff::of(&[before, after], [summary; 2]).map_err(Error::msg)?.culprits)
}

/// A link or a command that shows the failure.
fn where_to_look(candidate: &Run, baseline: Option<&Run>, query: &Query) -> String {
    let parameters = to_query_string(&Query { fold: None, ..query.clone() });
    let name = &candidate.name;
    let Some(baseline) = baseline else { return candidate.link_or_command(&parameters) };
    match (&baseline.source, &candidate.source) {
        (TraceSource::Remote(before), TraceSource::Remote(after))
            if before.server.url() == after.server.url() && before.scope.is_none() && after.scope.is_none() =>
        {
            format!("{}/compare?before={}&after={}&{parameters}", after.server.url(), before.id, after.id)
        }
        (TraceSource::Local(_), TraceSource::Local(_)) => format!("memtrace view {name} --baseline {}", baseline.name),
        _ => format!("memtrace diff {} {name}   (with both on one server, this is a link)", baseline.name),
    }
}
