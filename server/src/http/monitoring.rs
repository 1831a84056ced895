//! The request log, Prometheus metrics and the health check.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use memtrace_model::api::Status;
use memtrace_model::team::Caller;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::error::Result;
use super::permissions::Reader;
use crate::storage::FileStore;
use crate::storage::catalogue::TraceTable;

type Labels<const N: usize> = [(&'static str, String); N];

/// Its clones share their counts.
#[derive(Clone)]
pub struct RequestMetrics {
    counts: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
}

impl Default for RequestMetrics {
    fn default() -> Self {
        Self {
            counts: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.004, 4.0, 7))),
        }
    }
}

/// The middleware that counts every request, and logs those that change something or fail.
pub async fn observe(State(metrics): State<RequestMetrics>, request: Request, next: Next) -> Response {
    let start = Instant::now();
    let method = request.method().clone();
    let path = request.uri().path().to_owned();
    // The label is the route's pattern, so that no request can add labels.
    let route = request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str).to_owned();

    let response = next.run(request).await;
    let status = response.status().as_u16();
    let seconds = start.elapsed().as_secs_f64();
    if !method.is_safe() || status >= 400 {
        let caller = response.extensions().get::<Caller>().map(|caller| caller.name.as_str());
        tracing::info!(method = method.as_str(), path, status, caller, ms = (seconds * 1000.0).round(), "request");
    }
    metrics.counts.get_or_create(&[("route", route.clone()), ("status", status.to_string())]).inc();
    metrics.seconds.get_or_create(&[("route", route)]).observe(seconds);
    response
}

/// Whether the server is ready
#[utoipa::path(
    get, path = "/healthz", security(()),
    responses((status = 200, description = "It is", body = String, content_type = "text/plain")),
)]
pub async fn health() -> &'static str {
    "ok"
}

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics",
    responses(
        (status = 200, description = "OpenMetrics", body = String, content_type = "application/openmetrics-text"),
    ),
)]
pub async fn metrics(
    State(requests): State<RequestMetrics>,
    traces: State<TraceTable>,
    files: State<Arc<FileStore>>,
    reader: Reader,
) -> Result<impl IntoResponse> {
    reader.require_all_projects()?;
    let by_status = Family::<Labels<1>, Gauge>::default();
    let zeros = Status::ALL.map(|status| (status, 0));
    for (status, count) in zeros.into_iter().chain(traces.count_by_status().await?) {
        by_status.get_or_create(&[("status", status.name().into())]).set(count);
    }
    let stored_bytes: u64 = traces.projects().await?.iter().map(|project| project.size_bytes).sum();

    let mut registry = Registry::with_prefix("memtrace");
    registry.register("requests", "Requests by route and status", requests.counts);
    registry.register("request_seconds", "Time until the answer begins", requests.seconds);
    registry.register("traces", "Traces by status", by_status);
    registry.register("stored_bytes", "Of traces and their indexes", ConstGauge::new(stored_bytes as i64));
    registry.register("free_bytes", "On the data folder's disk", ConstGauge::new(files.free_bytes()? as i64));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
