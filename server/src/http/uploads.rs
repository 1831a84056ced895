//! Traces and symbol files on their way in.

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use memtrace_binaries::is_valid_id;
use memtrace_model::api::{Accepted, SymbolKind, SymbolOffer};
use memtrace_model::team::UploadState;
use utoipa::IntoParams;

use super::App;
use super::error::{Error, Result};
use super::guard::is_https;
use super::openapi::File;
use super::parameters::{InProject, Parameters};
use super::rights::Uploader;
use crate::service::{Filing, MAX_KEY_LENGTH, Received, Service};

const MAX_NUMBER: u64 = (1 << 53) - 1;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes the API")]
struct InParts {
    /// In place of a body: the SHA-256 of a file that was sent to `/uploads`.
    #[param(pattern = "^[0-9a-f]{64}$")]
    upload: Option<String>,
}

fn checked_digest(sha256: String) -> Result<String> {
    let is_valid = sha256.len() == 64 && sha256.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if is_valid {
        Ok(sha256)
    } else {
        Err(Error::bad_request("an upload is named by its SHA-256 in lower-case hexadecimal"))
    }
}

async fn receive(service: &Service, project: &str, parts: Option<String>, body: Body) -> Result<Received> {
    if let Some(sha256) = parts {
        return Ok(service.complete_parts(project, &sha256).await?);
    }
    service.check_room(body.size_hint().lower(), body.size_hint().lower())?;
    Ok(service.receive(body.into_data_stream()).await?)
}

/// Upload a trace. The same bytes with the same project and labels give the same trace.
#[utoipa::path(post, path = "/api/v1/traces",
    request_body(content = Option<File>, content_type = "application/octet-stream"),
    responses((status = 202, description = "It is durable, and will be indexed", body = Accepted)),
    params(
        InProject,
        InParts,
        ("label" = Option<Vec<String>>, Query, description = "`KEY=VALUE`"),
        ("module" = Option<Vec<String>>, Query, description = "`ID=PATH`: the binary at a path, for a format without build ids"),
    ),
)]
pub async fn trace(
    service: App,
    uploader: Uploader,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>)> {
    let modules = parameters.pairs::<Vec<_>>("module")?.into_iter().map(|(id, path)| (path, id)).collect();
    let filing =
        Filing { project: uploader.project(parameters.get("project"))?, labels: parameters.pairs("label")?, modules };
    if filing.labels.iter().chain(&filing.modules).any(|(key, value)| key.len().max(value.len()) > MAX_KEY_LENGTH) {
        return Err(Error::bad_request(format!("each side of a label or a module has at most {MAX_KEY_LENGTH} bytes")));
    }
    let parts = parameters.get("upload").map(checked_digest).transpose()?;
    let known = match &parts {
        Some(sha256) => service.known_trace(sha256, &filing).await?,
        None => None,
    };
    let id = match known {
        Some(id) => id,
        None => {
            service.check_queue().await?;
            service.add_trace(receive(&service, &filing.project, parts, body).await?, filing).await?
        }
    };
    let scheme = if is_https(&headers) { "https" } else { "http" };
    let origin = headers.get(header::HOST).and_then(|host| host.to_str().ok()).map(|host| format!("{scheme}://{host}"));
    Ok((StatusCode::ACCEPTED, Json(Accepted { url: format!("{}/traces/{id}", origin.unwrap_or_default()), id })))
}

/// How much of a file has arrived
#[utoipa::path(get, path = "/api/v1/uploads/{sha256}", responses((status = 200, description = "0 for a new one", body = UploadState)), params(
    ("sha256" = String, Path, pattern = "^[0-9a-f]{64}$"),
    InProject,
    ("size" = Option<u64>, Query, maximum = 9007199254740991u64, description = "Of the whole file, to learn early that it does not fit"),
))]
pub async fn part_state(
    service: App,
    uploader: Uploader,
    Path(sha256): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<UploadState>> {
    let offset = service.arrived(&uploader.project(parameters.get("project"))?, &checked_digest(sha256)?).await?;
    let size = parameters.number("size", 0..=MAX_NUMBER)?.unwrap_or(0);
    service.check_room(size, size.saturating_sub(offset))?;
    Ok(Json(UploadState { offset }))
}

/// Send a part of a file. What arrives is kept for a day, even if the connection is cut.
#[utoipa::path(patch, path = "/api/v1/uploads/{sha256}",
    request_body(content = Option<File>, content_type = "application/octet-stream"),
    responses((status = 200, description = "How much has arrived", body = UploadState)),
    params(
        ("sha256" = String, Path, pattern = "^[0-9a-f]{64}$"),
        InProject,
        ("offset" = Option<u64>, Query, maximum = 9007199254740991u64, description = "Where the body belongs"),
    ),
)]
pub async fn part(
    service: App,
    uploader: Uploader,
    Path(sha256): Path<String>,
    Query(parameters): Query<Parameters>,
    body: Body,
) -> Result<Json<UploadState>> {
    let (project, offset) =
        (uploader.project(parameters.get("project"))?, parameters.number("offset", 0..=MAX_NUMBER)?);
    let offset =
        service.receive_part(&project, &checked_digest(sha256)?, offset.unwrap_or(0), body.into_data_stream()).await?;
    Ok(Json(UploadState { offset }))
}

/// Which of these files the project lacks
#[utoipa::path(post, path = "/api/v1/symbols/wanted", params(InProject), request_body = Vec<SymbolOffer>,
    responses((status = 200, description = "Those that are worth sending", body = Vec<SymbolOffer>)))]
pub async fn wanted_symbols(
    service: App,
    uploader: Uploader,
    Query(parameters): Query<Parameters>,
    Json(offers): Json<Vec<SymbolOffer>>,
) -> Result<Json<Vec<SymbolOffer>>> {
    Ok(Json(service.wanted_symbols(&uploader.project(parameters.get("project"))?, offers).await?))
}

/// Upload a binary or a debug file. By the answer, the traces that it improves are queued.
#[utoipa::path(post, path = "/api/v1/symbols/{id}/{kind}",
    request_body(content = Option<File>, content_type = "application/octet-stream"),
    responses((status = 200, description = "What the file is", body = SymbolOffer)),
    params(("id" = String, Path, pattern = "^(sha256-)?[0-9a-f]{2,128}$"), ("kind" = SymbolKind, Path), InProject, InParts),
)]
pub async fn symbols(
    service: App,
    uploader: Uploader,
    Path((id, kind)): Path<(String, SymbolKind)>,
    Query(parameters): Query<Parameters>,
    body: Body,
) -> Result<Json<SymbolOffer>> {
    if !is_valid_id(&id) {
        return Err(Error::bad_request("a module's id is its build id in lower-case hexadecimal"));
    }
    let (project, parts) =
        (uploader.project(parameters.get("project"))?, parameters.get("upload").map(checked_digest).transpose()?);
    let received = receive(&service, &project, parts, body).await?;
    Ok(Json(service.add_symbols(project, id, kind, received.file).await?))
}
