//! The pages' HTML, as it is sent.

use axum::http::HeaderMap;
use axum::response::Html;

use super::assets::ASSETS;
use super::preload;
use crate::http::origin::path_prefix;

pub const SIGN_IN_ROUTE: &str = "/signin";
/// Each page's route, and its file in `web/pages/`. Only a caller who has signed in gets these.
pub const PAGES: [(&str, &str); 7] = [
    ("/", "trace-list.html"),
    ("/traces/{id}", "trace.html"),
    ("/services", "service-list.html"),
    ("/services/{id}", "trace.html"),
    ("/compare", "compare.html"),
    ("/symbols", "symbols.html"),
    ("/settings", "settings.html"),
];

/// The page in this file of `web/pages/`, with its scripts preloaded and all its files named under their version.
pub fn page(file: &str) -> Html<String> {
    let html = ASSETS.text(&format!("pages/{file}")).expect("every page is in web/pages/");
    let links = preload::links(html, |path| ASSETS.text(path));
    let html = html.replace("</head>", &format!("{links}</head>"));
    Html(html.replace("\"/assets/", &format!("\"/assets/{}/", ASSETS.version())))
}

/// A page for a request that may have come through a proxy, with the proxy's path before each of its links.
pub fn under_prefix(Html(html): &Html<String>, request: &HeaderMap) -> Html<String> {
    let prefix = path_prefix(request);
    Html(html.replace("href=\"/", &format!("href=\"{prefix}/")).replace("src=\"/", &format!("src=\"{prefix}/")))
}
