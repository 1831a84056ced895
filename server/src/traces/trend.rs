//! One figure over the commits of a project: a whole run's, or one function's.

use std::collections::HashSet;

use anyhow::{Result, bail};
use memtrace_model::api;
use memtrace_model::metric::{Metric, Source};
use memtrace_model::team::{Trend, TrendPoint};

use crate::error::ServiceError;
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
    bail!(ServiceError::Invalid(format!("{name:?} is not kept for functions; choose one of {names}")))
}

/// The trend over the newest traces that pass `filter` and have a commit.
pub async fn trend(table: &FunctionTable, filter: TraceFilter, metric: &str, function: Option<&str>) -> Result<Trend> {
    let metric = match Metric::named(metric) {
        Some(metric) if function.is_none() && metric.has_trend() => metric,
        _ => function_metric(metric)?,
    };
    let whole_name = match function {
        Some(name) => Some(resolve_function(table, filter.project.as_deref(), name).await?),
        None => None,
    };
    let filter = TraceFilter { label_key: Some(COMMIT_LABEL), ..filter };
    let runs = table.trend_runs(filter, metric, whole_name).await?;
    let samples = runs.iter().rev().map(|run| Sample::of(run, metric, function.is_some()));
    Ok(summarize(&samples.collect::<Vec<_>>(), metric))
}

async fn resolve_function(table: &FunctionTable, project: Option<&str>, name: &str) -> Result<String> {
    let mut candidates = table.resolve(project, name).await?;
    if candidates.len() > 1 {
        candidates.truncate(MAX_SUGGESTIONS);
        bail!(ServiceError::Conflict(format!("{name:?} may be {}; choose one", candidates.join(" or "))));
    }
    let absent = || ServiceError::NotFound(format!("no trace has a cost in a function {name:?}"));
    Ok(candidates.pop().ok_or_else(absent)?)
}

/// One run's figure.
struct Sample<'a> {
    trace: &'a api::Trace,
    /// `None` if the run is incomplete, or does not have the figure.
    value: Option<i64>,
}

impl<'a> Sample<'a> {
    fn of(run: &'a TrendRun, metric: Metric, is_about_function: bool) -> Self {
        let summary = run.trace.summary.as_ref().filter(|summary| summary.complete);
        let total = summary.and_then(|summary| metric.total(summary)).and_then(|total| i64::try_from(total).ok());
        let value = if is_about_function { total.and(run.function_cost) } else { total };
        Self { trace: &run.trace, value }
    }

    fn commit(&self) -> &str {
        self.trace.labels.get(COMMIT_LABEL).map_or("", String::as_str)
    }
}

/// `samples` are in the order of their upload.
fn summarize(samples: &[Sample], metric: Metric) -> Trend {
    let mut by_commit: Vec<Vec<&Sample>> = Vec::new();
    for sample in samples {
        match by_commit.iter_mut().find(|group| group[0].commit() == sample.commit()) {
            Some(group) => group.push(sample),
            None => by_commit.push(vec![sample]),
        }
    }
    let counted = samples.iter().filter(|sample| sample.value.is_some());
    let commands: HashSet<_> = counted.filter_map(|sample| Some(&sample.trace.summary.as_ref()?.command)).collect();
    Trend {
        unit: metric.spec().unit,
        commits: by_commit.iter().map(|group| median_point(group, metric)).collect(),
        commands: commands.len() as u64,
    }
}

/// Of an even number of runs the higher middle one is taken, so that the point is a real run that can be opened.
fn median_point(group: &[&Sample], metric: Metric) -> TrendPoint {
    let first = group[0];
    let mut counted: Vec<_> = group.iter().copied().filter(|sample| sample.value.is_some()).collect();
    counted.sort_by_key(|sample| sample.value);
    let median = counted.get(counted.len() / 2).copied().unwrap_or(first);
    let is_heap_sampled = median.trace.summary.as_ref().is_some_and(|summary| summary.estimated);
    TrendPoint {
        commit: first.commit().into(),
        uploaded_at: first.trace.uploaded_at.clone(),
        value: median.value,
        trace: median.trace.id.clone(),
        runs: counted.len() as u64,
        estimated: is_heap_sampled && metric.source() == Source::Heap,
    }
}

#[cfg(test)]
mod tests;
