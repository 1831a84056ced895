//! Turns errors into HTTP responses. Nothing outside this folder knows of status codes.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use memtrace_model::api::Failure;

use crate::error::{RequestError, is_disk_full};

const MAX_MESSAGE_BYTES: usize = 1 << 16;

pub struct ApiError {
    pub(super) status: StatusCode,
    pub(super) message: String,
}

pub type Result<T> = std::result::Result<T, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn unknown_token() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "the token is unknown or revoked; ask an admin for a new one")
    }
}

fn status_of(error: &anyhow::Error) -> StatusCode {
    match error.downcast_ref() {
        Some(RequestError::NoSuchTrace(_) | RequestError::NotFound(_)) => StatusCode::NOT_FOUND,
        Some(RequestError::Invalid(_)) => StatusCode::BAD_REQUEST,
        Some(RequestError::Conflict(_)) => StatusCode::CONFLICT,
        Some(RequestError::Unprocessable(_)) => StatusCode::UNPROCESSABLE_ENTITY,
        Some(RequestError::TooLarge(_)) => StatusCode::PAYLOAD_TOO_LARGE,
        Some(RequestError::NoRoom(_)) => StatusCode::INSUFFICIENT_STORAGE,
        Some(RequestError::QueueFull(_)) => StatusCode::TOO_MANY_REQUESTS,
        Some(RequestError::Unavailable(_)) => StatusCode::SERVICE_UNAVAILABLE,
        None if matches!(error.downcast_ref(), Some(memtrace_analysis::Error::Query(_))) => StatusCode::BAD_REQUEST,
        None if is_disk_full(error) => StatusCode::INSUFFICIENT_STORAGE,
        None => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = status_of(&error);
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::INTERNAL_SERVER_ERROR) {
            tracing::error!("{error:#}");
        }
        let message = match status {
            // The details are for the operator, and are in the log.
            StatusCode::SERVICE_UNAVAILABLE => {
                "the server's database or store is out of reach; try again shortly".into()
            }
            StatusCode::INSUFFICIENT_STORAGE if is_disk_full(&error) => {
                "the server's disk is full; delete traces and try again".into()
            }
            _ => format!("{error:#}"),
        };
        Self { status, message }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "2")]),
            _ => None,
        };
        (self.status, advice, Json(Failure { error: self.message })).into_response()
    }
}

/// Gives the errors of axum's router and extractors the same form as ours.
pub async fn as_json(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if response.status().as_u16() < 400 || is_json {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, MAX_MESSAGE_BYTES).await.unwrap_or_default();
    let reason = head.status.canonical_reason().unwrap_or("error");
    let error = if text.is_empty() { reason.into() } else { String::from_utf8_lossy(&text).into_owned() };
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head, Json(Failure { error })).into_response()
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn the_status_follows_the_errors_type() {
        for (error, status) in [
            (anyhow!(RequestError::NoSuchTrace("t".into())).context("while looking"), 404),
            (anyhow!(memtrace_analysis::Error::Query("no such metric".into())), 400),
            (anyhow!(memtrace_analysis::Error::StaleIndex), 500),
            (anyhow!(std::io::Error::from(std::io::ErrorKind::StorageFull)), 507),
            (anyhow!("the disk is full"), 500),
        ] {
            assert_eq!(status_of(&error), status, "{error:#}");
        }
    }

    #[test]
    fn an_outage_asks_for_a_retry_and_names_no_host() {
        let error = ApiError::from(RequestError::Unavailable("db.example is down".into()));
        assert!(!error.message.contains("db.example"));
        let response = error.into_response();
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers()[header::RETRY_AFTER], "2");
    }
}
