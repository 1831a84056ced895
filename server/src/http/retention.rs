//! Reading and setting how long traces are kept.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use memtrace_model::team::Retention;

use super::error::Result;
use super::parameters::JsonObject;
use super::permissions::{Admin, Reader};
use crate::upkeep::RetentionPolicy;

/// How long traces are kept
#[utoipa::path(
    get, path = "/api/v1/retention",
    responses((status = 200, description = "The limits", body = Retention)),
)]
pub async fn retention(policy: State<Arc<RetentionPolicy>>, _: Reader) -> Result<Json<Retention>> {
    Ok(Json(policy.get().await?))
}

/// Set how long traces are kept; those beyond the limits are deleted at once
#[utoipa::path(
    put, path = "/api/v1/retention",
    request_body = Retention,
    responses((status = 200, description = "The limits", body = Retention)),
)]
pub async fn set_retention(
    policy: State<Arc<RetentionPolicy>>,
    admin: Admin,
    JsonObject(limits): JsonObject<Retention>,
) -> Result<Json<Retention>> {
    admin.require_all_projects()?;
    policy.set(limits).await?;
    Ok(Json(limits))
}
