//! Finds out who is asking, and turns away everyone else. All that is not listed as public needs a caller.

use std::net::IpAddr;

use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use memtrace_model::team::{Caller, Proof, Role, Token};

use super::error::{Error, Result};
use super::{Context, pages};
use crate::service::hash;

pub const COOKIE: &str = "memtrace_session";
const PROXY_SECRET: &str = "x-memtrace-proxy-secret";
const PUBLIC: [&str; 4] = ["/healthz", "/signin", "/assets/{*path}", "/api/v1/openapi.json"];
const SESSION: &str = "/api/v1/session";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Single sign-on")]
pub struct ProxyOptions {
    /// Trust the user that a reverse proxy names, if it sends this secret as X-Memtrace-Proxy-Secret
    #[arg(long, env = "MEMTRACE_PROXY_SECRET", value_name = "SECRET", hide_env_values = true, value_parser = parse_secret)]
    pub proxy_secret: Option<String>,
    /// The header in which it names the user [default: X-Forwarded-User]
    #[arg(long, env = "MEMTRACE_PROXY_USER_HEADER", value_name = "NAME", requires = "proxy_secret")]
    proxy_user_header: Option<HeaderName>,
    /// The role of those users: read, upload or admin [default: read]
    #[arg(long, env = "MEMTRACE_PROXY_ROLE", value_name = "ROLE", requires = "proxy_secret")]
    proxy_role: Option<Role>,
    /// Those of them who are admins, separated by commas
    #[arg(long, env = "MEMTRACE_PROXY_ADMINS", value_name = "USER", value_delimiter = ',', requires = "proxy_secret")]
    proxy_admins: Vec<String>,
}

fn parse_secret(text: &str) -> std::result::Result<String, &'static str> {
    if text.len() >= 16 { Ok(text.into()) } else { Err("it needs 16 characters or more; try `openssl rand -hex 16`") }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

pub fn is_https(headers: &HeaderMap) -> bool {
    text(headers, "x-forwarded-proto") == Some("https")
}

pub fn session_in(headers: &HeaderMap) -> Option<&str> {
    let cookies =
        headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
    cookies.filter_map(|cookie| cookie.trim().split_once('=')).find(|(name, _)| *name == COOKIE).map(|(_, value)| value)
}

pub fn holder_of(token: Token, proof: Proof) -> Caller {
    Caller { name: token.name, role: token.role, project: token.project, proof, token: Some(token.id) }
}

pub fn unknown_token() -> Error {
    Error(StatusCode::UNAUTHORIZED, "the token is unknown or revoked; ask an admin for a new one".into())
}

/// A browser says so when another site has made the request. Other clients say nothing, and hold no cookie unasked.
fn is_from_other_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !["same-origin", "none"].contains(&site),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text(headers, "host"),
        (None, None) => false,
    }
}

/// A page can point its own name at 127.0.0.1, but cannot choose the Host that is sent.
fn is_local(headers: &HeaderMap) -> bool {
    let host = text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
    let is_loopback = |name: &str| {
        name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    host.is_some_and(|host| is_loopback(host.host()))
        && !["forwarded", "x-forwarded-for"].iter().any(|name| headers.contains_key(*name))
}

async fn identify(context: &Context, headers: &HeaderMap) -> Result<Option<Caller>> {
    let (catalogue, proxy) = (&context.service.catalogue, &context.proxy);
    if context.may_be_open && proxy.proxy_secret.is_none() && !catalogue.has_had_tokens().await? {
        return Ok(Some(Caller {
            name: "local".into(),
            role: Role::Admin,
            project: None,
            proof: Proof::Open,
            token: None,
        }));
    }
    // Hashes are compared, so that the time taken says nothing of the secret.
    let is_proxy =
        text(headers, PROXY_SECRET).zip(proxy.proxy_secret.as_deref()).is_some_and(|(a, b)| hash(&[a]) == hash(&[b]));
    let user_header = proxy.proxy_user_header.as_ref().map_or("x-forwarded-user", HeaderName::as_str);
    let user = text(headers, user_header)
        .filter(|user| is_proxy && !user.is_empty() && headers.get_all(user_header).iter().count() == 1);
    // A proxy may pass on a bearer token of its own.
    let bearer = text(headers, "authorization")
        .and_then(|it| it.split_once(' '))
        .filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
    if let Some((_, secret)) = bearer.filter(|(_, secret)| user.is_none() || secret.starts_with("mt_")) {
        return Ok(Some(holder_of(
            catalogue.token_with(secret.trim()).await?.ok_or_else(unknown_token)?,
            Proof::Token,
        )));
    }
    if let Some(user) = user {
        let role = if proxy.proxy_admins.iter().any(|admin| admin == user) {
            Role::Admin
        } else {
            proxy.proxy_role.unwrap_or(Role::Read)
        };
        return Ok(Some(Caller { name: user.into(), role, project: None, proof: Proof::Proxy, token: None }));
    }
    let Some(session) = session_in(headers) else { return Ok(None) };
    Ok(catalogue.token_of_session(session).await?.map(|token| holder_of(token, Proof::Cookie)))
}

pub async fn guard(State(context): State<Context>, mut request: Request, next: Next) -> Result<Response> {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
    if PUBLIC.contains(&route.as_str()) {
        return Ok(next.run(request).await);
    }
    let (headers, is_page) = (request.headers(), pages::PAGES.iter().any(|(path, _)| *path == route));
    let caller = identify(&context, headers).await?;
    let proof = caller.as_ref().map(|caller| caller.proof);
    if proof == Some(Proof::Open) && !is_local(headers) {
        let message = "without tokens the server answers only to localhost; create one with `memtrace token create`";
        return Err(Error(StatusCode::FORBIDDEN, message.into()));
    }
    // A link from elsewhere may open a page, which holds no data itself.
    let is_guarded = !request.method().is_safe() || (proof == Some(Proof::Open) && !is_page);
    if is_guarded && proof != Some(Proof::Token) && is_from_other_site(headers) {
        return Err(Error(StatusCode::FORBIDDEN, "requests from another site's pages are refused".into()));
    }
    let Some(caller) = caller else {
        if is_page {
            let place = request.uri().path_and_query().map_or("/", |it| it.as_str());
            return Ok(Redirect::to(&format!("/signin#{place}")).into_response());
        } else if route == SESSION && request.method() != Method::GET && request.method() != Method::HEAD {
            return Ok(next.run(request).await);
        }
        let message = "this server needs a token; set MEMTRACE_TOKEN, or send `Authorization: Bearer TOKEN`";
        return Err(Error(StatusCode::UNAUTHORIZED, message.into()));
    };
    request.extensions_mut().insert(caller.clone());
    let mut response = next.run(request).await;
    response.extensions_mut().insert(caller);
    Ok(response)
}
