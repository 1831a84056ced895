//! One figure over the commits of a project: a whole run's, or one function's.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use memtrace_model::api;
use memtrace_model::metric::{self, Metric, Source};
use memtrace_model::names::file_name;
use memtrace_model::summary::{Exit, Summary, SymbolStatus};
use memtrace_model::team::{Trend, TrendPoint};

use crate::error::RequestError;
use crate::storage::catalogue::{FunctionTable, TraceFilter, TrendRun};

const COMMIT_LABEL: &str = "commit";
const MAX_SUGGESTIONS: usize = 5;

/// The metrics whose totals are kept for each function.
pub fn function_metrics() -> impl Iterator<Item = Metric> {
    Metric::all().filter(|metric| metric.has_trend() && metric.has_stacks())
}

/// The one of [`function_metrics`] that has this name.
pub fn function_metric(name: &str) -> Result<Metric> {
    if let Some(metric) = function_metrics().find(|metric| metric.name() == name) {
        return Ok(metric);
    }
    let names = function_metrics().map(Metric::name).collect::<Vec<_>>().join(", ");
    bail!(RequestError::Invalid(format!("{name:?} is not kept for functions; choose one of {names}")))
}

/// The trend over the newest traces that pass `filter` and have a commit. Without a `metric`, it is of one that
/// they have.
pub async fn trend(
    table: &FunctionTable,
    filter: TraceFilter,
    metric: Option<&str>,
    function: Option<&str>,
) -> Result<Trend> {
    let has_trend = |metric: &Metric| metric.has_trend() && (function.is_none() || metric.has_stacks());
    let chosen = metric.map(|name| Metric::named(name).filter(has_trend).map_or_else(|| function_metric(name), Ok));
    let chosen = chosen.transpose()?;
    let whole_name = match function {
        Some(name) => Some(resolve_function(table, filter.project.as_deref(), name).await?),
        None => None,
    };
    // One trace more than was asked for shows whether there are older ones.
    let limit = filter.limit;
    let mut runs =
        table.trend_runs(TraceFilter { label_key: Some(COMMIT_LABEL), limit: limit + 1, ..filter }, whole_name).await?;
    let is_cut = runs.len() > limit;
    runs.truncate(limit);
    forget_unnamed_costs(&mut runs);

    let summaries = || runs.iter().filter_map(|run| run.trace.summary.as_ref());
    let is_measured = |metric: &Metric| summaries().any(|summary| metric.total(summary).is_some());
    let metrics: Vec<_> = metric::in_display_order().filter(has_trend).filter(is_measured).collect();
    let default = metrics.iter().find(|metric| metric.has_stacks()).or(metrics.first());
    let metric = chosen.or(default.copied()).unwrap_or(Metric::PeakBytes);
    let usual_exit = usual_exit(summaries());
    let samples: Vec<_> =
        runs.iter().rev().map(|run| Sample::of(run, metric, function.is_some(), usual_exit)).collect();
    let counted = samples.iter().filter(|sample| sample.value.is_some());
    let commands: HashSet<_> = counted.filter_map(|sample| Some(&sample.trace.summary.as_ref()?.command)).collect();
    Ok(Trend {
        metric: metric.name().into(),
        metrics: metrics.iter().map(|metric| metric.name().into()).collect(),
        unit: metric.spec().unit,
        commits: by_commit(&samples).iter().map(|group| median_point(group, metric)).collect(),
        commands: commands.len() as u64,
        traces: runs.len() as u64,
        is_cut,
    })
}

/// The symbols that a run had for each module with frames, by the module's file name.
fn symbols_of(run: &TrendRun) -> HashMap<String, SymbolStatus> {
    let modules = run.trace.summary.iter().flat_map(|summary| &summary.modules);
    let mut symbols = HashMap::new();
    for module in modules.filter(|module| module.frames > 0) {
        let best = symbols.entry(file_name(&module.path).into()).or_insert(module.symbols);
        *best = module.symbols.max(*best);
    }
    symbols
}

