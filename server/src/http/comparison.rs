//! Questions about two traces.

use axum::body::Bytes;
use axum::extract::{FromRef, FromRequestParts, Query};
use axum::http::request::Parts;
use memtrace_analysis::{Error, Trace};
use memtrace_model::api::{self, given};
use memtrace_model::diff::Diff;
use serde::Deserialize;
use utoipa::IntoParams;

use super::error::{ApiError, Result};
use super::json::JsonBytes;
use super::openapi::File;
use super::permissions::{Reader, TraceId};
use super::queries::{Indexes, Selection};
use crate::storage::catalogue::TraceTable;
use crate::traces::IndexStore;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Baseline {
    /// The id of the trace before.
    baseline: String,
}

/// The ids of two traces that the caller may see: the [`Baseline`], and the one in the route's path.
pub struct TracePair {
    before: String,
    after: String,
}

impl<S: Send + Sync> FromRequestParts<S> for TracePair
where
    TraceTable: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let reader = Reader::from_request_parts(parts, state).await?;
        let TraceId(after) = TraceId::from_request_parts(parts, state).await?;
        let Query(Baseline { baseline }) =
            Query::try_from_uri(&parts.uri).map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
        let TraceId(before) = TraceId::check(&reader, &TraceTable::from_ref(state), baseline).await?;
        Ok(Self { before, after })
    }
}

pub fn encode_diff(before: &Trace, after: &Trace, query: &api::Query) -> anyhow::Result<Vec<u8>> {
    let trees = [before.tree(query)?, after.tree(query)?];
    Ok(serde_json::to_vec(&Diff::of(&trees, [before.summary(), after.summary()]).map_err(Error::Query)?)?)
}

pub fn encode_overlay(before: &Trace, after: &Trace, query: &api::Query) -> anyhow::Result<Vec<u8>> {
    Ok(bincode::serialize(&after.overlay_for_viewer(before, query)?)?)
}

/// `encode` gets the traces before and after, and a query that names a metric which both have.
async fn compare(
    indexes: &IndexStore,
    ids: TracePair,
    mut query: api::Query,
    encode: impl FnOnce(&Trace, &Trace, &api::Query) -> anyhow::Result<Vec<u8>> + Send + 'static,
) -> Result<Bytes> {
    let reply = indexes.reply([&ids.before, &ids.after], move |[before, after]| {
        if given(&query.metric).is_none() {
            query.metric = Some(Diff::default_metric([before.summary(), after.summary()]).map_err(Error::Query)?);
        }
        encode(before, after, &query)
    });
    Ok(reply.await?)
}

/// What changed since a baseline, by function name
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/diff",
    params(("id" = String, Path), Baseline, api::Query),
    responses((status = 200, description = "The answer", body = Diff)),
)]
pub async fn diff(indexes: Indexes, ids: TracePair, Query(query): Selection) -> Result<JsonBytes> {
    compare(&indexes, ids, query, encode_diff).await.map(JsonBytes)
}

/// The viewer's stacks of both, in a private format that any release may change
#[utoipa::path(
    get, path = "/api/v1/traces/{id}/overlay",
    params(("id" = String, Path), Baseline, api::Query),
    responses((status = 200, description = "The answer", body = File, content_type = "application/octet-stream")),
)]
pub async fn overlay(indexes: Indexes, ids: TracePair, Query(query): Selection) -> Result<Bytes> {
    compare(&indexes, ids, query, encode_overlay).await
}
