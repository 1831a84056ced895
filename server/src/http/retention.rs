//! Reading and setting how long traces and services are kept.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use memtrace_model::service::ServiceRetention;
use memtrace_model::team::{Retention, RetentionPreview};

use super::error::Result;
use super::parameters::{JsonObject, Parameters};
use super::permissions::{Admin, Reader};
use crate::retention::{MAX_DAYS, MAX_SAFE_INTEGER, RetentionPolicy};

/// How long traces are kept
#[utoipa::path(
    get, path = "/api/v1/retention",
    responses((status = 200, description = "The limits", body = Retention)),
)]
pub async fn retention(policy: State<Arc<RetentionPolicy>>, _: Reader) -> Result<Json<Retention>> {
    Ok(Json(policy.get().await?))
}

/// What these limits would delete at once
#[utoipa::path(
    get, path = "/api/v1/retention/preview",
    params(
        ("max_age_days" = Option<u32>, Query, minimum = 1, maximum = 36500),
        ("max_bytes" = Option<u64>, Query, minimum = 1, maximum = 9007199254740991u64),
    ),
    responses((status = 200, description = "Nothing is changed", body = RetentionPreview)),
)]
pub async fn preview_retention(
    policy: State<Arc<RetentionPolicy>>,
    admin: Admin,
    Query(parameters): Query<Parameters>,
) -> Result<Json<RetentionPreview>> {
    admin.require_all_projects()?;
    let max_age_days = parameters.number("max_age_days", 1..=MAX_DAYS.into())?.map(|days| days as u32);
    let max_bytes = parameters.number("max_bytes", 1..=MAX_SAFE_INTEGER)?;
    Ok(Json(policy.preview(Retention { max_age_days, max_bytes }).await?))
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

/// How long each tier of the services is kept
#[utoipa::path(
    get, path = "/api/v1/retention/services",
    responses((status = 200, description = "The limits", body = ServiceRetention)),
)]
pub async fn service_retention(policy: State<Arc<RetentionPolicy>>, _: Reader) -> Result<Json<ServiceRetention>> {
    Ok(Json(policy.of_services().await?))
}

/// Set how long each tier of the services is kept; what is beyond the limits is deleted at once
#[utoipa::path(
    put, path = "/api/v1/retention/services",
    request_body = ServiceRetention,
    responses((status = 200, description = "The limits", body = ServiceRetention)),
)]
pub async fn set_service_retention(
    policy: State<Arc<RetentionPolicy>>,
    admin: Admin,
    JsonObject(limits): JsonObject<ServiceRetention>,
) -> Result<Json<ServiceRetention>> {
    admin.require_all_projects()?;
    policy.set_for_services(limits).await?;
    Ok(Json(limits))
}
