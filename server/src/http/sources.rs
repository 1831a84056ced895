//! The source files that a user chose to keep with a trace.

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use memtrace_model::api::{SourceFile, SourceText};
use serde::Deserialize;

use super::App;
use super::error::Result;
use super::parameters::Object;
use super::queries::ask;
use super::rights::{TraceId, Uploader};
use crate::service::{MAX_KEY_LENGTH, Refusal};

#[derive(Deserialize)]
pub struct Wanted {
    path: String,
}

/// The files that the trace's own functions come from
#[utoipa::path(get, path = "/api/v1/traces/{id}/sources", params(("id" = String, Path)), responses((status = 200, description = "By path", body = Vec<SourceFile>)))]
pub async fn list(service: App, TraceId(id): TraceId) -> Result<Json<Vec<SourceFile>>> {
    let stored = service.catalogue.source_paths(id.clone()).await?;
    let file = move |path: &str| SourceFile { path: path.into(), is_stored: stored.contains(path) };
    ask(&service, &id, move |trace| Ok(Json(trace.source_files().into_iter().map(file).collect()))).await
}

/// One source file
#[utoipa::path(get, path = "/api/v1/traces/{id}/source", params(("id" = String, Path), ("path" = String, Query)), responses((status = 200, description = "The file", body = SourceText)))]
pub async fn read(
    service: App,
    TraceId(id): TraceId,
    Query(Wanted { path }): Query<Wanted>,
) -> Result<Json<SourceText>> {
    let text = service.catalogue.source(id, path.clone()).await?;
    let text =
        text.ok_or_else(|| Refusal::Missing("that file is not stored; upload the trace with --sources DIR".into()))?;
    Ok(Json(SourceText { path, text }))
}

/// Keep one of the listed files with the trace
#[utoipa::path(post, path = "/api/v1/traces/{id}/source", params(("id" = String, Path)), request_body = SourceText, responses((status = 201, description = "It is stored", body = SourceFile)))]
pub async fn store(
    service: App,
    _: Uploader,
    TraceId(id): TraceId,
    Object(source): Object<SourceText>,
) -> Result<(StatusCode, Json<SourceFile>)> {
    let path = source.path.clone();
    let path = ask(&service, &id, move |trace| {
        match path.len() <= MAX_KEY_LENGTH && trace.source_files().contains(path.as_str()) {
            true => Ok(path),
            false => Err(Refusal::Unusable(format!("the trace has no own function from {path:?}")).into()),
        }
    });
    let path = path.await?;
    service.catalogue.add_source(id, source).await?;
    Ok((StatusCode::CREATED, Json(SourceFile { path, is_stored: true })))
}
