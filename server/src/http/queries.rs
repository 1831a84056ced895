//! Questions about one trace.

use std::io::BufWriter;

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::response::IntoResponse;
use memtrace_analysis::Trace;
use memtrace_model::api::{self, Functions, Tree};
use memtrace_model::call_chart::CallChart;
use memtrace_model::function::{BlockCounts, FunctionDetail};
use memtrace_model::summary::{ProcessInfo, Summary};
use memtrace_model::timeline::{Lanes, Timeline};
use serde::Deserialize;
use tokio_util::io::ReaderStream;

use super::App;
use super::error::Result;
use super::openapi::File;
use super::rights::TraceId;
use super::traces::download_headers;
use crate::service::blocking;

pub type Selection = Query<api::Query>;

#[derive(Deserialize)]
pub struct Shape {
    limit: Option<u32>,
    steps: Option<u32>,
    bands: Option<u32>,
    format: Option<String>,
}

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

pub async fn ask<T: Send + 'static>(
    service: &App,
    id: &str,
    question: impl FnOnce(&Trace) -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let trace = service.indexed(id).await?;
    Ok(blocking(move || question(&trace)).await?)
}

/// The summary, narrowed to a selection
#[utoipa::path(get, path = "/api/v1/traces/{id}/summary", params(("id" = String, Path), api::Query), responses((status = 200, description = "The answer", body = Summary)))]
pub async fn summary(service: App, TraceId(id): TraceId, query: Selection) -> Result<Json<Summary>> {
    ask(&service, &id, move |trace| Ok(Json(trace.summary_of(&query)?))).await
}

/// The functions with the largest own cost
#[utoipa::path(get, path = "/api/v1/traces/{id}/functions", params(("id" = String, Path), api::Query, ("limit" = Option<u32>, Query, maximum = 4294967295u32, description = "At most this many rows")), responses((status = 200, description = "The answer", body = Functions)))]
pub async fn functions(
    service: App,
    TraceId(id): TraceId,
    query: Selection,
    shape: Query<Shape>,
) -> Result<Json<Functions>> {
    ask(&service, &id, move |trace| Ok(Json(trace.functions(&query, shape.limit.unwrap_or(100) as usize)?))).await
}

/// Processes and threads
#[utoipa::path(get, path = "/api/v1/traces/{id}/processes", params(("id" = String, Path)), responses((status = 200, description = "The answer", body = Vec<ProcessInfo>)))]
pub async fn processes(service: App, TraceId(id): TraceId) -> Result<Json<Vec<ProcessInfo>>> {
    ask(&service, &id, |trace| Ok(Json(trace.processes()))).await
}

/// Memory and rates over time
#[utoipa::path(get, path = "/api/v1/traces/{id}/timeline", params(("id" = String, Path), api::Query, ("steps" = Option<u32>, Query, maximum = 4294967295u32, description = "At most this many equal steps"), ("bands" = Option<u32>, Query, maximum = 4294967295u32, description = "Split the heap by at most this many functions")), responses((status = 200, description = "The answer", body = Timeline)))]
pub async fn timeline(
    service: App,
    TraceId(id): TraceId,
    query: Selection,
    shape: Query<Shape>,
) -> Result<Json<Timeline>> {
    let (steps, bands) = (shape.steps.unwrap_or(500) as usize, shape.bands.unwrap_or(0) as usize);
    ask(&service, &id, move |trace| Ok(Json(trace.timeline_with_bands(&query, steps, bands)?))).await
}

/// When each thread ran and was blocked
#[utoipa::path(get, path = "/api/v1/traces/{id}/lanes", params(("id" = String, Path), api::Query, ("steps" = Option<u32>, Query, maximum = 4294967295u32, description = "At most this many equal steps"), ("limit" = Option<u32>, Query, maximum = 4294967295u32, description = "At most this many rows")), responses((status = 200, description = "The answer", body = Lanes)))]
pub async fn lanes(service: App, TraceId(id): TraceId, query: Selection, shape: Query<Shape>) -> Result<Json<Lanes>> {
    let (steps, limit) = (shape.steps.unwrap_or(500) as usize, shape.limit.unwrap_or(100) as usize);
    ask(&service, &id, move |trace| Ok(Json(trace.lanes(&query, steps, limit)?))).await
}

