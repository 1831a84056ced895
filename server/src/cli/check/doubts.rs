//! Finds the verdicts on a limit that come from how the traces were recorded or read, and not from the program.
//!
//! Most of these faults move a figure in a known direction. A verdict that the true figure could only confirm stands.

use anyhow::{Error, Result, bail, ensure};
use memtrace_model::api::{Query, given};
use memtrace_model::limit::Limit;
use memtrace_model::metric::Metric;

use super::judgement::Verdict;
use super::run::{Measurement, Run};
use crate::cli::source::has_function;

const SYMBOLS_ADVICE: &str = "keep each build's binary and debug files, or upload each trace before the next build";

type Side<'a> = (&'a Run, &'a Measurement);

#[derive(Clone, Copy)]
pub struct Sides<'a> {
    pub candidate: Side<'a>,
    pub baseline: Option<Side<'a>>,
}

/// Gives warnings about the verdict, or an error if it cannot stand.
pub fn examine(limit: &Limit, verdict: Verdict, sides: Sides, query: &Query) -> Result<Vec<String>> {
    let metric = Metric::named(&limit.figure);
    let passes = verdict == Verdict::Pass;
    // The verdict might turn if the lower side's figure were higher.
    let (lower, higher) =
        if passes { (Some(sides.candidate), sides.baseline) } else { (sides.baseline, Some(sides.candidate)) };
    let Some(lower) = lower else { return Ok(Vec::new()) };

    let mut warnings = Vec::new();
    if metric == Some(Metric::UnreachableBytes) {
        warnings.extend(lower.0.ensure_snapshots_at_exit(query)?);
    }
    let Some(higher) = higher else { return Ok(warnings) };
    ensure_same_moment(lower, higher)?;
    warnings.extend(lost_focus(lower, higher, query)?.filter(|_| passes));
    if passes
        && given(&query.suppress).is_some()
        && matches!(metric, Some(Metric::LeakedBytes | Metric::UnreachableBytes))
    {
        warnings.extend(unmatched_suppressions(limit, lower, higher)?);
    }
    Ok(warnings)
}

/// Each trace chooses by itself whether its mappings are read at their peak.
fn ensure_same_moment((lower_run, lower): Side, (higher_run, higher): Side) -> Result<()> {
    let is_at_peak = |measurement: &Measurement| measurement.tree.as_ref().is_some_and(|tree| tree.metric.is_at_peak);
    ensure!(
        is_at_peak(lower) || !is_at_peak(higher),
        "{} is read at its peak, and {} at its end; choose one moment with --to",
        higher_run.name,
        lower_run.name
    );
    Ok(())
}

/// A function that has lost its name looks like one that has no cost.
fn lost_focus((run, lower): Side, (other, higher): Side, query: &Query) -> Result<Option<String>> {
    let Some(name) = given(&query.focus).filter(|_| lower.value == 0 && higher.value != 0) else { return Ok(None) };
    if has_function(&run.source, &run.summary, name)? {
        return Ok(None);
    }
    let absence = format!("no stack of {} passes through {name:?}", run.name);
    if let Some(module) = run.summary.module_with_worse_symbols(&other.summary) {
        bail!("{absence}, and only {} has full symbols for {module}; {SYMBOLS_ADVICE}", other.name);
    }
    Ok(Some(format!("{absence}; if it was renamed or inlined, its cost is not judged")))
}

/// A pattern cannot match the files or the functions that the baseline has no symbols for. The known leaks that stay in
/// its figure then make room for new ones.
fn unmatched_suppressions(limit: &Limit, (candidate, after): Side, (baseline, before): Side) -> Result<Option<String>> {
    let Some(module) = baseline.summary.module_with_worse_symbols(&candidate.summary) else { return Ok(None) };
    let doubt = format!(
        "the baseline has worse symbols for {module}, so a suppression may miss its known leaks; {SYMBOLS_ADVICE}"
    );
    let unmatched = after.suppressed.saturating_sub(before.suppressed).max(0);
    let max = limit.max_passing(after.unit, Some(before.value.saturating_sub(unmatched).max(0))).map_err(Error::msg)?;
    ensure!(i128::from(after.value) <= max, "{doubt}");
    Ok(Some(doubt))
}
