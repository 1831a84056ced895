//! The routes, which `docs/api.md` describes.
//!
//! A request passes the `guard`, which identifies its caller. Its handler then asks for the role that it needs and the
//! parts of the server that it uses, and for nothing else.

mod comparison;
mod connections;
mod credentials;
mod download;
mod error;
mod guard;
mod json;
mod monitoring;
mod openapi;
mod origin;
mod pages;
mod parameters;
mod permissions;
mod proxy;
mod pyroscope;
mod queries;
mod retention;
mod service_queries;
mod service_scope;
mod services;
mod sessions;
mod sources;
mod state;
mod symbols;
#[cfg(test)]
mod tests;
mod tokens;
mod traces;
mod uploads;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::routing::get;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::node::Node;
use guard::Guard;
use json::JsonBytes;
use state::AppState;

pub use connections::serve_connections;
pub use proxy::ProxyOptions;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; \
                              img-src 'self'; connect-src 'self'; form-action 'none'; base-uri 'none'; \
                              frame-ancestors 'none'; require-trusted-types-for 'script'";

/// A handler's name is its operation's id in the OpenAPI document, so it is part of the API.
fn api_routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::with_openapi(openapi::Base::openapi())
        .routes(routes!(traces::list, uploads::trace))
        .routes(routes!(traces::describe, traces::change, traces::delete))
        .routes(routes!(traces::reindex))
        .routes(routes!(traces::raw))
        .routes(routes!(traces::projects))
        .routes(routes!(traces::function_names))
        .routes(routes!(traces::trend))
        .routes(routes!(queries::summary))
        .routes(routes!(queries::functions))
        .routes(routes!(queries::processes))
        .routes(routes!(queries::timeline))
        .routes(routes!(queries::lanes))
        .routes(routes!(queries::calls))
        .routes(routes!(queries::stacks))
        .routes(routes!(queries::tree))
        .routes(routes!(queries::function))
        .routes(routes!(queries::blocks))
        .routes(routes!(queries::export))
        .routes(routes!(comparison::diff))
        .routes(routes!(comparison::overlay))
        .routes(routes!(services::list_services))
        .routes(routes!(services::delete_service))
        .routes(routes!(services::add_segment))
        .routes(routes!(services::instances))
        .routes(routes!(services::open_segments))
        .routes(routes!(service_queries::service_summary))
        .routes(routes!(service_queries::service_functions))
        .routes(routes!(service_queries::service_function))
        .routes(routes!(service_queries::service_tree))
        .routes(routes!(service_queries::service_stacks))
        .routes(routes!(service_queries::service_timeline))
        .routes(routes!(service_queries::service_export))
        .routes(routes!(service_queries::service_diff))
        .routes(routes!(service_queries::service_overlay))
        .routes(routes!(sources::source_files))
        .routes(routes!(sources::read, sources::store))
        .routes(routes!(uploads::part_state, uploads::part))
        .routes(routes!(uploads::wanted_symbols))
        .routes(routes!(uploads::symbols))
        .routes(routes!(symbols::modules))
        .routes(routes!(symbols::debuginfod))
        .routes(routes!(symbols::project_debuginfod))
        .routes(routes!(sessions::whoami, sessions::sign_in, sessions::sign_out))
        .routes(routes!(tokens::tokens, tokens::create_token))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(retention::retention, retention::set_retention))
        .routes(routes!(retention::preview_retention))
        .routes(routes!(retention::service_retention, retention::set_service_retention))
        .routes(routes!(monitoring::metrics))
        .routes(routes!(monitoring::health))
}

pub fn openapi_document() -> utoipa::openapi::OpenApi {
    openapi::complete(api_routes().into_openapi())
}

/// A server that listens on loopback alone needs no token until the first one is created.
pub fn router(node: Arc<Node>, proxy: ProxyOptions, is_on_loopback: bool) -> Router {
    let guard = Arc::new(Guard::new(node.catalogue.tokens.clone(), proxy, is_on_loopback));
    let state = AppState { node, metrics: Default::default() };
    let (mut router, document) = api_routes().split_for_parts();
    let document = JsonBytes(serde_json::to_vec(&openapi::complete(document)).expect("its keys are strings").into());
    for (route, file) in pages::PAGES.into_iter().chain([(pages::SIGN_IN_ROUTE, "signin.html")]) {
        let page = pages::page(file);
        let serve = get(async move |request: HeaderMap| pages::under_prefix(&page, &request));
        router = router.route(route, serve);
    }
    let always = |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    router
        .merge(pyroscope::routes())
        .route("/assets/{*path}", get(pages::asset))
        .route("/api/v1/openapi.json", get(async move || document.clone()))
        .layer(from_fn_with_state(guard, guard::admit))
        .layer(CatchPanicLayer::new())
        .layer(map_response(error::as_json))
        .layer(from_fn(pages::guide_browsers))
        .layer(from_fn_with_state(state.metrics.clone(), monitoring::observe))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::REFERRER_POLICY, "same-origin"))
        .layer(SetResponseHeaderLayer::if_not_present(header::CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .with_state(state)
}
