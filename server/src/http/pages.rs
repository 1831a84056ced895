//! The viewer's files, which the program carries.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

static ASSETS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// Routes and files. Each needs a caller.
pub const PAGES: [(&str, &str); 5] = [
    ("/", "list.html"),
    ("/traces/{id}", "trace.html"),
    ("/compare", "compare.html"),
    ("/symbols", "symbols.html"),
    ("/settings", "settings.html"),
];

pub fn serve(name: &str) -> Response {
    let Some((_, content)) = ASSETS.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => "application/octet-stream",
    };
    // The viewer's payloads are private to a release, so an old copy of it must not linger.
    ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "no-cache")], *content).into_response()
}

pub async fn asset(Path(name): Path<String>) -> Response {
    serve(&name)
}