/// A function also seems to cost nothing where its binary was stripped or never uploaded, or where it is inlined and
/// lines are missing. So a run's zeros count only if the function has been found with no better symbols than that run's.
fn forget_unnamed_costs(runs: &mut [TrendRun]) {
    let has_cost = |run: &&TrendRun| run.function_costs.values().any(|&cost| cost != 0);
    let found_with: Vec<_> = runs.iter().filter(has_cost).map(symbols_of).collect();
    if found_with.is_empty() {
        return;
    }
    for run in runs {
        let own = symbols_of(run);
        let is_better = |other: &HashMap<String, SymbolStatus>| {
            own.iter().any(|(name, symbols)| other.get(name).is_some_and(|theirs| theirs > symbols))
        };
        if found_with.iter().all(is_better) {
            run.function_costs.clear();
        }
    }
}

/// The way in which all runs end, if they end alike. It is then no failure, as for a linter that always exits with 1,
/// or a service that its benchmark kills.
fn usual_exit<'a>(summaries: impl Iterator<Item = &'a Summary>) -> Option<Exit> {
    let exits: Vec<_> = summaries.map(|summary| summary.exit).collect();
    exits.first()?.filter(|_| exits.len() > 1 && exits.iter().all(|exit| *exit == exits[0]))
}

async fn resolve_function(table: &FunctionTable, project: Option<&str>, name: &str) -> Result<String> {
    let mut candidates = table.resolve(project, name).await?;
    if candidates.len() > 1 {
        candidates.truncate(MAX_SUGGESTIONS);
        bail!(RequestError::Conflict(format!("{name:?} may be {}; choose one", candidates.join(" or "))));
    }
    let absent = || RequestError::NotFound(format!("no trace has a cost in a function {name:?}"));
    Ok(candidates.pop().ok_or_else(absent)?)
}

/// One run's figure.
struct Sample<'a> {
    trace: &'a api::Trace,
    has_failed: bool,
    /// `None` if the run has failed, is incomplete, or does not have the figure.
    value: Option<i64>,
}

impl<'a> Sample<'a> {
    fn of(run: &'a TrendRun, metric: Metric, is_about_function: bool, usual_exit: Option<Exit>) -> Self {
        let exit = run.trace.summary.as_ref().and_then(|summary| summary.exit);
        let has_failed = exit.is_some_and(Exit::is_failure) && exit != usual_exit;
        let summary = run.trace.summary.as_ref().filter(|summary| summary.complete && !has_failed);
        let total = summary.and_then(|summary| metric.total(summary)).and_then(|total| i64::try_from(total).ok());
        let value = if is_about_function { total.and(run.function_costs.get(metric.name()).copied()) } else { total };
        Self { trace: &run.trace, has_failed, value }
    }

    fn commit(&self) -> &str {
        self.trace.labels.get(COMMIT_LABEL).map_or("", String::as_str)
    }
}

/// `samples` are in the order of their upload, and so are the groups.
fn by_commit<'a>(samples: &'a [Sample]) -> Vec<Vec<&'a Sample<'a>>> {
    let mut groups: Vec<Vec<&Sample>> = Vec::new();
    for sample in samples {
        match groups.iter_mut().find(|group| group[0].commit() == sample.commit()) {
            Some(group) => group.push(sample),
            None => groups.push(vec![sample]),
        }
    }
    groups
}

fn median_point(group: &[&Sample], metric: Metric) -> TrendPoint {
    let first = group[0];
    let mut counted: Vec<_> = group.iter().copied().filter(|sample| sample.value.is_some()).collect();
    counted.sort_by_key(|sample| sample.value);
    let [lower, upper] =
        [counted.len().saturating_sub(1), counted.len()].map(|end| *counted.get(end / 2).unwrap_or(&first));
    let is_sampled = |sample: &Sample| sample.trace.summary.as_ref().is_some_and(|summary| summary.estimated);
    TrendPoint {
        commit: first.commit().into(),
        uploaded_at: first.trace.uploaded_at.clone(),
        value: lower.value.zip(upper.value).map(|(lower, upper)| lower.midpoint(upper)),
        trace: upper.trace.id.clone(),
        runs: counted.len() as u64,
        failed_runs: group.iter().filter(|sample| sample.has_failed).count() as u64,
        estimated: (is_sampled(lower) || is_sampled(upper)) && metric.source() == Source::Heap,
    }
}

#[cfg(test)]
mod tests;
