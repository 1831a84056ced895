//! Symbol files on their way out: their status, and the debuginfod protocol.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use memtrace_model::api::SymbolKind;
use memtrace_model::team::ModuleReport;

use super::App;
use super::error::Result;
use super::openapi::File;
use super::parameters::{InProject, Parameters};
use super::rights::Reader;
use crate::service::{Refusal, Service};

/// The modules that traces use or that have files
#[utoipa::path(get, path = "/api/v1/symbols", params(InProject), responses((status = 200, description = "By project and id", body = Vec<ModuleReport>)))]
pub async fn modules(
    service: App,
    reader: Reader,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Vec<ModuleReport>>> {
    Ok(Json(service.catalogue.modules(reader.scope(parameters.get("project"))?).await?))
}

async fn download(service: &Service, project: &str, id: &str, kind: &str) -> Result<Response> {
    let missing = || Refusal::Missing(format!("the project {project:?} has no such file"));
    let kind =
        [SymbolKind::Executable, SymbolKind::Debuginfo].into_iter().find(|it| it.name() == kind).ok_or_else(missing)?;
    let blob = service.store.blobs.read(&service.symbol_blob(project, id, kind).await?.ok_or_else(missing)?).await?;
    let size = blob.meta.size.to_string();
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_LENGTH, &size)];
    Ok((headers, [("x-debuginfod-size", &size)], Body::from_stream(blob.into_stream())).into_response())
}

/// Debuginfod: from the token's project; else from the only project that has the id, or from `default`
#[utoipa::path(get, path = "/buildid/{id}/{kind}", params(("id" = String, Path), ("kind" = SymbolKind, Path)),
    responses((status = 200, description = "An ELF file", body = File, content_type = "application/octet-stream")))]
pub async fn debuginfod(service: App, reader: Reader, Path((id, kind)): Path<(String, String)>) -> Result<Response> {
    let mut holders = service.catalogue.projects_with_module(id.clone()).await?;
    let only = holders.pop().filter(|_| holders.is_empty() && reader.0.project.is_none());
    download(&service, &reader.project(only)?, &id, &kind).await
}

/// Debuginfod for one project
#[utoipa::path(get, path = "/projects/{project}/buildid/{id}/{kind}",
    params(("project" = String, Path, max_length = 200, pattern = r"^[^\x00-\x1f\x7f-\x9f]+$"), ("id" = String, Path), ("kind" = SymbolKind, Path)),
    responses((status = 200, description = "An ELF file", body = File, content_type = "application/octet-stream")))]
pub async fn project_debuginfod(
    service: App,
    reader: Reader,
    Path((project, id, kind)): Path<(String, String, String)>,
) -> Result<Response> {
    download(&service, &reader.project(Some(project))?, &id, &kind).await
}
