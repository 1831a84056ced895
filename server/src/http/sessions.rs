//! Signing a browser in and out.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use memtrace_model::team::{Caller, Proof, SignIn};

use super::credentials::{caller_with_token, session_cookie, session_secret};
use super::error::{ApiError, Result};
use super::parameters::JsonObject;
use super::permissions::Reader;
use crate::storage::catalogue::TokenTable;

const SESSION_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// Who is asking
#[utoipa::path(get, path = "/api/v1/session", responses((status = 200, description = "The caller", body = Caller)))]
pub async fn whoami(reader: Reader) -> Json<Caller> {
    Json(reader.caller)
}

/// Exchange a token for a cookie
#[utoipa::path(
    post, path = "/api/v1/session", security(()),
    request_body = SignIn,
    responses((status = 200, description = "Signed in", body = Caller)),
)]
pub async fn sign_in(
    tokens: State<TokenTable>,
    headers: HeaderMap,
    JsonObject(request): JsonObject<SignIn>,
) -> Result<impl IntoResponse> {
    let token = tokens.find_by_secret(request.token.trim()).await?.ok_or_else(ApiError::unknown_token)?;
    let secret = tokens.begin_session(&token.id, SESSION_LIFETIME).await?;
    Ok((session_cookie(&secret, SESSION_LIFETIME, &headers), Json(caller_with_token(token, Proof::Cookie))))
}

/// End the cookie's session
#[utoipa::path(delete, path = "/api/v1/session", security(()), responses((status = 204, description = "Signed out")))]
pub async fn sign_out(tokens: State<TokenTable>, headers: HeaderMap) -> Result<impl IntoResponse> {
    if let Some(secret) = session_secret(&headers) {
        tokens.end_session(&secret).await?;
    }
    Ok((StatusCode::NO_CONTENT, session_cookie("", Duration::ZERO, &headers)))
}
