//! Questions about one trace.

use std::io::BufWriter;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::response::Response;
use memtrace_analysis::export::{self, EXPORTERS};
use memtrace_model::api::{self, Functions, Tree};
use memtrace_model::call_chart::CallChart;
use memtrace_model::function::{BlockCounts, FunctionDetail};
use memtrace_model::summary::{ProcessInfo, Summary};
use memtrace_model::timeline::{Lanes, Timeline};
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ObjectBuilder, Required, Type};

use super::download::attachment;
use super::error::Result;
use super::openapi::File;
use super::permissions::TraceId;
use crate::storage::FileStore;
use crate::traces::IndexStore;

pub type Selection = Query<api::Query>;
pub type Indexes = State<Arc<IndexStore>>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RowLimit {
    /// At most this many rows
    #[param(maximum = 4294967295u32)]
    limit: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StepLimit {
    /// At most this many equal steps
    #[param(maximum = 4294967295u32)]
    steps: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BandLimit {
    /// Split the heap by at most this many functions
    #[param(maximum = 4294967295u32)]
    bands: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FunctionName {
    /// Whole, or without parameters and template arguments
    name: String,
}

#[derive(Deserialize)]
pub struct ExportFormat {
    /// Without it, the error lists the formats.
    #[serde(default)]
    format: String,
}

/// This is written out, since the names come from the table of exporters.
impl IntoParams for ExportFormat {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let names: Vec<_> = EXPORTERS.iter().map(|exporter| exporter.name).collect();
        let schema = ObjectBuilder::new().schema_type(Type::String).pattern(Some(format!("^({})$", names.join("|"))));
        let parameter = ParameterBuilder::new().name("format").parameter_in(ParameterIn::Query);
        vec![parameter.required(Required::True).schema(Some(schema)).build()]
    }
}

/// The summary, narrowed to a selection
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/summary",
    params(("id" = String, Path), api::Query),
    responses((status = 200, description = "The answer", body = Summary)),
)]
pub async fn summary(indexes: Indexes, TraceId(id): TraceId, query: Selection) -> Result<Json<Summary>> {
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.summary_of(&query)?)).await?))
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
) -> Result<Json<Functions>> {
    let limit = limit.unwrap_or(100) as usize;
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.functions(&query, limit)?)).await?))
}

/// Processes and threads
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/processes",
    params(("id" = String, Path)),
    responses((status = 200, description = "The answer", body = Vec<ProcessInfo>)),
)]
pub async fn processes(indexes: Indexes, TraceId(id): TraceId) -> Result<Json<Vec<ProcessInfo>>> {
    Ok(Json(indexes.query(&id, |trace| Ok(trace.processes())).await?))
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
) -> Result<Json<Timeline>> {
    let steps = steps.unwrap_or(500) as usize;
    let bands = bands.unwrap_or(0) as usize;
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.timeline_with_bands(&query, steps, bands)?)).await?))
}

/// When each thread ran and was blocked
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/lanes",
    params(("id" = String, Path), api::Query, StepLimit, RowLimit),
    responses((status = 200, description = "The answer", body = Lanes)),
)]
pub async fn lanes(
    indexes: Indexes,
    TraceId(id): TraceId,
    query: Selection,
    Query(StepLimit { steps }): Query<StepLimit>,
    Query(RowLimit { limit }): Query<RowLimit>,
) -> Result<Json<Lanes>> {
    let steps = steps.unwrap_or(500) as usize;
    let limit = limit.unwrap_or(100) as usize;
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.lanes(&query, steps, limit)?)).await?))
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
) -> Result<Json<CallChart>> {
    let steps = steps.unwrap_or(1000) as usize;
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.call_chart(&query, steps)?)).await?))
}

/// The viewer's stacks, in a private format that any release may change
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/stacks",
    params(("id" = String, Path), api::Query),
    responses((status = 200, description = "The answer", body = File, content_type = "application/octet-stream")),
)]
pub async fn stacks(indexes: Indexes, TraceId(id): TraceId, query: Selection) -> Result<Vec<u8>> {
    Ok(indexes.query(&id, move |trace| Ok(bincode::serialize(&trace.stacks_for_viewer(&query)?)?)).await?)
}

/// All stacks, as a tree whose parents come first
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/tree",
    params(("id" = String, Path), api::Query),
    responses((status = 200, description = "The answer", body = Tree)),
)]
pub async fn tree(indexes: Indexes, TraceId(id): TraceId, query: Selection) -> Result<Json<Tree>> {
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.tree(&query)?)).await?))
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
) -> Result<Json<FunctionDetail>> {
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.function(&query, &name)?)).await?))
}

/// The sizes and lifetimes of the blocks allocated in a selection
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/blocks",
    params(("id" = String, Path), api::Query),
    responses((status = 200, description = "The answer", body = BlockCounts)),
)]
pub async fn blocks(indexes: Indexes, TraceId(id): TraceId, query: Selection) -> Result<Json<BlockCounts>> {
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.blocks(&query)?)).await?))
}

/// A selection in another tool's format
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/export",
    params(("id" = String, Path), api::Query, ExportFormat),
    responses((status = 200, description = "The answer", content((Object = "application/json"), (File = "*/*")))),
)]
pub async fn export(
    indexes: Indexes,
    State(files): State<Arc<FileStore>>,
    TraceId(id): TraceId,
    query: Selection,
    Query(ExportFormat { format }): Query<ExportFormat>,
) -> Result<Response> {
    let exporter = export::named(&format)?;
    // It goes through a file, so that a failure gives an error status and never a cut download.
    let draft = files.new_draft()?;
    let write = indexes.query(&id, move |trace| {
        trace.export(exporter, &query, &mut BufWriter::new(draft.as_file()))?;
        Ok(draft.reopen()?)
    });
    let file = write.await?;
    let length = file.metadata()?.len();
    let body = Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18));
    Ok(attachment(&format!("{id}.{}", exporter.extension), exporter.media_type, length, body))
}
