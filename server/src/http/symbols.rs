//! Symbol files on their way out: their status, and the debuginfod protocol.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use memtrace_model::api::SymbolKind;
use memtrace_model::team::ModuleReport;

use super::error::Result;
use super::openapi::File;
use super::parameters::{InProject, Parameters};
use super::permissions::Reader;
use crate::error::RequestError;
use crate::storage::catalogue::SymbolFileTable;
use crate::symbols::SymbolStore;

/// The modules that traces use or that have files
#[utoipa::path(
    get, path = "/api/v1/symbols",
    params(InProject),
    responses((status = 200, description = "By project and id", body = Vec<ModuleReport>)),
)]
pub async fn modules(
    table: State<SymbolFileTable>,
    reader: Reader,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Vec<ModuleReport>>> {
    Ok(Json(table.modules(reader.scope(parameters.get("project"))?).await?))
}

/// The protocol has further kinds, such as `source`. A client expects 404 for those, so `kind` is taken as any text.
async fn download(symbols: &SymbolStore, project: &str, id: &str, kind: &str) -> Result<Response> {
    let absent = || RequestError::NotFound(format!("the project {project:?} has no such file"));
    let kinds = [SymbolKind::Executable, SymbolKind::Debuginfo];
    let kind = kinds.into_iter().find(|known| known.name() == kind).ok_or_else(absent)?;
    let blob = symbols.download(project, id, kind).await?.ok_or_else(absent)?;
    let size = blob.meta.size.to_string();
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_LENGTH, &size)];
    Ok((headers, [("x-debuginfod-size", &size)], Body::from_stream(blob.into_stream())).into_response())
}

/// Debuginfod: from the token's project; else from the only project that has the id, or from `default`
#[utoipa::path(
    get, path = "/buildid/{id}/{kind}",
    params(("id" = String, Path), ("kind" = SymbolKind, Path)),
    responses((status = 200, description = "An ELF file", body = File, content_type = "application/octet-stream")),
)]
pub async fn debuginfod(
    table: State<SymbolFileTable>,
    symbols: State<Arc<SymbolStore>>,
    reader: Reader,
    Path((id, kind)): Path<(String, String)>,
) -> Result<Response> {
    let mut projects = table.projects_with(&id).await?;
    let only_project = if projects.len() == 1 && reader.caller.project.is_none() { projects.pop() } else { None };
    download(&symbols, &reader.project(only_project)?, &id, &kind).await
}

/// Debuginfod for one project
#[utoipa::path(
    get, path = "/projects/{project}/buildid/{id}/{kind}",
    params(
        ("project" = String, Path, max_length = 200, pattern = r"^[^\x00-\x1f\x7f-\x9f]+$"),
        ("id" = String, Path),
        ("kind" = SymbolKind, Path),
    ),
    responses((status = 200, description = "An ELF file", body = File, content_type = "application/octet-stream")),
)]
pub async fn project_debuginfod(
    symbols: State<Arc<SymbolStore>>,
    reader: Reader,
    Path((project, id, kind)): Path<(String, String, String)>,
) -> Result<Response> {
    download(&symbols, &reader.project(Some(project))?, &id, &kind).await
}
