//! Managing tokens, which takes an admin for all projects.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use memtrace_model::team::{Proof, Role, Token, TokenRequest};

use super::error::Result;
use super::parameters::JsonObject;
use super::permissions::Admin;
use crate::error::RequestError;
use crate::storage::catalogue::TokenTable;

/// List the tokens
#[utoipa::path(
    get, path = "/api/v1/tokens",
    responses((status = 200, description = "Without their secrets", body = Vec<Token>)),
)]
pub async fn tokens(table: State<TokenTable>, admin: Admin) -> Result<Json<Vec<Token>>> {
    admin.require_all_projects()?;
    Ok(Json(table.list().await?))
}

/// Create a token
#[utoipa::path(
    post, path = "/api/v1/tokens",
    request_body = TokenRequest,
    responses((status = 201, description = "With its secret", body = Token)),
)]
pub async fn create_token(
    table: State<TokenTable>,
    admin: Admin,
    JsonObject(request): JsonObject<TokenRequest>,
) -> Result<(StatusCode, Json<Token>)> {
    admin.require_all_projects()?;
    if admin.caller.proof == Proof::Open && (request.role != Role::Admin || request.project.is_some()) {
        let message = "the first token ends open access, so make it an admin's for all projects";
        return Err(RequestError::Conflict(message.into()).into());
    }
    Ok((StatusCode::CREATED, Json(table.create(request).await?)))
}

/// Revoke a token and end its sessions
#[utoipa::path(
    delete, path = "/api/v1/tokens/{id}",
    params(("id" = String, Path)),
    responses((status = 204, description = "Revoked")),
)]
pub async fn revoke_token(table: State<TokenTable>, admin: Admin, Path(id): Path<String>) -> Result<StatusCode> {
    admin.require_all_projects()?;
    if admin.caller.token.as_ref() == Some(&id) {
        let message = "that is the token in use; revoke it with another, or with `memtrace token`";
        return Err(RequestError::Conflict(message.into()).into());
    }
    if !table.revoke(&id).await? {
        return Err(RequestError::NotFound(format!("there is no token {id:?}")).into());
    }
    Ok(StatusCode::NO_CONTENT)
}
