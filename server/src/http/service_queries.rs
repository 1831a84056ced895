//! Questions about a service, over any range of time and set of labels.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::response::Response;
use memtrace_analysis::service::{self, Split, View};
use memtrace_analysis::{Error, Question, Trace, export};
use memtrace_model::api::{self, Functions, Tree, given};
use memtrace_model::diff::Diff;
use memtrace_model::function::FunctionDetail;
use memtrace_model::summary::Summary;
use memtrace_model::timeline::Timeline;
use serde::Deserialize;
use utoipa::IntoParams;

use super::comparison::{encode_diff, encode_overlay};
use super::download::exported_file;
use super::error::{ApiError, Result};
use super::json::JsonBytes;
use super::openapi::File;
use super::parameters::{BandLimit, ExportFormat, FunctionName, RowLimit, StepLimit};
use super::service_scope::{InBaseline, InService, ServiceScope};
use crate::services::{ServiceReader, ViewNeeds};

type Views = State<Arc<ServiceReader>>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SplitBy {
    /// Split the heap by this label, and not by function
    by: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WithFindings {
    /// False leaves out the findings and the modules, which take longest
    findings: Option<bool>,
}

fn trace_of(view: &View, query: &api::Query) -> std::result::Result<Trace, Error> {
    service::trace_of(view, &service::summary(view), query)
}

/// Puts a question to the selection's stacks, as it would be put to a trace.
async fn ask(
    views: &ServiceReader,
    scope: ServiceScope,
    encode: impl FnOnce(&Trace, &api::Query) -> anyhow::Result<Vec<u8>> + Send + 'static,
) -> Result<Bytes> {
    let request = scope.request(&scope.selection, ViewNeeds::STACKS);
    Ok(views.reply(vec![request], move |views| encode(&trace_of(&views[0], &scope.query)?, &scope.query)).await?)
}

/// `encode` gets the traces before and after, and a query that names a metric.
async fn compare(
    views: &ServiceReader,
    scope: ServiceScope,
    encode: impl FnOnce(&Trace, &Trace, &api::Query) -> anyhow::Result<Vec<u8>> + Send + 'static,
) -> Result<Bytes> {
    let requests = vec![scope.baseline(ViewNeeds::STACKS)?, scope.request(&scope.selection, ViewNeeds::STACKS)];
    let reply = views.reply(requests, move |views| {
        let query = api::Query { metric: Some(service::metric_of(&views[1], &scope.query)?.name), ..scope.query };
        let before = trace_of(&views[0], &query).map_err(|error| match error {
            Error::Query(cause) => Error::Query(format!("the baseline: {cause}")),
            other => other,
        })?;
        encode(&before, &trace_of(&views[1], &query)?, &query)
    });
    Ok(reply.await?)
}

/// The summary of a service, with the findings of the whole range and the figures of the selection
#[utoipa::path(
    get, path = "/api/v1/services/{service}/summary",
    params(("service" = String, Path), InService, api::Query, WithFindings),
    responses((status = 200, description = "The answer", body = Summary)),
)]
pub async fn service_summary(views: Views, scope: ServiceScope, Query(with): Query<WithFindings>) -> Result<JsonBytes> {
    let has_findings = with.findings != Some(false);
    let mut requests =
        vec![scope.request(&scope.range, if has_findings { ViewNeeds::STACK_CURVES } else { ViewNeeds::CURVES })];
    requests.extend((scope.selection != scope.range).then(|| scope.request(&scope.selection, ViewNeeds::CURVES)));
    let reply = views.reply(requests, move |views| {
        let mut summary = service::summary(&views[0]);
        if let Some(part) = views.get(1) {
            summary = service::narrow(summary, &views[0], part);
        }
        if has_findings {
            service::judge(&views[0], &mut summary)?;
        }
        Ok(serde_json::to_vec(&summary)?)
    });
    Ok(JsonBytes(reply.await?))
}

/// A service's functions with the largest own cost
#[utoipa::path(
    get, path = "/api/v1/services/{service}/functions",
    params(("service" = String, Path), InService, api::Query, RowLimit),
    responses((status = 200, description = "The answer", body = Functions)),
)]
pub async fn service_functions(
    views: Views,
    scope: ServiceScope,
    Query(RowLimit { limit }): Query<RowLimit>,
) -> Result<JsonBytes> {
    let limit = limit.unwrap_or(100) as usize;
    ask(&views, scope, move |trace, query| Ok(serde_json::to_vec(&trace.functions(query, limit)?)?))
        .await
        .map(JsonBytes)
}

/// One function's lines, callers and callees in a service
#[utoipa::path(
    get, path = "/api/v1/services/{service}/function",
    params(("service" = String, Path), InService, api::Query, FunctionName),
    responses((status = 200, description = "The answer", body = FunctionDetail)),
)]
pub async fn service_function(
    views: Views,
    scope: ServiceScope,
    Query(FunctionName { name }): Query<FunctionName>,
) -> Result<JsonBytes> {
    ask(&views, scope, move |trace, query| Ok(serde_json::to_vec(&trace.function(query, &name)?)?)).await.map(JsonBytes)
}

