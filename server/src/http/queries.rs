//! Questions about one trace.

use std::io::BufWriter;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::response::IntoResponse;
use memtrace_ingest::Trace;
use memtrace_ingest::export::Exporter;
use memtrace_model::api::{self, Functions};
use memtrace_model::call_chart::CallChart;
use memtrace_model::summary::{ProcessInfo, Summary};
use memtrace_model::timeline::{Lanes, Timeline};
use serde::Deserialize;
use tokio_util::io::ReaderStream;

use super::App;
use super::error::Result;
use super::traces::download_headers;
use crate::service::blocking;

type Selection = Query<api::Query>;

#[derive(Deserialize)]
pub struct Shape {
    limit: Option<usize>,
    steps: Option<usize>,
    format: Option<String>,
}

async fn ask<T: Send + 'static>(
    service: &App,
    id: &str,
    question: impl FnOnce(&Trace) -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let trace = service.indexed(id).await?;
    Ok(blocking(move || question(&trace)).await?)
}

pub async fn summary(service: App, Path(id): Path<String>, query: Selection) -> Result<Json<Summary>> {
    ask(&service, &id, move |trace| Ok(Json(trace.summary_of(&query)?))).await
}

pub async fn functions(
    service: App,
    Path(id): Path<String>,
    query: Selection,
    shape: Query<Shape>,
) -> Result<Json<Functions>> {
    ask(&service, &id, move |trace| Ok(Json(trace.functions(&query, shape.limit.unwrap_or(100))?))).await
}

pub async fn processes(service: App, Path(id): Path<String>) -> Result<Json<Vec<ProcessInfo>>> {
    ask(&service, &id, |trace| Ok(Json(trace.processes()))).await
}

pub async fn timeline(
    service: App,
    Path(id): Path<String>,
    query: Selection,
    shape: Query<Shape>,
) -> Result<Json<Timeline>> {
    ask(&service, &id, move |trace| Ok(Json(trace.timeline(&query, shape.steps.unwrap_or(500))?))).await
}

pub async fn lanes(service: App, Path(id): Path<String>, query: Selection, shape: Query<Shape>) -> Result<Json<Lanes>> {
    let (steps, limit) = (shape.steps.unwrap_or(500), shape.limit.unwrap_or(100));
    ask(&service, &id, move |trace| Ok(Json(trace.lanes(&query, steps, limit)?))).await
}

pub async fn calls(
    service: App,
    Path(id): Path<String>,
    query: Selection,
    shape: Query<Shape>,
) -> Result<Json<CallChart>> {
    ask(&service, &id, move |trace| Ok(Json(trace.call_chart(&query, shape.steps.unwrap_or(1000))?))).await
}

pub async fn stacks(service: App, Path(id): Path<String>, query: Selection) -> Result<Vec<u8>> {
    ask(&service, &id, move |trace| Ok(bincode::serialize(&trace.stacks_for_viewer(&query)?)?)).await
}

/// Goes through a file, so that a failure is an error status and never a cut download.
pub async fn export(
    service: App,
    Path(id): Path<String>,
    query: Selection,
    shape: Query<Shape>,
) -> Result<impl IntoResponse> {
    let (exporter, draft) = (Exporter::named(shape.format.as_deref().unwrap_or_default())?, service.store.draft()?);
    let file = ask(&service, &id, move |trace| {
        exporter.write(trace, &query, &mut BufWriter::new(draft.as_file()))?;
        Ok(draft.reopen()?)
    })
    .await?;
    let headers = download_headers(&id, exporter.extension, exporter.media_type, file.metadata()?.len());
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18))))
}
