//! Requests to the REST API of a memtrace server.

use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memtrace_model::api::{self, Failure, Status};
use memtrace_model::names::printable;
use memtrace_model::summary::Summary;
use memtrace_model::team::{Caller, DEFAULT_PROJECT};
use serde::de::DeserializeOwned;
use ureq::http::{Response, StatusCode, Uri, header};
use ureq::tls::RootCerts;
use ureq::{Agent, Body, RequestBuilder, SendBody};

use crate::agent::agent_config;
use crate::console::say;
use crate::retry::RetryableError;

pub const DEFAULT_SERVER: &str = "http://127.0.0.1:7878";

/// One request sends for at most this long, so that a dead connection is noticed. The next goes on from there.
const PART_TIMEOUT: Duration = Duration::from_secs(60);
/// A question may wait its turn on a busy server, but a silent peer must not hold a command up for good.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// After this many polls the user is told what the wait is for.
const SILENT_POLLS: u64 = 10;
const MAX_ERROR_BYTES: u64 = 1 << 16;

/// The names and values of a query string.
pub(crate) type Parameters<'a> = &'a [(&'a str, String)];

/// A 413 that is not the server's own, which would name its limit.
#[derive(Debug, thiserror::Error)]
#[error("a proxy in front of {url} refuses the request as too large; raise its limit (client_max_body_size in nginx)")]
pub(crate) struct TooLargeForProxy {
    url: String,
}

/// An answer that a repeat of the request would get too.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct PermanentError {
    pub status: StatusCode,
    message: String,
}

enum Credential {
    Absent,
    Token(String),
    /// The user has a token, but it is for another server.
    Withheld,
}

/// A server's address, and the token to send there. Routes are given without the `/api/v1/` before them.
pub struct Server {
    url: String,
    agent: Agent,
    credential: Credential,
}

fn token_from_environment() -> Option<String> {
    std::env::var("MEMTRACE_TOKEN").ok().filter(|token| !token.is_empty())
}

fn has_same_origin(first: &str, second: &str) -> bool {
    let origin = |url: &str| url.parse::<Uri>().ok().map(|uri| (uri.scheme().cloned(), uri.authority().cloned()));
    origin(first) == origin(second)
}

impl Server {
    /// A server that the user chose with `--server`, or by default. It gets `MEMTRACE_TOKEN`.
    pub fn chosen(url: &str) -> Result<Self> {
        Self::new(url, token_from_environment().map_or(Credential::Absent, Credential::Token))
    }

    /// The server of a link, which may be anyone's. It gets the token only if it is the configured server.
    pub fn linked(url: &str) -> Result<Self> {
        let configured = std::env::var("MEMTRACE_SERVER").unwrap_or_else(|_| DEFAULT_SERVER.into());
        let credential = match token_from_environment() {
            Some(token) if has_same_origin(url, &configured) => Credential::Token(token),
            Some(_) => Credential::Withheld,
            None => Credential::Absent,
        };
        Self::new(url, credential)
    }

    fn new(url: &str, credential: Credential) -> Result<Self> {
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let Some(host) = uri.as_ref().and_then(Uri::host) else {
            bail!("{url:?} is not a server's address; write it like {DEFAULT_SERVER}");
        };
        // A redirect could lead the token elsewhere. There is no overall deadline, since a slow link would miss it.
        let config = agent_config(host, RootCerts::PlatformVerifier).max_redirects(0);
        let agent = config.timeout_recv_response(Some(ANSWER_TIMEOUT)).build().into();
        Ok(Self { url: url.trim_end_matches('/').into(), agent, credential })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The project that a request goes to: the named one, or else the token's own, or else the default one.
    pub fn project(&self, named: Option<String>) -> Result<String> {
        match named {
            Some(project) => Ok(project),
            None => Ok(self.get::<Caller>("session", &[])?.project.unwrap_or_else(|| DEFAULT_PROJECT.into())),
        }
    }

    /// Waits until the trace is indexed.
    pub fn summary_when_ready(&self, id: &str) -> Result<Summary> {
        let mut polls = 0;
        loop {
            let trace: api::Trace = self.get(&format!("traces/{id}"), &[])?;
            match (trace.status, trace.summary) {
                (Status::Ready, Some(summary)) => return Ok(summary),
                (Status::Ready | Status::Failed, _) => {
                    bail!("the server could not read the trace: {}", trace.error.unwrap_or_default())
                }
                (Status::Queued | Status::Indexing, _) => {}
            }
            if polls == SILENT_POLLS {
                say("waiting for the server to index the trace");
            }
            polls += 1;
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str, parameters: Parameters) -> Result<T> {
        self.parse(self.download(route, parameters)?)
    }

    pub fn download(&self, route: &str, parameters: Parameters) -> Result<impl Read + use<>> {
        let request = self.prepare(self.agent.get(self.address(route)), parameters);
        self.successful_body(request.call())
    }

    pub(crate) fn post<T: DeserializeOwned>(&self, route: &str, parameters: Parameters) -> Result<T> {
        let request = self.prepare(self.agent.post(self.address(route)), parameters);
        self.parse(self.successful_body(request.send_empty())?)
    }

    pub(crate) fn post_json<T: DeserializeOwned>(&self, route: &str, parameters: Parameters, body: &[u8]) -> Result<T> {
        let request = self.prepare(self.agent.post(self.address(route)), parameters);
        let request = request.content_type("application/json").config().timeout_recv_response(Some(2 * PART_TIMEOUT));
        self.parse(self.successful_body(request.build().send(body))?)
    }

    /// For a small file. It has a deadline, so that a dead connection is noticed.
    pub(crate) fn post_file<T: DeserializeOwned>(&self, route: &str, parameters: Parameters, body: &[u8]) -> Result<T> {
        let request = self.prepare(self.agent.post(self.address(route)), parameters);
        let request = request.content_type("application/octet-stream").config().timeout_global(Some(5 * PART_TIMEOUT));
        self.parse(self.successful_body(request.build().send(body))?)
    }

    pub(crate) fn patch<T: DeserializeOwned>(
        &self,
        route: &str,
        parameters: Parameters,
        content: &mut dyn Read,
        length: u64,
    ) -> Result<T> {
        let request = self
            .prepare(self.agent.patch(self.address(route)), parameters)
            .header(header::CONTENT_LENGTH, length)
            .content_type("application/octet-stream")
            .config()
            .timeout_send_body(Some(PART_TIMEOUT))
            .timeout_recv_response(Some(2 * PART_TIMEOUT))
            .build();
        self.parse(self.successful_body(request.send(SendBody::from_reader(content)))?)
    }

    fn address(&self, route: &str) -> String {
        format!("{}/api/v1/{route}", self.url)
    }

    fn prepare<B>(&self, request: RequestBuilder<B>, parameters: Parameters) -> RequestBuilder<B> {
        let request = request.query_pairs(parameters.iter().map(|(name, value)| (*name, value.as_str())));
        match &self.credential {
            Credential::Token(token) => request.header(header::AUTHORIZATION, format!("Bearer {token}")),
            Credential::Absent | Credential::Withheld => request,
        }
    }

    /// Turns any other response into an error, which is a [`RetryableError`] if the failure may pass.
    fn successful_body(&self, response: Result<Response<Body>, ureq::Error>) -> Result<impl Read + use<>> {
        let response = response.map_err(|error| RetryableError::NoAnswer { url: self.url.clone(), error })?;
        let (head, body) = response.into_parts();
        let status = head.status;
        if status.is_success() {
            return Ok(body.into_reader());
        }
        let message = match serde_json::from_reader::<_, Failure>(body.into_reader().take(MAX_ERROR_BYTES)) {
            Ok(failure) => printable(&failure.error),
            Err(_) if status == StatusCode::PAYLOAD_TOO_LARGE => bail!(TooLargeForProxy { url: self.url.clone() }),
            Err(_) if status == StatusCode::GATEWAY_TIMEOUT => {
                format!("a proxy in front of {} has stopped waiting for it; check the server's log", self.url)
            }
            Err(_) => format!("{} answered {status}; check that it is a memtrace server", self.url),
        };
        if RetryableError::is_retryable_status(status) {
            let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            bail!(RetryableError::Status { status, message, retry_after: seconds.map(Duration::from_secs) });
        }
        if status == StatusCode::UNAUTHORIZED && matches!(self.credential, Credential::Withheld) {
            bail!("{0} needs a token, which goes only to your own server; set MEMTRACE_SERVER={0}", self.url);
        }
        bail!(PermanentError { status, message })
    }

    fn parse<T: DeserializeOwned>(&self, body: impl Read) -> Result<T> {
        let parsed = serde_json::from_reader(BufReader::new(body));
        parsed.with_context(|| format!("{} does not answer like a memtrace server", self.url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stub_server::{Reply, StubServer};

    fn error_for(reply: Reply, credential: Credential) -> anyhow::Error {
        let stub = StubServer::start([reply]);
        Server::new(&stub.url, credential).unwrap().get::<u64>("session", &[]).unwrap_err()
    }

    #[test]
    fn only_failures_that_may_pass_are_retryable() {
        let is_retryable =
            |status: &u16| error_for(Reply::error(*status, "no"), Credential::Absent).is::<RetryableError>();
        let statuses = [400, 401, 403, 404, 408, 409, 413, 422, 429, 500, 502, 503, 504, 507];
        assert_eq!(statuses.into_iter().filter(is_retryable).collect::<Vec<_>>(), [408, 409, 429, 502, 503, 504]);
        assert!(error_for(Reply::Hangup, Credential::Absent).is::<RetryableError>());
    }

    #[test]
    fn a_foreign_answer_is_named_as_such() {
        let error = error_for(Reply::ok("<html>"), Credential::Absent);
        assert!(error.to_string().ends_with("does not answer like a memtrace server"), "{error}");
    }

    #[test]
    fn a_withheld_token_is_not_sent_and_the_refusal_says_why() {
        let stub = StubServer::start([Reply::ok("1"), Reply::error(401, "no")]);
        let get = |credential| Server::new(&stub.url, credential).unwrap().get::<u64>("session", &[]);
        assert_eq!(get(Credential::Token("secret".into())).unwrap(), 1);
        assert!(get(Credential::Withheld).unwrap_err().to_string().contains("set MEMTRACE_SERVER=http://127.0.0.1:"));
        let sent: Vec<_> = stub.requests().into_iter().map(|request| request.authorization).collect();
        assert_eq!(sent, [Some("Bearer secret".into()), None]);
    }

    #[test]
    fn an_origin_is_scheme_host_and_port() {
        assert!(has_same_origin("https://a.example/prefix", "https://a.example"));
        for other in ["http://a.example", "https://a.example:8443", "https://a.example.org", "https://a.example@b"] {
            assert!(!has_same_origin(other, "https://a.example"), "{other}");
        }
    }
}
