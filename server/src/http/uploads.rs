//! Traces and symbol files on their way in.

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use memtrace_binaries::is_valid_id;
use memtrace_model::api::{Accepted, SymbolKind, SymbolOffer};
use memtrace_model::units;
use tempfile::NamedTempFile;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::App;
use super::error::{Error, Result};
use super::traces::Parameters;
use crate::service::{Filing, Service};

fn project_of(parameters: &Parameters) -> Result<String> {
    let project = parameters.get("project").unwrap_or_else(|| "default".into());
    let is_valid = project.len() <= 200 && !project.contains(char::is_control);
    is_valid
        .then_some(project)
        .ok_or_else(|| Error::bad_request("a project's name is at most 200 bytes of printable text"))
}

/// Streams the body to disk.
async fn receive(service: &Service, body: Body) -> Result<NamedTempFile> {
    let limit = service.limits.max_upload;
    let check = |size: u64| {
        let message =
            || format!("uploads are limited to {}; start the server with a larger --max-upload", units::bytes(limit));
        if size <= limit { Ok(()) } else { Err(Error(StatusCode::PAYLOAD_TOO_LARGE, message())) }
    };
    check(body.size_hint().lower())?;
    let draft = service.store.draft()?;
    let mut file = BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(draft.reopen()?));
    let (mut pieces, mut size) = (body.into_data_stream(), 0);
    while let Some(piece) = pieces.next().await {
        let piece =
            piece.map_err(|error| Error::bad_request(format!("the upload broke off ({error}); send it again")))?;
        size += piece.len() as u64;
        check(size)?;
        file.write_all(&piece).await?;
    }
    file.flush().await?;
    Ok(draft)
}

pub async fn trace(
    service: App,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>)> {
    let modules = parameters.pairs::<Vec<_>>("module")?.into_iter().map(|(id, path)| (path, id)).collect();
    let filing = Filing { project: project_of(&parameters)?, labels: parameters.pairs("label")?, modules };
    let id = service.add_trace(receive(&service, body).await?, filing).await?;

    let scheme =
        if headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https") { "https" } else { "http" };
    let origin = headers.get(header::HOST).and_then(|host| host.to_str().ok()).map(|host| format!("{scheme}://{host}"));
    Ok((StatusCode::ACCEPTED, Json(Accepted { url: format!("{}/traces/{id}", origin.unwrap_or_default()), id })))
}

pub async fn wanted_symbols(
    service: App,
    Query(parameters): Query<Parameters>,
    Json(offers): Json<Vec<SymbolOffer>>,
) -> Result<Json<Vec<SymbolOffer>>> {
    Ok(Json(service.wanted_symbols(&project_of(&parameters)?, offers).await?))
}

pub async fn symbols(
    service: App,
    Path((id, kind)): Path<(String, SymbolKind)>,
    Query(parameters): Query<Parameters>,
    body: Body,
) -> Result<Json<SymbolOffer>> {
    if !is_valid_id(&id) {
        return Err(Error::bad_request("a module's id is its build id in lower-case hexadecimal"));
    }
    Ok(Json(service.add_symbols(project_of(&parameters)?, id, kind, receive(&service, body).await?).await?))
}
