//! The viewer's files, which the program carries.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use sha2::{Digest, Sha256};

static ASSETS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// Pages name their files under this, so a browser may keep them for good, and never mixes two releases.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hasher = ASSETS.iter().fold(Sha256::new(), |hasher, (_, content)| hasher.chain_update(content));
    hex::encode(&hasher.finalize()[..6])
});

/// Routes and files. Each needs a caller.
pub const PAGES: [(&str, &str); 5] = [
    ("/", "list.html"),
    ("/traces/{id}", "trace.html"),
    ("/compare", "compare.html"),
    ("/symbols", "symbols.html"),
    ("/settings", "settings.html"),
];

fn content_of(name: &str) -> Option<&'static [u8]> {
    ASSETS.iter().find(|(known, _)| *known == name).map(|(_, content)| *content)
}

fn text_of(name: &str) -> &'static str {
    content_of(name).and_then(|content| str::from_utf8(content).ok()).unwrap_or_default()
}

/// What a page's script imports, also by way of others. Left to itself, a browser would find one level at a time.
fn modules_of(page: &str) -> Vec<&'static str> {
    let quoted = |text: &'static str, start| text.split(start).skip(1).filter_map(|rest| rest.split('"').next());
    let (mut modules, mut next) = (quoted(text_of(page), "src=\"/assets/").collect::<Vec<_>>(), 0);
    while let Some(&module) = modules.get(next) {
        let new: Vec<_> = quoted(text_of(module), " from \"./").filter(|name| !modules.contains(name)).collect();
        modules.extend(new);
        next += 1;
    }
    modules
}

pub fn page(name: &str) -> Html<String> {
    let modules = modules_of(name);
    let viewer = modules
        .contains(&"viewer.js")
        .then_some(r#"<link rel="preload" href="/assets/viewer_bg.wasm" as="fetch" crossorigin />"#);
    let links: String =
        modules.iter().map(|name| format!(r#"<link rel="modulepreload" href="/assets/{name}" />"#)).collect();
    let page = text_of(name).replace("</head>", &format!("{}{links}</head>", viewer.unwrap_or_default()));
    Html(page.replace("\"/assets/", &format!("\"/assets/{}/", *VERSION)))
}

pub async fn asset(Path(path): Path<String>) -> Response {
    let (version, name) = path.split_once('/').unwrap_or(("", &path));
    let Some(content) = content_of(name) else { return StatusCode::NOT_FOUND.into_response() };
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => "application/octet-stream",
    };
    // During an upgrade, the page may have come from a replica of another release.
    let keeping = if version == *VERSION { "max-age=31536000, immutable" } else { "no-store" };
    ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, keeping)], content).into_response()
}
