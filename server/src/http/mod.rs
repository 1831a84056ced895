//! The routes. `docs/api.md` describes them.

mod admin;
mod comparison;
mod error;
mod guard;
mod monitoring;
mod openapi;
mod pages;
mod parameters;
mod queries;
mod rights;
mod sources;
mod symbols;
mod traces;
mod uploads;

use std::sync::Arc;

use axum::extract::{FromRef, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::get;
use axum::{Json, Router};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::service::Service;

pub use guard::ProxyOptions;

type App = State<Arc<Service>>;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; img-src 'self'; \
                              connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; \
                              require-trusted-types-for 'script'";

#[derive(Clone)]
struct Context {
    service: Arc<Service>,
    proxy: Arc<ProxyOptions>,
    /// It listens on loopback alone.
    may_be_open: bool,
    metrics: monitoring::Metrics,
}

impl FromRef<Context> for Arc<Service> {
    fn from_ref(context: &Context) -> Self {
        Arc::clone(&context.service)
    }
}

fn described_routes() -> OpenApiRouter<Context> {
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
        .routes(routes!(sources::list))
        .routes(routes!(sources::read, sources::store))
        .routes(routes!(uploads::part_state, uploads::part))
        .routes(routes!(uploads::wanted_symbols))
        .routes(routes!(uploads::symbols))
        .routes(routes!(symbols::modules))
        .routes(routes!(symbols::debuginfod))
        .routes(routes!(symbols::project_debuginfod))
        .routes(routes!(admin::whoami, admin::sign_in, admin::sign_out))
        .routes(routes!(admin::tokens, admin::create_token))
        .routes(routes!(admin::revoke_token))
        .routes(routes!(admin::retention, admin::set_retention))
        .routes(routes!(monitoring::metrics))
        .routes(routes!(monitoring::health))
}

pub fn openapi_document() -> utoipa::openapi::OpenApi {
    openapi::complete(described_routes().into_openapi())
}

pub fn router(service: Arc<Service>, proxy: ProxyOptions, is_on_loopback: bool) -> Router {
    let context = Context { service, proxy: proxy.into(), may_be_open: is_on_loopback, metrics: Default::default() };
    let (router, api) = described_routes().split_for_parts();
    let api = Json(openapi::complete(api));
    let always = |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    let pages = pages::PAGES.into_iter().chain([("/signin", "signin.html")]);
    pages
        .fold(router, |router, (route, file)| {
            let page = pages::page(file);
            router.route(route, get(async move || page.clone()))
        })
        .route("/assets/{*path}", get(pages::asset))
        .route("/api/v1/openapi.json", get(async move || api.clone()))
        .layer(from_fn_with_state(context.clone(), guard::guard))
        .layer(CatchPanicLayer::new())
        .layer(map_response(error::as_json))
        .layer(from_fn_with_state(context.clone(), monitoring::observe))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::REFERRER_POLICY, "same-origin"))
        .layer(SetResponseHeaderLayer::if_not_present(header::CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .with_state(context)
}
