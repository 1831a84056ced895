//! The two ways in which a request shows a token: as a bearer token, and through a session's cookie.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, header};
use headers::authorization::Bearer;
use headers::{Authorization, Cookie, HeaderMapExt};
use memtrace_model::team::{Caller, Proof, Token};

use super::origin::is_https;

const SESSION_COOKIE: &str = "memtrace_session";

pub fn bearer_token(headers: &HeaderMap) -> Option<String> {
    Some(headers.typed_get::<Authorization<Bearer>>()?.token().trim().into())
}

pub fn session_secret(headers: &HeaderMap) -> Option<String> {
    Some(headers.typed_get::<Cookie>()?.get(SESSION_COOKIE)?.into())
}

/// The header that sets the session's cookie, in the answer to a request with these headers.
pub fn session_cookie(secret: &str, lifetime: Duration, request: &HeaderMap) -> [(HeaderName, String); 1] {
    let seconds = lifetime.as_secs();
    let secure = if is_https(request) { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!("{SESSION_COOKIE}={secret}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
    )]
}

pub fn caller_with_token(token: Token, proof: Proof) -> Caller {
    Caller { name: token.name, role: token.role, project: token.project, proof, token: Some(token.id) }
}
