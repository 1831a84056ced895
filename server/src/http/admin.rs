//! Signing in, tokens and retention.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use memtrace_model::team::{Caller, Proof, Retention, Role, SignIn, Token, TokenRequest};

use super::App;
use super::error::Result;
use super::guard::{COOKIE, holder_of, is_https, session_in, unknown_token};
use super::parameters::Object;
use super::rights::{Admin, Reader};
use crate::service::Refusal;

const SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

fn cookie(secret: &str, life: Duration, headers: &HeaderMap) -> [(header::HeaderName, String); 1] {
    let secure = if is_https(headers) { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!("{COOKIE}={secret}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", life.as_secs()),
    )]
}

/// Who is asking
#[utoipa::path(get, path = "/api/v1/session", responses((status = 200, description = "The caller", body = Caller)))]
pub async fn whoami(reader: Reader) -> Json<Caller> {
    Json(reader.0)
}

/// Exchange a token for a cookie
#[utoipa::path(post, path = "/api/v1/session", security(()), request_body = SignIn, responses((status = 200, description = "Signed in", body = Caller)))]
pub async fn sign_in(service: App, headers: HeaderMap, Object(request): Object<SignIn>) -> Result<impl IntoResponse> {
    let token = service.catalogue.token_with(request.token.trim()).await?.ok_or_else(unknown_token)?;
    let secret = service.catalogue.begin_session(token.id.clone(), SESSION_LIFE).await?;
    Ok((cookie(&secret, SESSION_LIFE, &headers), Json(holder_of(token, Proof::Cookie))))
}

/// End the cookie's session
#[utoipa::path(delete, path = "/api/v1/session", security(()), responses((status = 204, description = "Signed out")))]
pub async fn sign_out(service: App, headers: HeaderMap) -> Result<impl IntoResponse> {
    if let Some(secret) = session_in(&headers) {
        service.catalogue.end_session(secret).await?;
    }
    Ok((StatusCode::NO_CONTENT, cookie("", Duration::ZERO, &headers)))
}

/// List the tokens
#[utoipa::path(get, path = "/api/v1/tokens", responses((status = 200, description = "Without their secrets", body = Vec<Token>)))]
pub async fn tokens(service: App, admin: Admin) -> Result<Json<Vec<Token>>> {
    admin.require_all_projects()?;
    Ok(Json(service.catalogue.tokens().await?))
}

/// Create a token
#[utoipa::path(post, path = "/api/v1/tokens", request_body = TokenRequest, responses((status = 201, description = "With its secret", body = Token)))]
pub async fn create_token(
    service: App,
    admin: Admin,
    Object(request): Object<TokenRequest>,
) -> Result<impl IntoResponse> {
    admin.require_all_projects()?;
    if admin.0.proof == Proof::Open && (request.role != Role::Admin || request.project.is_some()) {
        let message = "the first token ends open access, so make it an admin's for all projects";
        return Err(Refusal::Conflict(message.into()).into());
    }
    Ok((StatusCode::CREATED, Json(service.catalogue.create_token(request).await?)))
}

/// Revoke a token and end its sessions
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", params(("id" = String, Path)), responses((status = 204, description = "Revoked")))]
pub async fn revoke_token(service: App, admin: Admin, Path(id): Path<String>) -> Result<StatusCode> {
    admin.require_all_projects()?;
    if admin.0.token.as_ref() == Some(&id) {
        return Err(Refusal::Conflict(
            "that is the token in use; revoke it with another, or with `memtrace token`".into(),
        )
        .into());
    }
    let was_there = service.catalogue.revoke_token(id.clone()).await?;
    if was_there {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(Refusal::Missing(format!("there is no token {id:?}")).into())
    }
}

/// How long traces are kept
#[utoipa::path(get, path = "/api/v1/retention", responses((status = 200, description = "The limits", body = Retention)))]
pub async fn retention(service: App, _: Reader) -> Result<Json<Retention>> {
    Ok(Json(service.catalogue.retention().await?))
}

/// Set how long traces are kept; those beyond the limits are deleted at once
#[utoipa::path(put, path = "/api/v1/retention", request_body = Retention, responses((status = 200, description = "The limits", body = Retention)))]
pub async fn set_retention(
    service: App,
    admin: Admin,
    Object(retention): Object<Retention>,
) -> Result<Json<Retention>> {
    admin.require_all_projects()?;
    service.set_retention(retention).await?;
    Ok(Json(retention))
}
