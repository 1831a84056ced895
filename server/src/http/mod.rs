//! The routes. `docs/api.md` describes them.

mod error;
mod pages;
mod queries;
mod traces;
mod uploads;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::routing::{get, post};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;

use crate::service::Service;

type App = axum::extract::State<Arc<Service>>;

const CONTENT_POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; object-src 'none'; \
                              base-uri 'none'; frame-ancestors 'none'";

pub fn router(service: Arc<Service>) -> Router {
    let api = Router::new()
        .route("/traces", get(traces::list).post(uploads::trace))
        .route("/traces/{id}", get(traces::describe).delete(traces::delete))
        .route("/traces/{id}/raw", get(traces::raw))
        .route("/traces/{id}/summary", get(queries::summary))
        .route("/traces/{id}/functions", get(queries::functions))
        .route("/traces/{id}/processes", get(queries::processes))
        .route("/traces/{id}/timeline", get(queries::timeline))
        .route("/traces/{id}/lanes", get(queries::lanes))
        .route("/traces/{id}/calls", get(queries::calls))
        .route("/traces/{id}/stacks", get(queries::stacks))
        .route("/traces/{id}/export", get(queries::export))
        .route("/symbols/wanted", post(uploads::wanted_symbols))
        .route("/symbols/{id}/{kind}", post(uploads::symbols));
    let always = |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/", get(pages::list))
        .route("/traces/{id}", get(pages::trace))
        .route("/assets/{name}", get(pages::asset))
        .nest("/api/v1", api)
        .layer(CatchPanicLayer::new())
        .layer(axum::middleware::map_response(error::as_json))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .with_state(service)
}
