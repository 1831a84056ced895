//! Listing and deleting services, and their segments on the way in and out.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use memtrace_analysis::service::SegmentReceipt;
use memtrace_model::api::Accepted;
use memtrace_model::service::{Instance, Service, parse_service_name};

use super::error::{ApiError, Result};
use super::openapi::File;
use super::origin::base_url;
use super::parameters::{InProject, Parameters};
use super::permissions::{Admin, Reader, Uploader};
use super::service_scope::{InService, NamedService, ServiceScope};
use super::uploads::{accepted, store_body};
use crate::error::RequestError;
use crate::services::{Detail, ServiceReader, ServiceStore, describe, describe_instance};
use crate::settings::parse_duration;
use crate::storage::catalogue::{ServiceKey, ServiceTable};
use crate::uploads::Receiver;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

/// List services, with their instances and recent kills
#[utoipa::path(
    get, path = "/api/v1/services",
    params(InProject),
    responses((status = 200, description = "By name", body = Vec<Service>)),
)]
pub async fn list_services(
    table: State<ServiceTable>,
    views: State<Arc<ServiceReader>>,
    reader: Reader,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Vec<Service>>> {
    let mut services = Vec::new();
    for service in table.find(reader.scope(parameters.get("project"))?.as_deref(), None).await? {
        services.push(describe(&table, &views, service, Detail::WithTrend).await?);
    }
    Ok(Json(services))
}

/// Delete a service with all its segments and roll-ups
#[utoipa::path(
    delete, path = "/api/v1/services/{service}",
    params(("service" = String, Path), InProject),
    responses((status = 204, description = "Deleted. An instance that still runs begins it anew")),
)]
pub async fn delete_service(
    table: State<ServiceTable>,
    NamedService(service): NamedService,
    _: Admin,
) -> Result<StatusCode> {
    table.delete(&service).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Add a segment, or a profile in pprof's format. The same bytes with the same labels count once.
#[utoipa::path(
    post, path = "/api/v1/services/{service}/segments",
    params(
        ("service" = String, Path, pattern = r"^[A-Za-z0-9_+@:-][A-Za-z0-9._+@:-]{0,99}$"),
        InProject,
        ("label" = Option<Vec<String>>, Query, description = "For a profile: `KEY=VALUE`. Equal labels are one instance"),
        ("interval" = Option<String>, Query, description = "For a heap profile: how often one is pushed; by default `60s`"),
    ),
    request_body(content = Option<File>, content_type = "application/octet-stream"),
    responses((status = 202, description = "It is durable, and will be added", body = Accepted)),
)]
pub async fn add_segment(
    State(store): State<Arc<ServiceStore>>,
    State(receiver): State<Arc<Receiver>>,
    uploader: Uploader,
    Path(name): Path<String>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>)> {
    let name = parse_service_name(&name).map_err(ApiError::bad_request)?;
    let service = ServiceKey::new(uploader.project(parameters.get("project"))?, name.clone());
    let query = serde_urlencoded::to_string([("project", &service.project)])?;
    let labels = parameters.pairs("label")?;
    let interval =
        parameters.get("interval").map(|text| parse_duration(&text)).transpose().map_err(ApiError::bad_request)?;
    let interval = interval.filter(|interval| !interval.is_zero()).unwrap_or(DEFAULT_INTERVAL);
    store_body(receiver, body, move |file| async move { store.add(&service, file, labels, interval).await }).await?;
    let url = format!("{}/services/{name}?{query}", base_url(&headers).unwrap_or_default());
    Ok((StatusCode::ACCEPTED, Json(Accepted { id: name, url })))
}

async fn selected_instances(table: &ServiceTable, scope: &ServiceScope) -> Result<Vec<SegmentReceipt>> {
    let mut instances = table.instances(&scope.service, scope.selection.clone()).await?;
    instances.retain(|latest| scope.labels.iter().all(|filter| filter.admits(&latest.instance.all_labels())));
    Ok(instances)
}

/// The instances that ran in a range
#[utoipa::path(
    get, path = "/api/v1/services/{service}/instances",
    params(("service" = String, Path), InService),
    responses((status = 200, description = "The one that was heard last comes first", body = Vec<Instance>)),
)]
pub async fn instances(table: State<ServiceTable>, scope: ServiceScope) -> Result<Json<Vec<Instance>>> {
    Ok(Json(selected_instances(&table, &scope).await?.iter().map(describe_instance).collect()))
}

/// Make a trace of the first selected instance's segments in a range, at most its last 600. A reader may do that.
#[utoipa::path(
    post, path = "/api/v1/services/{service}/trace",
    params(("service" = String, Path), InService),
    responses((status = 202, description = "The same segments give the same trace", body = Accepted)),
)]
pub async fn open_segments(
    table: State<ServiceTable>,
    store: State<Arc<ServiceStore>>,
    scope: ServiceScope,
    headers: HeaderMap,
) -> Result<(StatusCode, Json<Accepted>)> {
    let instances = selected_instances(&table, &scope).await?;
    let latest =
        instances.first().ok_or_else(|| RequestError::NotFound("no such instance ran in that range".into()))?;
    let id = store.open_as_trace(&scope.service, &latest.instance, scope.selection, latest.number.is_none()).await?;
    Ok(accepted(id, &headers))
}
