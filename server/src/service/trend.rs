//! One figure over the commits of a project.

use std::collections::HashSet;

use anyhow::{Result, bail};
use memtrace_model::summary::Summary;
use memtrace_model::team::{Trend, TrendPoint};
use memtrace_model::units::Unit;

use super::catalogue::{FUNCTION_METRICS, TrendRun};
use super::{ListFilter, Refusal, Service};

const COMMIT: &str = "commit";
const WHOLE_RUN_METRICS: [&str; 2] = ["duration_ns", "peak_rss_bytes"];

/// The column for a metric of functions.
pub fn function_metric(name: &str) -> Result<&'static str> {
    let refusal = || {
        Refusal::Invalid(format!("{name:?} is not kept for functions; choose one of {}", FUNCTION_METRICS.join(", ")))
    };
    Ok(FUNCTION_METRICS.into_iter().find(|known| *known == name).ok_or_else(refusal)?)
}

fn figure(summary: &Summary, metric: &str) -> Option<i64> {
    let (heap, flow) = (summary.heap.as_ref(), summary.flow.as_ref());
    let value = match metric {
        "duration_ns" => Some(summary.duration_ns).filter(|&time| time > 0),
        "peak_rss_bytes" => summary.peak_rss_bytes,
        "peak_bytes" => heap.map(|heap| heap.peak_bytes),
        "leaked_bytes" => heap?.leaked_bytes,
        "allocations" => heap?.allocations,
        "allocated_bytes" => heap?.allocated_bytes,
        "temporary" => heap?.temporary,
        "calls" => flow.map(|flow| flow.calls),
        "instructions" if flow.is_some() => flow.map(|flow| flow.instructions),
        _ => return summary.events.iter().find(|event| event.metric == metric)?.period.try_into().ok(),
    };
    value?.try_into().ok()
}

impl Service {
    /// Over the newest traces that pass `filter` and have a commit.
    pub async fn trend(&self, filter: ListFilter, metric: &str, function: Option<String>) -> Result<Trend> {
        if function.is_some() || !WHOLE_RUN_METRICS.contains(&metric) {
            function_metric(metric)?;
        }
        let function = match function {
            Some(name) => match &self.catalogue.functions_named(filter.project.clone(), name.clone()).await?[..] {
                [] => bail!(Refusal::Missing(format!("no trace has a cost in a function {name:?}"))),
                [whole] => Some((whole.clone(), function_metric(metric)?)),
                several => bail!(Refusal::Conflict(format!(
                    "{name:?} may be {}; choose one",
                    several[..several.len().min(5)].join(" or ")
                ))),
            },
            None => None,
        };
        let is_about_function = function.is_some();
        let runs = self.catalogue.trend_runs(ListFilter { key: Some(COMMIT), ..filter }, function).await?;
        let value = |run: &TrendRun| {
            let whole = figure(run.trace.summary.as_ref().filter(|summary| summary.complete)?, metric)?;
            if is_about_function { run.function_value } else { Some(whole) }
        };

        let mut groups: Vec<Vec<&TrendRun>> = Vec::new();
        for run in runs.iter().rev() {
            match groups.iter_mut().find(|group| group[0].trace.labels.get(COMMIT) == run.trace.labels.get(COMMIT)) {
                Some(group) => group.push(run),
                None => groups.push(vec![run]),
            }
        }
        let point = |group: Vec<&TrendRun>| {
            let mut counted: Vec<_> = group.iter().filter_map(|run| Some((value(run)?, &run.trace))).collect();
            counted.sort_by_key(|(value, _)| *value);
            let (median, first) = (counted.get(counted.len() / 2), &group[0].trace);
            let trace = median.map_or(first, |(_, trace)| trace);
            let is_heap = FUNCTION_METRICS[..5].contains(&metric);
            TrendPoint {
                commit: first.labels.get(COMMIT).cloned().unwrap_or_default(),
                uploaded_at: first.uploaded_at.clone(),
                value: median.map(|(value, _)| *value),
                trace: trace.id.clone(),
                runs: counted.len() as u64,
                estimated: is_heap && trace.summary.as_ref().is_some_and(|summary| summary.estimated),
            }
        };
        let commands: HashSet<_> = runs
            .iter()
            .filter(|run| value(run).is_some())
            .map(|run| run.trace.summary.as_ref().map(|it| &it.command))
            .collect();
        let unit = match metric.rsplit('_').next() {
            Some("bytes") => Unit::Bytes,
            Some("ns") => Unit::Nanoseconds,
            _ => Unit::Count,
        };
        Ok(Trend { unit, commits: groups.into_iter().map(point).collect(), commands: commands.len() as u64 })
    }
}
