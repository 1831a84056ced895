use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memtrace_model::api::{self, Failure, Status};
use memtrace_model::names::printable;
use memtrace_model::summary::Summary;
use memtrace_model::team::Caller;
use serde::de::DeserializeOwned;
use ureq::config::ConfigBuilder;
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Body, RequestBuilder, SendBody};

pub const DEFAULT_SERVER: &str = "http://127.0.0.1:7878";

pub struct Server {
    url: String,
    agent: Agent,
    token: Option<String>,
    withholds_token: bool,
}

pub(crate) type Parameters<'a> = &'a [(&'a str, String)];

/// One request sends for at most this long, so that a dead connection is noticed. The next goes on from there.
const PART_TIMEOUT: Duration = Duration::from_secs(60);

/// A failure that may pass.
#[derive(Debug)]
pub(crate) struct Setback {
    message: String,
    /// How long the server asks to be left alone.
    pub retry_after: Option<Duration>,
    pub is_conflict: bool,
}

impl std::fmt::Display for Setback {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Setback {}

fn configuration(host: &str) -> ConfigBuilder<AgentScope> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc doubles the time to install")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(15)))
        .tls_config(tls.build());
    if matches!(host, "localhost" | "[::1]") || host.starts_with("127.") { config.proxy(None) } else { config }
}

/// Downloads a file from any server, without the token. False if there is none.
pub fn fetch(url: &str, out: &mut dyn Write, time: Duration, most_bytes: u64) -> Result<bool> {
    let agent: Agent =
        configuration(url.parse::<Uri>()?.host().unwrap_or_default()).timeout_global(Some(time)).build().into();
    let answer = agent.get(url).call()?;
    match answer.status() {
        StatusCode::OK => {
            Ok(std::io::copy(&mut answer.into_body().into_with_config().limit(most_bytes).reader(), out)
                .map(|_| true)?)
        }
        StatusCode::NOT_FOUND => Ok(false),
        status => bail!("it answered {status}"),
    }
}

impl Server {
    /// A server that the user chose with `--server`, or by default. It gets `MEMTRACE_TOKEN`.
    pub fn chosen(url: &str) -> Result<Self> {
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let Some(host) = uri.as_ref().and_then(Uri::host) else {
            bail!("{url:?} is not a server's address; write it like {DEFAULT_SERVER}");
        };
        // No redirects, which could lead the token elsewhere; no overall deadline, which a slow link would miss.
        let config = configuration(host).max_redirects(0);
        let token = std::env::var("MEMTRACE_TOKEN").ok().filter(|token| !token.is_empty());
        Ok(Self { url: url.trim_end_matches('/').into(), agent: config.build().into(), token, withholds_token: false })
    }

    /// The server of a link, which may be anyone's: it gets the token only if it is the configured server.
    pub fn linked(url: &str) -> Result<Self> {
        let mut server = Self::chosen(url)?;
        let origin = |url: &str| url.parse::<Uri>().ok().map(|uri| (uri.scheme().cloned(), uri.authority().cloned()));
        if origin(url) != origin(&std::env::var("MEMTRACE_SERVER").unwrap_or_else(|_| DEFAULT_SERVER.into())) {
            server.withholds_token = server.token.take().is_some();
        }
        Ok(server)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The project that a request goes to.
    pub fn project(&self, named: Option<String>) -> Result<String> {
        match named {
            Some(project) => Ok(project),
            None => Ok(self.get::<Caller>("session", &[])?.project.unwrap_or_else(|| "default".into())),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str, parameters: Parameters) -> Result<T> {
        self.parse(self.download(route, parameters)?)
    }

    /// Waits until the trace is indexed.
    pub fn summary_when_ready(&self, id: &str) -> Result<(api::Trace, Summary)> {
        let mut pauses = 0;
        loop {
            let mut trace: api::Trace = self.get(&format!("traces/{id}"), &[])?;
            match (trace.status, trace.summary.take()) {
                (Status::Ready, Some(summary)) => return Ok((trace, summary)),
                (Status::Ready | Status::Failed, _) => {
                    bail!("the server could not read the trace: {}", trace.error.unwrap_or_default())
                }
                _ if pauses == 10 => eprintln!("memtrace: waiting for the server to index the trace"),
                _ => {}
            }
            pauses += 1;
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    pub fn download(&self, route: &str, parameters: Parameters) -> Result<impl Read + use<>> {
        self.body_of(self.prepare(self.agent.get(self.address(route)), parameters).call())
    }

    pub(crate) fn post_json<T: DeserializeOwned>(&self, route: &str, parameters: Parameters, body: &[u8]) -> Result<T> {
        let request = self.prepare(self.agent.post(self.address(route)), parameters);
        self.parse(self.body_of(request.content_type("application/json").send(body))?)
    }

    pub(crate) fn post<T: DeserializeOwned>(&self, route: &str, parameters: Parameters) -> Result<T> {
        self.parse(self.body_of(self.prepare(self.agent.post(self.address(route)), parameters).send_empty())?)
    }

    pub(crate) fn patch<T: DeserializeOwned>(
        &self,
        route: &str,
        parameters: Parameters,
        content: &mut dyn Read,
        length: u64,
    ) -> Result<T> {
        let request = self.agent.patch(self.address(route)).config().timeout_send_body(Some(PART_TIMEOUT));
        let request = self.prepare(request.timeout_recv_response(Some(2 * PART_TIMEOUT)).build(), parameters);
        let request = request.header("Content-Length", length);
        self.parse(self.body_of(request.content_type("application/octet-stream").send(SendBody::from_reader(content)))?)
    }

    fn address(&self, route: &str) -> String {
        format!("{}/api/v1/{route}", self.url)
    }

    fn prepare<B>(&self, request: RequestBuilder<B>, parameters: Parameters) -> RequestBuilder<B> {
        let request = request.query_pairs(parameters.iter().map(|(name, value)| (*name, value.as_str())));
        match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn body_of(&self, answer: Result<Response<Body>, ureq::Error>) -> Result<impl Read + use<>> {
        let remedy = "start one with `memtrace serve`, or name yours with --server";
        let unanswered = |error| Setback {
            message: format!("no answer from the server at {} ({error}); {remedy}", self.url),
            retry_after: None,
            is_conflict: false,
        };
        let (head, body) = answer.map_err(unanswered)?.into_parts();
        let (status, body) = (head.status, body.into_reader());
        if status.is_success() {
            return Ok(body);
        }
        let message = match serde_json::from_reader::<_, Failure>(body.take(1 << 16)) {
            Ok(failure) => printable(&failure.error),
            Err(_) => format!("{} answered {status}; check that it is a memtrace server", self.url),
        };
        let seconds = head.headers.get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        match status.as_u16() {
            code @ (408 | 409 | 429 | 502..=504) => {
                bail!(Setback { message, retry_after: seconds.map(Duration::from_secs), is_conflict: code == 409 })
            }
            401 if self.withholds_token => {
                bail!("{0} needs a token, which goes only to your own server; set MEMTRACE_SERVER={0}", self.url)
            }
            _ => bail!(message),
        }
    }

    fn parse<T: DeserializeOwned>(&self, body: impl Read) -> Result<T> {
        let parsed = serde_json::from_reader(std::io::BufReader::new(body));
        parsed.with_context(|| format!("{} does not answer like a memtrace server", self.url))
    }
}
