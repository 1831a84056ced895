//! The request log, Prometheus metrics and the health check.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use memtrace_model::team::Caller;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Context;
use super::error::Result;
use super::rights::Reader;

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub struct Metrics {
    requests: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.004, 4.0, 7))),
        }
    }
}

/// Routes are labelled by their pattern, so that no request can add labels.
pub async fn observe(State(context): State<Context>, request: Request, next: Next) -> Response {
    let (start, method, path) = (Instant::now(), request.method().clone(), request.uri().path().to_owned());
    let route = request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    let (status, seconds) = (response.status().as_u16(), start.elapsed().as_secs_f64());
    if !method.is_safe() || status >= 400 {
        let caller = response.extensions().get::<Caller>().map(|caller| caller.name.as_str());
        tracing::info!(method = method.as_str(), path, status, caller, ms = (seconds * 1000.0).round(), "request");
    }
    context.metrics.requests.get_or_create(&[("route", route.clone()), ("status", status.to_string())]).inc();
    context.metrics.seconds.get_or_create(&[("route", route)]).observe(seconds);
    response
}

/// Whether the server is ready
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is", body = String, content_type = "text/plain")))]
pub async fn health() -> &'static str {
    "ok"
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "OpenMetrics", body = String, content_type = "application/openmetrics-text")))]
pub async fn metrics(
    State(Context { service, metrics, .. }): State<Context>,
    reader: Reader,
) -> Result<impl IntoResponse> {
    reader.require_all_projects()?;
    let (traces, counts) = (Family::<Labels<1>, Gauge>::default(), service.catalogue.counts_by_status().await?);
    for status in ["queued", "indexing", "ready", "failed"] {
        let count = counts.iter().find(|(name, _)| name == status).map_or(0, |(_, count)| *count);
        traces.get_or_create(&[("status", status.into())]).set(count);
    }
    let gauge = |bytes: u64| {
        let gauge = Gauge::<i64>::default();
        gauge.set(bytes as i64);
        gauge
    };
    let stored = service.catalogue.projects().await?.iter().map(|project| project.size_bytes).sum();

    let (mut registry, mut text) = (Registry::with_prefix("memtrace"), String::new());
    registry.register("requests", "Requests by route and status", metrics.requests);
    registry.register("request_seconds", "Time until the answer begins", metrics.seconds);
    registry.register("traces", "Traces by status", traces);
    registry.register("stored_bytes", "Of traces and their indexes", gauge(stored));
    registry.register("free_bytes", "On the data folder's disk", gauge(service.store.free_bytes()?));
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
