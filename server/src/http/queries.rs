//! Questions about one trace.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::response::Response;
use memtrace_analysis::export;
use memtrace_analysis::{Question, Trace};
use memtrace_model::api::{self, Functions, Tree};
use memtrace_model::call_chart::CallChart;
use memtrace_model::function::{BlockCounts, FunctionDetail};
use memtrace_model::summary::{ProcessInfo, Summary};
use memtrace_model::timeline::{LaneRanking, Lanes, Timeline};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::download::exported_file;
use super::error::Result;
use super::json::JsonBytes;
use super::openapi::File;
use super::parameters::{BandLimit, ExportFormat, FunctionName, RowLimit, StepLimit};
use super::permissions::TraceId;
use crate::traces::IndexStore;

pub type Selection = Query<api::Query>;
pub type Indexes = State<Arc<IndexStore>>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TimeRange {
    /// The start of the range, such as `1s`
    from: Option<String>,
    /// Its end, such as `2.5s`
    to: Option<String>,
}

/// The answer is encoded on the query's thread, since a large one would hold up other requests.
async fn json_reply<T: Serialize>(
    indexes: &IndexStore,
    id: &str,
    question: impl FnOnce(&Trace) -> std::result::Result<T, memtrace_analysis::Error> + Send + 'static,
) -> Result<JsonBytes> {
    Ok(JsonBytes(indexes.reply([id], |[trace]| Ok(serde_json::to_vec(&question(trace)?)?)).await?))
}

/// The summary, narrowed to a selection
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/summary",
    params(("id" = String, Path), api::Query),
    responses((status = 200, description = "The answer", body = Summary)),
)]
pub async fn summary(indexes: Indexes, TraceId(id): TraceId, query: Selection) -> Result<JsonBytes> {
    Ok(JsonBytes(indexes.answer(&id, Question::Summary, query.0).await?))
}

/// The functions with the largest own cost
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/functions",
    params(("id" = String, Path), api::Query, RowLimit),
    responses((status = 200, description = "The answer", body = Functions)),
)]
pub async fn functions(
    indexes: Indexes,
    TraceId(id): TraceId,
    query: Selection,
    Query(RowLimit { limit }): Query<RowLimit>,
) -> Result<JsonBytes> {
    let limit = limit.unwrap_or(100) as usize;
    json_reply(&indexes, &id, move |trace| trace.functions(&query, limit)).await
}

/// Processes and threads
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/processes",
    params(("id" = String, Path), TimeRange),
    responses((status = 200, description = "The answer", body = Vec<ProcessInfo>)),
)]
pub async fn processes(
    indexes: Indexes,
    TraceId(id): TraceId,
    Query(TimeRange { from, to }): Query<TimeRange>,
) -> Result<JsonBytes> {
    let query = api::Query { from, to, ..api::Query::default() };
    Ok(JsonBytes(indexes.answer(&id, Question::Processes, query).await?))
}

/// Memory and rates over time
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/timeline",
    params(("id" = String, Path), api::Query, StepLimit, BandLimit),
    responses((status = 200, description = "The answer", body = Timeline)),
)]
pub async fn timeline(
    indexes: Indexes,
    TraceId(id): TraceId,
    query: Selection,
    Query(StepLimit { steps }): Query<StepLimit>,
    Query(BandLimit { bands }): Query<BandLimit>,
) -> Result<JsonBytes> {
    let steps = steps.unwrap_or(500) as usize;
    let bands = bands.unwrap_or(0) as usize;
    json_reply(&indexes, &id, move |trace| trace.timeline_with_bands(&query, steps, bands)).await
}

/// When each thread ran and was blocked
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/lanes",
    params(("id" = String, Path), api::Query, LaneRanking, StepLimit, RowLimit),
    responses((status = 200, description = "The answer", body = Lanes)),
)]
pub async fn lanes(
    indexes: Indexes,
    TraceId(id): TraceId,
    query: Selection,
    Query(ranking): Query<LaneRanking>,
    Query(StepLimit { steps }): Query<StepLimit>,
    Query(RowLimit { limit }): Query<RowLimit>,
) -> Result<JsonBytes> {
    let steps = steps.unwrap_or(500) as usize;
    let limit = limit.unwrap_or(100) as usize;
    json_reply(&indexes, &id, move |trace| trace.lanes(&query, &ranking, steps, limit)).await
}

/// Calls in the order of time
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/calls",
    params(("id" = String, Path), api::Query, StepLimit),
    responses((status = 200, description = "The answer", body = CallChart)),
)]
pub async fn calls(
    indexes: Indexes,
    TraceId(id): TraceId,
    query: Selection,
    Query(StepLimit { steps }): Query<StepLimit>,
) -> Result<JsonBytes> {
    let steps = steps.unwrap_or(1000) as usize;
    json_reply(&indexes, &id, move |trace| trace.call_chart(&query, steps)).await
}

/// The viewer's stacks, in a private format that any release may change
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/stacks",
    params(("id" = String, Path), api::Query),
    responses((status = 200, description = "The answer", body = File, content_type = "application/octet-stream")),
)]
pub async fn stacks(indexes: Indexes, TraceId(id): TraceId, query: Selection) -> Result<Bytes> {
    Ok(indexes.answer(&id, Question::ViewerStacks, query.0).await?)
}

/// All stacks, as a tree whose parents come first
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/tree",
    params(("id" = String, Path), api::Query),
    responses((status = 200, description = "The answer", body = Tree)),
)]
pub async fn tree(indexes: Indexes, TraceId(id): TraceId, query: Selection) -> Result<JsonBytes> {
    json_reply(&indexes, &id, move |trace| trace.tree(&query)).await
}

/// One function's lines, callers and callees
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/function",
    params(("id" = String, Path), api::Query, FunctionName),
    responses((status = 200, description = "The answer", body = FunctionDetail)),
)]
pub async fn function(
    indexes: Indexes,
    TraceId(id): TraceId,
    query: Selection,
    Query(FunctionName { name }): Query<FunctionName>,
) -> Result<JsonBytes> {
    json_reply(&indexes, &id, move |trace| trace.function(&query, &name)).await
}

/// The sizes and lifetimes of the blocks allocated in a selection
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/blocks",
    params(("id" = String, Path), api::Query),
    responses((status = 200, description = "The answer", body = BlockCounts)),
)]
pub async fn blocks(indexes: Indexes, TraceId(id): TraceId, query: Selection) -> Result<JsonBytes> {
    json_reply(&indexes, &id, move |trace| trace.blocks(&query)).await
}

/// A selection in another tool's format
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/export",
    params(("id" = String, Path), api::Query, ExportFormat),
    responses((status = 200, description = "The answer", content((Object = "application/json"), (File = "*/*")))),
)]
pub async fn export(
    indexes: Indexes,
    TraceId(id): TraceId,
    query: Selection,
    Query(ExportFormat { format }): Query<ExportFormat>,
) -> Result<Response> {
    let exporter = export::named(&format)?;
    let output = indexes.stream(&id, move |trace, out| Ok(trace.export(exporter, &query, out)?)).await?;
    Ok(exported_file(&id, exporter, output))
}
