//! Traces and symbol files on their way in. Either comes as a request's body, or was sent in parts before.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use memtrace_binaries::is_valid_id;
use memtrace_model::api::{Accepted, SymbolKind, SymbolOffer, SymbolReceipt};
use memtrace_model::team::UploadState;
use utoipa::IntoParams;

use super::error::{ApiError, Result};
use super::openapi::File;
use super::origin::base_url;
use super::parameters::{InProject, Parameters};
use super::permissions::Uploader;
use crate::ids::hash;
use crate::retention::MAX_SAFE_INTEGER;
use crate::storage::catalogue::{MAX_KEY_LENGTH, TraceMetadata};
use crate::symbols::SymbolStore;
use crate::traces::TraceStore;
use crate::uploads::{ReceivedFile, Receiver, ResumableUploads, UploadId};

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes the API")]
struct InParts {
    /// In place of a body: the SHA-256 of a file that was sent to `/uploads`.
    #[param(pattern = "^[0-9a-f]{64}$")]
    upload: Option<String>,
}

/// Reads [`InParts`].
fn named_upload(parameters: &Parameters, project: &str) -> Result<Option<UploadId>> {
    Ok(parameters.get("upload").map(|sha256| UploadId::new(project, &sha256)).transpose()?)
}

/// Receives a body that is a whole file, and gives it to `store`. A proxy that stops waiting does not end that work.
pub async fn store_body<T, F>(
    receiver: Arc<Receiver>,
    body: Body,
    store: impl FnOnce(ReceivedFile) -> F + Send + 'static,
) -> Result<T>
where
    T: Send + 'static,
    F: Future<Output = anyhow::Result<T>> + Send,
{
    let announced_size = body.size_hint().lower();
    receiver.check_room(announced_size, announced_size)?;
    let work = async move {
        let file = receiver.receive(body.into_data_stream()).await?;
        store(file).await
    };
    Ok(tokio::spawn(work).await??)
}

fn trace_metadata(parameters: &Parameters, uploader: &Uploader) -> Result<TraceMetadata> {
    let metadata = TraceMetadata {
        modules: parameters.pairs::<Vec<_>>("module")?.into_iter().map(|(id, path)| (path, id)).collect(),
        project: uploader.project(parameters.get("project"))?,
        labels: parameters.pairs("label")?,
    };
    if metadata.labels.iter().chain(&metadata.modules).any(|(key, value)| key.len().max(value.len()) > MAX_KEY_LENGTH) {
        return Err(ApiError::bad_request(format!(
            "each side of a label or a module has at most {MAX_KEY_LENGTH} bytes"
        )));
    }
    Ok(metadata)
}

pub fn accepted(id: String, request: &HeaderMap) -> (StatusCode, Json<Accepted>) {
    let url = format!("{}/traces/{id}", base_url(request).unwrap_or_default());
    (StatusCode::ACCEPTED, Json(Accepted { id, url }))
}

/// Upload a trace. The same bytes with the same project and labels give the same trace.
#[utoipa::path(
    post, path = "/api/v1/traces",
    params(
        InProject,
        InParts,
        ("label" = Option<Vec<String>>, Query, description = "`KEY=VALUE`"),
        ("module" = Option<Vec<String>>, Query,
            description = "`ID=PATH`: the binary at a path, for a format without build ids"),
    ),
    request_body(content = Option<File>, content_type = "application/octet-stream"),
    responses((status = 202, description = "It is durable, and will be indexed", body = Accepted)),
)]
pub async fn trace(
    State(traces): State<Arc<TraceStore>>,
    State(receiver): State<Arc<Receiver>>,
    State(uploads): State<Arc<ResumableUploads>>,
    uploader: Uploader,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>)> {
    let metadata = trace_metadata(&parameters, &uploader)?;
    let id = match named_upload(&parameters, &metadata.project)? {
        Some(upload) => traces.add_from_parts(uploads, upload, metadata).await?,
        None => {
            traces.check_queue().await?;
            store_body(receiver, body, move |file| async move { traces.add(file, metadata).await }).await?
        }
    };
    Ok(accepted(id, &headers))
}