/// Calls in the order of time
#[utoipa::path(get, path = "/api/v1/traces/{id}/calls", params(("id" = String, Path), api::Query, ("steps" = Option<u32>, Query, maximum = 4294967295u32, description = "At most this many equal steps")), responses((status = 200, description = "The answer", body = CallChart)))]
pub async fn calls(
    service: App,
    TraceId(id): TraceId,
    query: Selection,
    shape: Query<Shape>,
) -> Result<Json<CallChart>> {
    ask(&service, &id, move |trace| Ok(Json(trace.call_chart(&query, shape.steps.unwrap_or(1000) as usize)?))).await
}

/// The viewer's stacks, in a private format that any release may change
#[utoipa::path(get, path = "/api/v1/traces/{id}/stacks", params(("id" = String, Path), api::Query), responses((status = 200, description = "The answer", body = File, content_type = "application/octet-stream")))]
pub async fn stacks(service: App, TraceId(id): TraceId, query: Selection) -> Result<Vec<u8>> {
    ask(&service, &id, move |trace| Ok(bincode::serialize(&trace.stacks_for_viewer(&query)?)?)).await
}

/// All stacks, as a tree whose parents come first
#[utoipa::path(get, path = "/api/v1/traces/{id}/tree", params(("id" = String, Path), api::Query), responses((status = 200, description = "The answer", body = Tree)))]
pub async fn tree(service: App, TraceId(id): TraceId, query: Selection) -> Result<Json<Tree>> {
    ask(&service, &id, move |trace| Ok(Json(trace.tree(&query)?))).await
}

/// One function's lines, callers and callees
#[utoipa::path(get, path = "/api/v1/traces/{id}/function", params(("id" = String, Path), api::Query, ("name" = String, Query, description = "Whole, or without parameters and template arguments")), responses((status = 200, description = "The answer", body = FunctionDetail)))]
pub async fn function(
    service: App,
    TraceId(id): TraceId,
    query: Selection,
    named: Query<Named>,
) -> Result<Json<FunctionDetail>> {
    ask(&service, &id, move |trace| Ok(Json(trace.function(&query, &named.name)?))).await
}

/// The sizes and lifetimes of the blocks allocated in a selection
#[utoipa::path(get, path = "/api/v1/traces/{id}/blocks", params(("id" = String, Path), api::Query), responses((status = 200, description = "The answer", body = BlockCounts)))]
pub async fn blocks(service: App, TraceId(id): TraceId, query: Selection) -> Result<Json<BlockCounts>> {
    ask(&service, &id, move |trace| Ok(Json(trace.blocks(&query)?))).await
}

/// A selection in another tool's format
#[utoipa::path(get, path = "/api/v1/traces/{id}/export", params(("id" = String, Path), api::Query, ("format" = String, Query, pattern = "^(folded|pprof|speedscope|chrome|heaptrack|sqlite|perf)$")), responses((status = 200, description = "The answer", content((Object = "application/json"), (File = "*/*")))))]
pub async fn export(
    service: App,
    TraceId(id): TraceId,
    query: Selection,
    shape: Query<Shape>,
) -> Result<impl IntoResponse> {
    // Through a file, so that a failure is an error status and never a cut download.
    let (exporter, draft) =
        (memtrace_analysis::export::named(shape.format.as_deref().unwrap_or_default())?, service.store.draft()?);
    let file = ask(&service, &id, move |trace| {
        trace.export(exporter, &query, &mut BufWriter::new(draft.as_file()))?;
        Ok(draft.reopen()?)
    })
    .await?;
    let headers = download_headers(&id, exporter.extension, exporter.media_type, file.metadata()?.len());
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18))))
}
