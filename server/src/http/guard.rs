//! Finds out who is asking, and turns away everyone else. Every route that is not listed as public needs a caller.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use memtrace_model::team::{Caller, Proof, Role};

use super::credentials::{bearer_token, caller_with_token, session_secret};
use super::error::{ApiError, Result};
use super::origin::{is_cross_site, is_local, path_prefix};
use super::pages;
use super::pages::SIGN_IN_ROUTE;
use super::proxy::ProxyOptions;
use crate::storage::catalogue::{TOKEN_PREFIX, TokenTable};

const PUBLIC_ROUTES: [&str; 4] = ["/healthz", SIGN_IN_ROUTE, "/assets/{*path}", "/api/v1/openapi.json"];
/// Signing in and out needs no caller, but asking who is signed in does.
const SESSION_ROUTE: &str = "/api/v1/session";

pub struct Guard {
    tokens: TokenTable,
    proxy: ProxyOptions,
    /// Whether everyone is an admin for as long as no token has been created.
    may_be_open: bool,
}

impl Guard {
    pub fn new(tokens: TokenTable, proxy: ProxyOptions, is_on_loopback: bool) -> Self {
        Self { may_be_open: is_on_loopback && !proxy.is_enabled(), tokens, proxy }
    }

    /// Returns `None` for a request without credentials. A wrong token is an error.
    async fn identify(&self, headers: &HeaderMap) -> Result<Option<Caller>> {
        if self.may_be_open && !self.tokens.has_had_tokens().await? {
            let name = "local".into();
            return Ok(Some(Caller { name, role: Role::Admin, project: None, proof: Proof::Open, token: None }));
        }
        let proxy_user = self.proxy.identify(headers);
        // A proxy may pass on a bearer token of its own, which is not meant for us.
        let bearer = bearer_token(headers).filter(|secret| proxy_user.is_none() || secret.starts_with(TOKEN_PREFIX));
        if let Some(secret) = bearer {
            let token = self.tokens.find_by_secret(&secret).await?.ok_or_else(ApiError::unknown_token)?;
            return Ok(Some(caller_with_token(token, Proof::Token)));
        }
        if proxy_user.is_some() {
            return Ok(proxy_user);
        }
        let Some(secret) = session_secret(headers) else { return Ok(None) };
        Ok(self.tokens.find_by_session(&secret).await?.map(|token| caller_with_token(token, Proof::Cookie)))
    }
}

/// Keeps other sites' pages from using what a browser can reach or sends by itself: an open server, a cookie, or a
/// proxy's sign-on. A bearer token is never sent unasked.
fn check_origin(request: &Request, proof: Option<Proof>, is_page: bool) -> Result<()> {
    let is_open = proof == Some(Proof::Open);
    if is_open && !is_local(request.headers()) {
        let message = "without tokens the server answers only to localhost; create one with `memtrace token create`";
        return Err(ApiError::forbidden(message));
    }
    // A link from elsewhere may open a page, which holds no data itself.
    let is_sensitive = !request.method().is_safe() || (is_open && !is_page);
    if is_sensitive && proof != Some(Proof::Token) && is_cross_site(request.headers()) {
        return Err(ApiError::forbidden("requests from another site's pages are refused"));
    }
    Ok(())
}

/// The middleware. It leaves the [`Caller`] in the request for the handler, and in the response for the log.
pub async fn admit(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Result<Response> {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    if PUBLIC_ROUTES.contains(&route) {
        return Ok(next.run(request).await);
    }
    let is_page = pages::PAGES.iter().any(|(path, _)| *path == route);
    let is_sign_in_or_out = route == SESSION_ROUTE && !matches!(*request.method(), Method::GET | Method::HEAD);
    let caller = guard.identify(request.headers()).await?;
    check_origin(&request, caller.as_ref().map(|caller| caller.proof), is_page)?;

    match caller {
        Some(caller) => {
            request.extensions_mut().insert(caller.clone());
            let mut response = next.run(request).await;
            response.extensions_mut().insert(caller);
            Ok(response)
        }
        None if is_page => {
            let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
            let prefix = path_prefix(request.headers());
            Ok(Redirect::to(&format!("{prefix}{SIGN_IN_ROUTE}#{prefix}{target}")).into_response())
        }
        None if is_sign_in_or_out => Ok(next.run(request).await),
        None => {
            let message = "this server needs a token; set MEMTRACE_TOKEN, or send `Authorization: Bearer TOKEN`";
            Err(ApiError::new(StatusCode::UNAUTHORIZED, message))
        }
    }
}
