//! Grafana's five questions. A selector without `service_name` is about all services of the project.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use axum::extract::{FromRef, FromRequestParts};
use axum::http::request::Parts;
use memtrace_analysis::service::tiers::DAY_US;
use memtrace_analysis::service::{self, Scope, View};
use memtrace_model::api::Query;
use memtrace_model::metric::Metric;
use memtrace_model::service::LabelFilter;
use memtrace_model::stacks::prune;

use super::connect::{ConnectError, Proto, Result, tenant};
use super::flame_graph::flame_graph;
use super::messages::{
    LabelNamesRequest, LabelPair, LabelValuesRequest, MergedStacks, Names, Point, ProfileType, ProfileTypes,
    ProfileTypesRequest, Series, SeriesList, SeriesRequest, StacksRequest,
};
use super::selector::{self, SERVICE_LABEL};
use crate::http::error::ApiError;
use crate::http::permissions::Reader;
use crate::services::{ServiceReader, ViewNeeds, ViewRequest};
use crate::storage::catalogue::{ServiceTable, now_us};

/// Where Pyroscope has an id for the same thing, this is that, so that its dashboards work.
const PROFILE_TYPES: [(Metric, &str); 7] = [
    (Metric::LiveBytes, "memory:inuse_space:bytes:space:bytes"),
    (Metric::AllocatedBytes, "memory:alloc_space:bytes:space:bytes"),
    (Metric::Allocations, "memory:alloc_objects:count:space:bytes"),
    (Metric::MappedBytes, "memory:mapped_space:bytes:space:bytes"),
    (Metric::HeldBytes, "memory:held_space:bytes:space:bytes"),
    (Metric::CpuTime, "process_cpu:cpu:nanoseconds:cpu:nanoseconds"),
    (Metric::WaitTime, "block:delay:nanoseconds:contentions:count"),
];
const DEFAULT_NODES: i64 = 8192;
const MAX_NODES: i64 = 100_000;
const MAX_POINTS: i64 = 2000;

/// The services that the caller may see.
pub struct Querier {
    table: ServiceTable,
    views: Arc<ServiceReader>,
    project: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Querier
where
    ServiceTable: FromRef<S>,
    Arc<ServiceReader>: FromRef<S>,
{
    type Rejection = ConnectError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let project = Reader::from_request_parts(parts, state).await?.scope(tenant(&parts.headers))?;
        Ok(Self { table: ServiceTable::from_ref(state), views: FromRef::from_ref(state), project })
    }
}

/// A request without times is about the last day.
fn range_of(start_ms: i64, end_ms: i64) -> Range<i64> {
    let end_us = if end_ms <= 0 { now_us() } else { end_ms.saturating_mul(1000).min(now_us() + 365 * DAY_US) };
    let start_us = if start_ms <= 0 { end_us - DAY_US } else { start_ms.saturating_mul(1000) };
    start_us.clamp(0, end_us - 1)..end_us
}

fn metric_of(profile_type: &str) -> Result<&'static str> {
    let found = PROFILE_TYPES.iter().find(|(_, id)| *id == profile_type);
    Ok(found.ok_or_else(|| ApiError::bad_request(format!("there is no profile type {profile_type:?}")))?.0.name())
}

impl Querier {
    /// Asks each service that the selector admits, and returns its name with each answer.
    async fn ask<T: Send + 'static>(
        &self,
        selector: &str,
        range: Range<i64>,
        needs: ViewNeeds,
        question: impl Fn(&View) -> anyhow::Result<T> + Clone + Send + 'static,
    ) -> Result<Vec<(String, T)>> {
        let filters = selector::parse(selector).map_err(ApiError::bad_request)?;
        let (by_name, labels): (Vec<LabelFilter>, Vec<_>) =
            filters.into_iter().partition(|filter| filter.key == SERVICE_LABEL);
        let mut answers = Vec::new();
        for service in self.table.find(self.project.as_deref(), None).await? {
            let name = service.name.clone();
            if by_name.iter().all(|filter| (filter.value == name) != filter.is_negated) {
                let scope = Scope {
                    project: service.project.clone(),
                    name: name.clone(),
                    range: range.clone(),
                    labels: labels.clone(),
                };
                let question = question.clone();
                let answer =
                    self.views.query(vec![ViewRequest { service, scope, needs }], move |views| question(&views[0]));
                answers.push((name, answer.await?));
            }
        }
        Ok(answers)
    }

    /// The labels of each instance that any of the selectors admits.
    async fn labels(&self, selectors: &[String], range: Range<i64>) -> Result<Vec<BTreeMap<String, String>>> {
        let mut all = Vec::new();
        for selector in selectors.iter().map(String::as_str).chain(selectors.is_empty().then_some("")) {
            let labels_of = |view: &View| Ok(view.instance_labels().collect::<Vec<_>>());
            for (name, instances) in self.ask(selector, range.clone(), ViewNeeds::TOTALS, labels_of).await? {
                let with_name =
                    |labels: BTreeMap<_, _>| labels.into_iter().chain([(SERVICE_LABEL.into(), name.clone())]).collect();
                all.extend(instances.into_iter().map(with_name));
            }
        }
        Ok(all)
    }
}

