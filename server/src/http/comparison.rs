//! Questions about two traces.

use axum::Json;
use axum::extract::Query;
use memtrace_analysis::{Error, Trace};
use memtrace_model::api::{self, given};
use memtrace_model::diff::Diff;
use serde::Deserialize;
use utoipa::IntoParams;

use super::App;
use super::error::Result;
use super::openapi::File;
use super::queries::{Selection, ask};
use super::rights::{Reader, TraceId};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Against {
    /// The id of the trace before.
    baseline: String,
}

/// `question` gets the traces before and after, and a query that names its metric.
async fn compare<T: Send + 'static>(
    (service, reader, TraceId(id)): (App, Reader, TraceId),
    (Query(mut query), Query(against)): (Selection, Query<Against>),
    question: impl FnOnce([&Trace; 2], &api::Query) -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let before = service.indexed(&TraceId::seen_by(&reader.0, &service, against.baseline).await?.0).await?;
    ask(&service, &id, move |after| {
        if given(&query.metric).is_none() {
            query.metric = Some(Diff::default_metric([before.summary(), after.summary()]).map_err(Error::Query)?);
        }
        question([&before, after], &query)
    })
    .await
}

/// What changed since a baseline, by function name
#[utoipa::path(get, path = "/api/v1/traces/{id}/diff", params(("id" = String, Path), Against, api::Query), responses((status = 200, description = "The answer", body = Diff)))]
pub async fn diff(
    service: App,
    reader: Reader,
    id: TraceId,
    query: Selection,
    against: Query<Against>,
) -> Result<Json<Diff>> {
    compare((service, reader, id), (query, against), |[before, after], query| {
        let trees = [before.tree(query)?, after.tree(query)?];
        Ok(Json(Diff::of(&trees, [before.summary(), after.summary()]).map_err(Error::Query)?))
    })
    .await
}

/// The viewer's stacks of both, in a private format that any release may change
#[utoipa::path(get, path = "/api/v1/traces/{id}/overlay", params(("id" = String, Path), Against, api::Query), responses((status = 200, description = "The answer", body = File, content_type = "application/octet-stream")))]
pub async fn overlay(
    service: App,
    reader: Reader,
    id: TraceId,
    query: Selection,
    against: Query<Against>,
) -> Result<Vec<u8>> {
    compare((service, reader, id), (query, against), |[before, after], query| {
        Ok(bincode::serialize(&after.overlay_for_viewer(before, query)?)?)
    })
    .await
}
