//! Errors become HTTP here and nowhere else.

use std::io::ErrorKind;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use memtrace_model::api::Failure;

use crate::service::Refusal;

pub struct Error(pub StatusCode, pub String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }
}

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let is_full = |cause: &(dyn std::error::Error + 'static)| {
            let kind = cause.downcast_ref().map(std::io::Error::kind);
            matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
                || cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
                    == Some(rusqlite::ErrorCode::DiskFull)
        };
        let status = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Refusal::NoSuchTrace(_) | Refusal::Missing(_)), _) => StatusCode::NOT_FOUND,
            (Some(Refusal::Invalid(_)), _) => StatusCode::BAD_REQUEST,
            (Some(Refusal::Conflict(_)), _) => StatusCode::CONFLICT,
            (Some(Refusal::Unusable(_)), _) => StatusCode::UNPROCESSABLE_ENTITY,
            (Some(Refusal::TooLarge(_)), _) => StatusCode::PAYLOAD_TOO_LARGE,
            (Some(Refusal::Busy(_)), _) => StatusCode::TOO_MANY_REQUESTS,
            (Some(Refusal::Unavailable(_)), _) => {
                tracing::error!("{error:#}");
                return Self(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the server's database or store is out of reach; try again shortly".into(),
                );
            }
            (_, Some(memtrace_analysis::Error::Query(_))) => StatusCode::BAD_REQUEST,
            _ if error.chain().any(is_full) => {
                return Self(
                    StatusCode::INSUFFICIENT_STORAGE,
                    "the server's disk is full; delete traces and try again".into(),
                );
            }
            _ => {
                tracing::error!("{error:#}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self(status, format!("{error:#}"))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let advice = match self.0 {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "2")]),
            _ => None,
        };
        (self.0, advice, Json(Failure { error: self.1 })).into_response()
    }
}

/// Gives the router's and the extractors' own refusals the same form as ours.
pub async fn as_json(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if response.status().as_u16() < 400 || is_json {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 1 << 16).await.unwrap_or_default();
    let reason = head.status.canonical_reason().unwrap_or("error").as_bytes();
    let error = String::from_utf8_lossy(if text.is_empty() { reason } else { &text }).into_owned();
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head, Json(Failure { error })).into_response()
}