/// All of a service's stacks, as a tree whose parents come first
#[utoipa::path(
    get, path = "/api/v1/services/{service}/tree",
    params(("service" = String, Path), InService, api::Query),
    responses((status = 200, description = "The answer", body = Tree)),
)]
pub async fn service_tree(views: Views, scope: ServiceScope) -> Result<JsonBytes> {
    ask(&views, scope, |trace, query| Ok(serde_json::to_vec(&trace.tree(query)?)?)).await.map(JsonBytes)
}

/// The viewer's stacks of a service, in a private format that any release may change
#[utoipa::path(
    get, path = "/api/v1/services/{service}/stacks",
    params(("service" = String, Path), InService, api::Query),
    responses((status = 200, description = "The answer", body = File, content_type = "application/octet-stream")),
)]
pub async fn service_stacks(views: Views, scope: ServiceScope) -> Result<Bytes> {
    ask(&views, scope, |trace, query| Ok(trace.answer(Question::ViewerStacks, query)?)).await
}

/// A service's memory and rates over time
#[utoipa::path(
    get, path = "/api/v1/services/{service}/timeline",
    params(("service" = String, Path), InService, api::Query, StepLimit, BandLimit, SplitBy),
    responses((status = 200, description = "The answer", body = Timeline)),
)]
pub async fn service_timeline(
    views: Views,
    scope: ServiceScope,
    Query(StepLimit { steps }): Query<StepLimit>,
    Query(BandLimit { bands }): Query<BandLimit>,
    Query(SplitBy { by }): Query<SplitBy>,
) -> Result<JsonBytes> {
    let (label, has_focus) = (given(&by), given(&scope.query.focus).is_some());
    if label.is_some() && has_focus {
        return Err(ApiError::bad_request("a timeline is split by a label or has a focus; leave out one of them"));
    }
    let (steps, bands) =
        (steps.unwrap_or(500) as usize, bands.map_or(if label.is_some() { 8 } else { 0 }, |bands| bands as usize));
    let needs = if has_focus || (label.is_none() && bands > 0) { ViewNeeds::STACK_CURVES } else { ViewNeeds::CURVES };
    let split = label.map_or(Split::Function, |key| Split::Label(key.into()));
    let reply = views.reply(vec![scope.request(&scope.selection, needs.for_chart())], move |views| {
        let timeline = service::split_timeline(&views[0], &scope.query, steps, &split, bands)?;
        Ok(serde_json::to_vec(&Timeline {
            start_ns: (scope.selection.start - scope.range.start) as u64 * 1000,
            ..timeline
        })?)
    });
    Ok(JsonBytes(reply.await?))
}

/// A service's stacks in another tool's format
#[utoipa::path(
    get, path = "/api/v1/services/{service}/export",
    params(("service" = String, Path), InService, api::Query, ExportFormat),
    responses((status = 200, description = "The answer", content((Object = "application/json"), (File = "*/*")))),
)]
pub async fn service_export(
    views: Views,
    scope: ServiceScope,
    Query(ExportFormat { format }): Query<ExportFormat>,
) -> Result<Response> {
    let exporter = export::named(&format)?;
    if !exporter.has_only_stacks() {
        let possible = export::EXPORTERS.iter().filter(|other| other.has_only_stacks());
        let names = possible.map(|other| other.name).collect::<Vec<_>>().join(", ");
        return Err(ApiError::bad_request(format!(
            "a service has no single events for {format}; choose one of {names}"
        )));
    }
    let (name, request) = (scope.service.name.clone(), scope.request(&scope.selection, ViewNeeds::STACKS));
    let output = views
        .stream(request, move |view, out| Ok(trace_of(view, &scope.query)?.export(exporter, &scope.query, out)?));
    Ok(exported_file(&name, exporter, output.await?))
}

/// What changed from another range or other instances of a service, which are scaled to as much recording
#[utoipa::path(
    get, path = "/api/v1/services/{service}/diff",
    params(("service" = String, Path), InService, InBaseline, api::Query),
    responses((status = 200, description = "The answer", body = Diff)),
)]
pub async fn service_diff(views: Views, scope: ServiceScope) -> Result<JsonBytes> {
    compare(&views, scope, encode_diff).await.map(JsonBytes)
}

/// The viewer's stacks of both, in a private format that any release may change
#[utoipa::path(
    get, path = "/api/v1/services/{service}/overlay",
    params(("service" = String, Path), InService, InBaseline, api::Query),
    responses((status = 200, description = "The answer", body = File, content_type = "application/octet-stream")),
)]
pub async fn service_overlay(views: Views, scope: ServiceScope) -> Result<Bytes> {
    compare(&views, scope, encode_overlay).await
}
