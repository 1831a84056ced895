//! Keeps a browser that follows a wrong link from showing the API's JSON.

use axum::extract::Request;
use axum::http::{HeaderMap, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use memtrace_model::api::Failure;
use quick_xml::escape::escape;

use super::templates::{PAGES, SIGN_IN_ROUTE, page, under_prefix};
use crate::http::origin::path_prefix;

const MAX_FAILURE_BYTES: usize = 1 << 17;

/// The middleware. It leads a page's address with a trailing slash to the page, and shows any failure as a page.
pub async fn guide_browsers(request: Request, next: Next) -> Response {
    if request.method() != Method::GET {
        return next.run(request).await;
    }
    if let Some(path) = page_before_slash(request.uri().path()) {
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        return Redirect::temporary(&format!("{}{path}{query}", path_prefix(request.headers()))).into_response();
    }
    // A browser asks for HTML only when the answer is to replace the page.
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let headers = accepted.is_some_and(|types| types.starts_with("text/html")).then(|| request.headers().clone());
    let response = next.run(request).await;
    match headers {
        Some(headers) if response.status().as_u16() >= 400 => as_page(response, &headers).await,
        _ => response,
    }
}

fn page_before_slash(path: &str) -> Option<&str> {
    let trimmed = path.strip_suffix('/')?.trim_end_matches('/');
    let fits = |route: &str| match route.strip_suffix("{id}") {
        Some(folder) => trimmed.strip_prefix(folder).is_some_and(|id| !id.contains('/')),
        None => trimmed == route,
    };
    (trimmed == SIGN_IN_ROUTE || PAGES.iter().any(|(route, _)| fits(route))).then_some(trimmed)
}

async fn as_page(response: Response, request: &HeaderMap) -> Response {
    let (mut head, body) = response.into_parts();
    let json = axum::body::to_bytes(body, MAX_FAILURE_BYTES).await.unwrap_or_default();
    let message = serde_json::from_slice(&json).map(|Failure { error }| error).unwrap_or_default();
    let mut html = under_prefix(&page("failure.html"), request);
    html.0 = html.0.replace("{message}", &escape(&message));
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head, html).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_of_this_server_loses_its_slash() {
        assert_eq!(["/traces/ab/", "/compare//"].map(page_before_slash), [Some("/traces/ab"), Some("/compare")]);
        for path in ["/", "/compare", "//other.example/", "/traces/", "/traces/a/b/", "/api/v1/traces/"] {
            assert_eq!(page_before_slash(path), None, "{path}");
        }
    }
}
