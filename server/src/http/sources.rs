//! The source files that a user chose to keep with a trace.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use memtrace_model::api::{SourceFile, SourceText};
use serde::Deserialize;

use super::error::Result;
use super::parameters::JsonObject;
use super::permissions::{TraceId, Uploader};
use super::queries::Indexes;
use crate::error::RequestError;
use crate::storage::catalogue::{MAX_KEY_LENGTH, SourceTable};

#[derive(Deserialize)]
pub struct SourcePath {
    path: String,
}

/// The files that the trace's own functions come from
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/sources",
    params(("id" = String, Path)),
    responses((status = 200, description = "By path", body = Vec<SourceFile>)),
)]
pub async fn source_files(
    sources: State<SourceTable>,
    indexes: Indexes,
    TraceId(id): TraceId,
) -> Result<Json<Vec<SourceFile>>> {
    let stored = sources.paths(&id).await?;
    let describe = move |path: &str| SourceFile { path: path.into(), is_stored: stored.contains(path) };
    Ok(Json(indexes.query(&id, move |trace| Ok(trace.source_files().into_iter().map(describe).collect())).await?))
}

/// One source file
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/source",
    params(("id" = String, Path), ("path" = String, Query)),
    responses((status = 200, description = "The file", body = SourceText)),
)]
pub async fn read(
    sources: State<SourceTable>,
    TraceId(id): TraceId,
    Query(SourcePath { path }): Query<SourcePath>,
) -> Result<Json<SourceText>> {
    let absent = || RequestError::NotFound("that file is not stored; upload the trace with --sources DIR".into());
    let text = sources.text(&id, &path).await?.ok_or_else(absent)?;
    Ok(Json(SourceText { path, text }))
}

/// Keep one of the listed files with the trace
#[utoipa::path(
    post, path = "/api/v1/traces/{id}/source",
    params(("id" = String, Path)),
    request_body = SourceText,
    responses((status = 201, description = "It is stored", body = SourceFile)),
)]
pub async fn store(
    sources: State<SourceTable>,
    indexes: Indexes,
    _: Uploader,
    TraceId(id): TraceId,
    JsonObject(source): JsonObject<SourceText>,
) -> Result<(StatusCode, Json<SourceFile>)> {
    let path = source.path.clone();
    let check_path = indexes.query(&id, move |trace| {
        let is_listed = path.len() <= MAX_KEY_LENGTH && trace.source_files().contains(path.as_str());
        anyhow::ensure!(is_listed, RequestError::Unprocessable(format!("the trace has no own function from {path:?}")));
        Ok(path)
    });
    let path = check_path.await?;
    sources.add(&id, source).await?;
    Ok((StatusCode::CREATED, Json(SourceFile { path, is_stored: true })))
}
