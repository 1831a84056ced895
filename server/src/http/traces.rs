//! The catalogue of traces.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use memtrace_model::api::{Trace, TracePage};

use super::App;
use super::error::{Error, Result};
use crate::service::{Blob, ListFilter};

const LARGEST_PAGE: usize = 500;

/// A query string in which names may repeat.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.all(name).last().map(String::from)
    }

    /// The values of `name`, each of the form `KEY=VALUE`.
    pub fn pairs<C: FromIterator<(String, String)>>(&self, name: &str) -> Result<C> {
        let split = |text: &str| match text.split_once('=') {
            Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
            _ => Err(Error::bad_request(format!("write each {name} as KEY=VALUE, not as {text:?}"))),
        };
        self.all(name).map(split).collect()
    }
}

pub async fn list(service: App, Query(parameters): Query<Parameters>) -> Result<Json<TracePage>> {
    let limit = parameters
        .get("limit")
        .map_or(Some(50), |limit| limit.parse().ok())
        .filter(|it| (1..=LARGEST_PAGE).contains(it));
    let cursor = |after: String| {
        let parts = after.split_once('.').and_then(|(time, id)| Some((time.parse().ok()?, id.into())));
        parts.ok_or_else(|| Error::bad_request("`after` must be the `next` of the previous page"))
    };
    let filter = ListFilter {
        project: parameters.get("project"),
        status: parameters.get("status"),
        labels: parameters.pairs("label")?,
        after: parameters.get("after").map(cursor).transpose()?,
        limit: limit.ok_or_else(|| Error::bad_request(format!("`limit` must be a number from 1 to {LARGEST_PAGE}")))?,
    };
    Ok(Json(service.catalogue.list(filter).await?))
}

pub async fn describe(service: App, Path(id): Path<String>) -> Result<Json<Trace>> {
    Ok(Json(service.describe(&id).await?))
}

pub async fn delete(service: App, Path(id): Path<String>) -> Result<StatusCode> {
    service.delete_trace(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn raw(service: App, Path(id): Path<String>) -> Result<impl IntoResponse> {
    let trace = service.describe(&id).await?;
    let blob = service.store.read(&Blob::trace(&trace.id)).await?;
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