pub async fn profile_types(
    querier: Querier,
    Proto(request): Proto<ProfileTypesRequest>,
) -> Result<Proto<ProfileTypes>> {
    let metrics_of = |view: &View| Ok(service::summary(view).metrics);
    let metrics = querier.ask("", range_of(request.start, request.end), ViewNeeds::TOTALS, metrics_of).await?;
    let is_measured =
        |metric: Metric| metrics.iter().flat_map(|(_, metrics)| metrics).any(|info| info.name == metric.name());
    let describe = |(_, id): (Metric, &str)| {
        let mut parts = id.split(':').map(String::from);
        let [name, sample_type, sample_unit, period_type, period_unit] =
            std::array::from_fn(|_| parts.next().unwrap_or_default());
        ProfileType { id: id.into(), name, sample_type, sample_unit, period_type, period_unit }
    };
    Ok(Proto(ProfileTypes {
        types: PROFILE_TYPES.into_iter().filter(|(metric, _)| is_measured(*metric)).map(describe).collect(),
    }))
}

pub async fn label_names(querier: Querier, Proto(request): Proto<LabelNamesRequest>) -> Result<Proto<Names>> {
    let labels = querier.labels(&request.selectors, range_of(request.start, request.end)).await?;
    Ok(Proto(Names {
        names: Vec::from_iter(labels.into_iter().flat_map(BTreeMap::into_keys).collect::<BTreeSet<_>>()),
    }))
}

pub async fn label_values(querier: Querier, Proto(request): Proto<LabelValuesRequest>) -> Result<Proto<Names>> {
    let labels = querier.labels(&request.selectors, range_of(request.start, request.end)).await?;
    let values: BTreeSet<_> = labels.into_iter().filter_map(|mut labels| labels.remove(&request.name)).collect();
    Ok(Proto(Names { names: Vec::from_iter(values) }))
}

pub async fn select_series(querier: Querier, Proto(request): Proto<SeriesRequest>) -> Result<Proto<SeriesList>> {
    let metric = metric_of(&request.profile_type)?;
    let asked = range_of(request.start, request.end);
    let length_us = asked.end - asked.start;
    // Grafana divides a sum by the step that it has asked for, so the range is made a whole number of those.
    let step_us = ((request.step * 1e6) as i64).clamp(length_us / MAX_POINTS + 1, length_us.max(DAY_US));
    let steps = (length_us + step_us - 1) / step_us;
    let keys = request.group_by.clone();
    let curves_of = move |view: &View| Ok(service::series(view, metric, &keys, steps as usize));
    let range = asked.start..asked.start + steps * step_us;

    let mut sums = BTreeMap::<Vec<String>, BTreeMap<i64, f64>>::new();
    for (name, curves) in querier.ask(&request.selector, range, ViewNeeds::CURVES.for_chart(), curves_of).await? {
        for (values, curve) in curves {
            let keyed = request.group_by.iter().zip(values);
            let points = sums
                .entry(keyed.map(|(key, value)| if key == SERVICE_LABEL { name.clone() } else { value }).collect())
                .or_default();
            for (step, value) in (1..).zip(curve).filter_map(|(step, value)| Some((step, value?))) {
                *points.entry((asked.start + step * step_us) / 1000).or_default() += value;
            }
        }
    }
    let to_series = |(values, points): (Vec<String>, BTreeMap<i64, f64>)| Series {
        labels: request
            .group_by
            .iter()
            .zip(values)
            .map(|(name, value)| LabelPair { name: name.clone(), value })
            .collect(),
        points: points.into_iter().map(|(timestamp, value)| Point { value, timestamp }).collect(),
    };
    let mut series: Vec<_> = sums.into_iter().map(to_series).collect();
    series.sort_by_cached_key(|series| -(series.points.iter().map(|point| point.value).sum::<f64>() as i128));
    series.truncate(request.limit.filter(|&limit| limit > 0).map_or(usize::MAX, |limit| limit as usize));
    Ok(Proto(SeriesList { series }))
}

pub async fn select_merge_stacktraces(
    querier: Querier,
    Proto(request): Proto<StacksRequest>,
) -> Result<Proto<MergedStacks>> {
    let query = Query { metric: Some(metric_of(&request.profile_type)?.into()), ..Query::default() };
    let max_nodes = request.max_nodes.filter(|&nodes| nodes > 0).unwrap_or(DEFAULT_NODES).min(MAX_NODES) as usize;
    let stacks_of = move |view: &View| {
        if service::metric_of(view, &query).is_err() {
            return Ok(None);
        }
        let (_, stacks) = service::trace_of(view, &service::summary(view), &query)?.stacks(&query)?;
        Ok(Some(prune(&stacks, max_nodes).stacks))
    };
    let answers =
        querier.ask(&request.selector, range_of(request.start, request.end), ViewNeeds::STACKS, stacks_of).await?;
    let trees: Vec<_> = answers.into_iter().filter_map(|(_, stacks)| stacks).collect();
    Ok(Proto(MergedStacks { flame_graph: (!trees.is_empty()).then(|| flame_graph(&trees)) }))
}