/// How much of a file has arrived
#[utoipa::path(
    get, path = "/api/v1/uploads/{sha256}",
    params(
        ("sha256" = String, Path, pattern = "^[0-9a-f]{64}$"),
        InProject,
        ("size" = Option<u64>, Query, maximum = 9007199254740991u64,
            description = "Of the whole file, to learn early that it does not fit"),
    ),
    responses((status = 200, description = "0 for a new one", body = UploadState)),
)]
pub async fn part_state(
    receiver: State<Arc<Receiver>>,
    uploads: State<Arc<ResumableUploads>>,
    uploader: Uploader,
    Path(sha256): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<UploadState>> {
    let upload = UploadId::new(&uploader.project(parameters.get("project"))?, &sha256)?;
    let size = parameters.number("size", 0..=MAX_SAFE_INTEGER)?.unwrap_or(0);
    let offset = uploads.offset(&upload).await?;
    receiver.check_room(size, size.saturating_sub(offset))?;
    Ok(Json(UploadState { offset }))
}

/// Send a part of a file. What arrives is kept for a day, even if the connection is cut.
#[utoipa::path(
    patch, path = "/api/v1/uploads/{sha256}",
    params(
        ("sha256" = String, Path, pattern = "^[0-9a-f]{64}$"),
        InProject,
        ("offset" = Option<u64>, Query, maximum = 9007199254740991u64, description = "Where the body belongs"),
    ),
    request_body(content = Option<File>, content_type = "application/octet-stream"),
    responses((status = 200, description = "How much has arrived", body = UploadState)),
)]
pub async fn part(
    uploads: State<Arc<ResumableUploads>>,
    uploader: Uploader,
    Path(sha256): Path<String>,
    Query(parameters): Query<Parameters>,
    body: Body,
) -> Result<Json<UploadState>> {
    let upload = UploadId::new(&uploader.project(parameters.get("project"))?, &sha256)?;
    let offset = parameters.number("offset", 0..=MAX_SAFE_INTEGER)?.unwrap_or(0);
    Ok(Json(UploadState { offset: uploads.append(&upload, offset, body.into_data_stream()).await? }))
}

/// Which of these files the project lacks
#[utoipa::path(
    post, path = "/api/v1/symbols/wanted",
    params(InProject),
    request_body = Vec<SymbolOffer>,
    responses((status = 200, description = "Those that are worth sending", body = Vec<SymbolOffer>)),
)]
pub async fn wanted_symbols(
    symbols: State<Arc<SymbolStore>>,
    uploader: Uploader,
    Query(parameters): Query<Parameters>,
    Json(offers): Json<Vec<SymbolOffer>>,
) -> Result<Json<Vec<SymbolOffer>>> {
    Ok(Json(symbols.wanted(&uploader.project(parameters.get("project"))?, offers).await?))
}

/// Upload a binary, a debug file or split DWARF. By the answer, the traces that it improves are queued.
#[utoipa::path(
    post, path = "/api/v1/symbols/{id}/{kind}",
    params(
        ("id" = String, Path, pattern = "^(sha256-)?[0-9a-f]{2,128}$"),
        ("kind" = SymbolKind, Path),
        InProject,
        InParts,
    ),
    request_body(content = Option<File>, content_type = "application/octet-stream"),
    responses((status = 200, description = "What the file is", body = SymbolReceipt)),
)]
pub async fn symbols(
    State(store): State<Arc<SymbolStore>>,
    State(receiver): State<Arc<Receiver>>,
    State(uploads): State<Arc<ResumableUploads>>,
    uploader: Uploader,
    Path((id, kind)): Path<(String, SymbolKind)>,
    Query(parameters): Query<Parameters>,
    body: Body,
) -> Result<Json<SymbolReceipt>> {
    if !is_valid_id(&id) {
        return Err(ApiError::bad_request("a module's id is its build id in lower-case hexadecimal"));
    }
    let project = uploader.project(parameters.get("project"))?;
    let named = named_upload(&parameters, &project)?;
    let key = hash(&[&project, &id, kind.name(), named.as_ref().map_or("", UploadId::sha256)]);
    let add = move |file: ReceivedFile| async move { store.add(&project, &id, kind, file.draft).await };
    let Some(upload) = named else { return Ok(Json(store_body(receiver, body, add).await?)) };
    let work = {
        let uploads = Arc::clone(&uploads);
        async move { uploads.complete(&upload, add).await }
    };
    Ok(Json(uploads.symbol_completions.run(key, work).await?))
}
