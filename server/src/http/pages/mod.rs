//! Serves the viewer: its pages, and under `/assets/` the files that those name.

mod assets;
mod navigation;
mod preload;
mod tables;
mod templates;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use assets::ASSETS;

pub use navigation::guide_browsers;
pub use templates::{PAGES, SIGN_IN_ROUTE, page, under_prefix};

/// Serves `/assets/VERSION/FILE` and `/assets/FILE`.
pub async fn asset(Path(path): Path<String>) -> Response {
    let (version, file) = assets::split_version(&path);
    // Pages have their own routes, which check the caller.
    let Some(content) = ASSETS.get(file).filter(|_| !file.ends_with(".html")) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    // During an upgrade, the page may have come from a replica of another release. This release's file must then not
    // be kept under that one's version.
    let cache_control = if version == Some(ASSETS.version()) { "max-age=31536000, immutable" } else { "no-store" };
    let headers = [(header::CONTENT_TYPE, media_type(file)), (header::CACHE_CONTROL, cache_control.into())];
    (headers, content).into_response()
}

fn media_type(file: &str) -> String {
    let mime = mime_guess::from_path(file).first_or_octet_stream();
    if mime.type_() == mime_guess::mime::TEXT { format!("{mime}; charset=utf-8") } else { mime.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The status, the media type and the caching of a response.
    async fn fetch(path: &str) -> (u16, String, String) {
        let response = asset(Path(path.into())).await;
        let text = |name| response.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        (response.status().as_u16(), text(header::CONTENT_TYPE), text(header::CACHE_CONTROL))
    }

    #[tokio::test]
    async fn every_file_that_a_page_names_is_served_for_good() {
        for (_, file) in PAGES {
            let html = page(file).0;
            let paths: Vec<_> = html.split("\"/assets/").skip(1).filter_map(|rest| rest.split('"').next()).collect();
            for needed in ["/lib/api.js", "/viewer.js", "/viewer_bg.wasm"] {
                assert!(paths.iter().any(|path| path.ends_with(needed)), "{file} does not preload {needed}");
            }
            for path in paths {
                let (status, _, caching) = fetch(path).await;
                assert_eq!((status, &*caching), (200, "max-age=31536000, immutable"), "{path}");
            }
        }
    }

    #[tokio::test]
    async fn a_file_without_this_version_is_served_but_not_kept() {
        for (path, media_type) in [
            ("viewer_bg.wasm", "application/wasm"),
            ("icon.svg", "image/svg+xml"),
            ("styles/base.css", "text/css; charset=utf-8"),
            ("000000000000/lib/api.js", "text/javascript; charset=utf-8"),
        ] {
            assert_eq!(fetch(path).await, (200, media_type.into(), "no-store".into()), "{path}");
        }
        assert_eq!(fetch("pages/trace.html").await.0, 404);
        assert_eq!(fetch("lib/nothing.js").await.0, 404);
    }
}
