//! The catalogue of traces.

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use memtrace_model::api::{Trace, TracePage};
use memtrace_model::team::{Project, Role, TraceChange, Trend};

use super::App;
use super::error::{Error, Result};
use super::openapi::File;
use super::parameters::{Filters, InProject, Object, Parameters};
use super::rights::{Admin, Reader, TraceId, Uploader, require};
use crate::service::{Blob, ListFilter, function_metric};

const MAX_NOTE_LENGTH: usize = 10_000;

/// List traces, newest first
#[utoipa::path(get, path = "/api/v1/traces", responses((status = 200, description = "One page", body = TracePage)), params(
    InProject,
    Filters,
    ("function" = Option<String>, Query, description = "Only those with a cost in it. The name is whole or its last part, without parameters"),
    ("metric" = Option<String>, Query, description = "The metric that this cost must be in"),
    ("after" = Option<String>, Query, description = "The `next` of the previous page"),
    ("limit" = Option<u32>, Query, minimum = 1, maximum = 500),
))]
pub async fn list(service: App, reader: Reader, Query(parameters): Query<Parameters>) -> Result<Json<TracePage>> {
    let cursor = |after: String| {
        let parts = after.split_once('.').and_then(|(time, id)| Some((time.parse().ok()?, id.into())));
        parts.ok_or_else(|| Error::bad_request("`after` must be the `next` of the previous page"))
    };
    let metric = parameters.get("metric").map(|metric| function_metric(&metric)).transpose()?;
    let filter = ListFilter {
        function: parameters.get("function").map(|name| (name, metric)),
        after: parameters.get("after").map(cursor).transpose()?,
        limit: parameters.number("limit", 1..=500)?.unwrap_or(50) as usize,
        ..parameters.filter(&reader)?
    };
    Ok(Json(service.catalogue.list(filter).await?))
}

/// A figure by commit
#[utoipa::path(get, path = "/api/v1/trend", responses((status = 200, description = "One point for each `commit` label", body = Trend)), params(
    InProject,
    Filters,
    ("metric" = Option<String>, Query, description = "A metric, `duration_ns` or `peak_rss_bytes`; by default `peak_bytes`"),
    ("function" = Option<String>, Query, description = "Its inclusive cost instead of the whole run's"),
    ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "How many of the newest traces; by default 200"),
))]
pub async fn trend(service: App, reader: Reader, Query(parameters): Query<Parameters>) -> Result<Json<Trend>> {
    let filter = ListFilter {
        limit: parameters.number("limit", 1..=1000)?.unwrap_or(200) as usize,
        ..parameters.filter(&reader)?
    };
    Ok(Json(
        service
            .trend(filter, parameters.get("metric").as_deref().unwrap_or("peak_bytes"), parameters.get("function"))
            .await?,
    ))
}

/// Names of functions that traces have a cost in
#[utoipa::path(get, path = "/api/v1/functions", responses((status = 200, description = "The shortest 20", body = Vec<String>)), params(
    InProject,
    ("search" = Option<String>, Query, description = "Part of the name"),
))]
pub async fn function_names(
    service: App,
    reader: Reader,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Vec<String>>> {
    let (project, text) = (reader.scope(parameters.get("project"))?, parameters.get("search").unwrap_or_default());
    Ok(Json(service.catalogue.function_names(project, text, 20).await?))
}

/// List the projects that have traces
#[utoipa::path(get, path = "/api/v1/projects", responses((status = 200, description = "By name", body = Vec<Project>)))]
pub async fn projects(service: App, reader: Reader) -> Result<Json<Vec<Project>>> {
    let mut all = service.catalogue.projects().await?;
    all.retain(|project| reader.0.project.as_ref().is_none_or(|own| *own == project.name));
    Ok(Json(all))
}

/// A trace's status and summary
#[utoipa::path(get, path = "/api/v1/traces/{id}", params(("id" = String, Path)), responses((status = 200, description = "The trace", body = Trace)))]
pub async fn describe(service: App, TraceId(id): TraceId) -> Result<Json<Trace>> {
    Ok(Json(service.describe(&id).await?))
}

/// Change a trace's note or pin; unpinning takes an admin
#[utoipa::path(patch, path = "/api/v1/traces/{id}", params(("id" = String, Path)), request_body = TraceChange, responses((status = 200, description = "The trace", body = Trace)))]
pub async fn change(
    service: App,
    TraceId(id): TraceId,
    uploader: Uploader,
    Object(change): Object<TraceChange>,
) -> Result<Json<Trace>> {
    if change.pinned == Some(false) {
        require(&uploader.0, Role::Admin)?;
    }
    if change.note.as_ref().is_some_and(|note| note.chars().count() > MAX_NOTE_LENGTH) {
        return Err(Error::bad_request("a note has at most 10,000 characters"));
    }
    service.catalogue.change_trace(id.clone(), change).await?;
    Ok(Json(service.describe(&id).await?))
}

/// Delete a trace, even a pinned one
#[utoipa::path(delete, path = "/api/v1/traces/{id}", params(("id" = String, Path)), responses((status = 204, description = "Deleted")))]
pub async fn delete(service: App, TraceId(id): TraceId, _: Admin) -> Result<StatusCode> {
    service.delete_trace(&id, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Index a trace again
#[utoipa::path(post, path = "/api/v1/traces/{id}/reindex", params(("id" = String, Path)), responses((status = 202, description = "Queued")))]
pub async fn reindex(service: App, TraceId(id): TraceId, _: Uploader) -> Result<StatusCode> {
    service.reindex(&id).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Download a trace
#[utoipa::path(get, path = "/api/v1/traces/{id}/raw", params(("id" = String, Path)), responses((status = 200, description = "The uploaded bytes", body = File, content_type = "application/octet-stream")))]
pub async fn raw(service: App, TraceId(id): TraceId) -> Result<impl IntoResponse> {
    let trace = service.describe(&id).await?;
    let blob = service.store.blobs.read(&Blob::trace(&trace.id)).await?;
    let extension = trace.summary.map_or("trace".into(), |summary| summary.format);
    let headers = download_headers(&trace.id, &extension, "application/octet-stream", blob.meta.size);
    Ok((headers, Body::from_stream(blob.into_stream())))
}

/// `id` and `extension` are the server's own words.
pub fn download_headers(id: &str, extension: &str, media_type: &str, length: u64) -> [(header::HeaderName, String); 3] {
    [
        (header::CONTENT_TYPE, media_type.into()),
        (header::CONTENT_LENGTH, length.to_string()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{id}.{extension}\"")),
    ]
}
