use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use memtrace_model::api::Failure;
use memtrace_model::names::printable;
use serde::de::DeserializeOwned;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder, SendBody};

pub const DEFAULT_SERVER: &str = "http://127.0.0.1:7878";

pub struct Server {
    url: String,
    agent: Agent,
    token: Option<String>,
}

type Parameters<'a> = &'a [(&'a str, String)];

impl Server {
    /// A server that the user chose with `--server`, or by default. It gets `MEMTRACE_TOKEN`.
    pub fn chosen(url: &str) -> Result<Self> {
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let Some(host) = uri.as_ref().and_then(Uri::host) else {
            bail!("{url:?} is not a server's address; write it like {DEFAULT_SERVER}");
        };
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc doubles the time to install")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        // No redirects, which could lead the token elsewhere; no overall deadline, which a slow link would miss.
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(15)))
            .tls_config(tls.build());
        if matches!(host, "localhost" | "[::1]") || host.starts_with("127.") {
            config = config.proxy(None);
        }
        let token = std::env::var("MEMTRACE_TOKEN").ok().filter(|token| !token.is_empty());
        Ok(Self { url: url.trim_end_matches('/').into(), agent: config.build().into(), token })
    }

    /// The server of a link, which may be anyone's: it gets the token only if it is the configured server.
    pub fn linked(url: &str) -> Result<Self> {
        let mut server = Self::chosen(url)?;
        let origin = |url: &str| url.parse::<Uri>().ok().map(|uri| (uri.scheme().cloned(), uri.authority().cloned()));
        if origin(url) != origin(&std::env::var("MEMTRACE_SERVER").unwrap_or_else(|_| DEFAULT_SERVER.into())) {
            server.token = None;
        }
        Ok(server)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str, parameters: Parameters) -> Result<T> {
        self.parse(self.download(route, parameters)?)
    }

    pub fn download(&self, route: &str, parameters: Parameters) -> Result<impl Read + use<>> {
        self.body_of(self.prepare(self.agent.get(self.address(route)), parameters).call())
    }

    pub(crate) fn post_json<T: DeserializeOwned>(&self, route: &str, parameters: Parameters, body: &[u8]) -> Result<T> {
        let request = self.prepare(self.agent.post(self.address(route)), parameters);
        self.parse(self.body_of(request.content_type("application/json").send(body))?)
    }

    pub(crate) fn post_file<T: DeserializeOwned>(
        &self,
        route: &str,
        parameters: Parameters,
        content: &mut dyn Read,
        length: u64,
    ) -> Result<T> {
        let request = self.prepare(self.agent.post(self.address(route)), parameters);
        // With Expect, a refusal arrives as an answer instead of a broken connection.
        let request = request.header("Content-Length", length).header("Expect", "100-continue");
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
        let answer =
            answer.map_err(|error| anyhow!("no answer from the server at {} ({error}); {remedy}", self.url))?;
        let (status, body) = (answer.status(), answer.into_body().into_reader());
        if status.is_success() {
            return Ok(body);
        }
        match serde_json::from_reader::<_, Failure>(body.take(1 << 16)) {
            Ok(failure) => bail!("{}", printable(&failure.error)),
            Err(_) => bail!("{} answered {status}; check that it is a memtrace server", self.url),
        }
    }

    fn parse<T: DeserializeOwned>(&self, body: impl Read) -> Result<T> {
        let parsed = serde_json::from_reader(std::io::BufReader::new(body));
        parsed.with_context(|| format!("{} does not answer like a memtrace server", self.url))
    }
}
