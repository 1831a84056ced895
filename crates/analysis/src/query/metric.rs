//! Finds the metric that a query asks for.

use memtrace_model::api::{Query, given};
use memtrace_model::metric::Metric;
use memtrace_model::summary::MetricInfo;

use crate::error::{Error, Result};
use crate::profile::{Measure, Profile, TraceMetric, available_metrics};

/// Without a name in the query, this is the trace's default.
pub fn choose(profile: &Profile, query: &Query) -> Result<TraceMetric> {
    let available = available_metrics(&profile.contents, &profile.summary);
    let Some(name) = given(&query.metric) else {
        return available.into_iter().next().ok_or_else(|| Error::Query("this trace holds no measurements".into()));
    };
    // An event that is offered under a common name, as `cpu-clock` is, can also be asked for by its own.
    let event = profile.summary.events.iter().position(|event| event.name == name).map(Measure::event_weight);
    let by_name = available.iter().find(|metric| metric.info.name == name);
    let found = by_name.or_else(|| available.iter().find(|metric| Some(metric.measure) == event));
    found.cloned().ok_or_else(|| missing_metric("this trace", name, available.iter().map(|metric| &metric.info)))
}

/// The error for a metric that `subject` does not have.
pub fn missing_metric<'a>(subject: &str, name: &str, available: impl Iterator<Item = &'a MetricInfo>) -> Error {
    let names: Vec<_> = available.map(|info| info.name.as_str()).collect();
    let flag = Metric::named(name).and_then(|metric| metric.source().recorder_flag());
    let remedy = flag.map(|flag| format!(". Record with {flag}")).unwrap_or_default();
    Error::Query(format!("{subject} has no metric {name:?}; it has: {}{remedy}", names.join(", ")))
}
