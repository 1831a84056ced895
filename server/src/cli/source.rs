//! A TRACE argument that questions are put to: a file that is read here, or a link whose server is asked.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use memtrace_analysis::export::Exporter;
use memtrace_analysis::{ReadMode, Trace};
use memtrace_client::Server;
use memtrace_model::api::{Functions, Query, Tree, given};
use memtrace_model::function::FunctionDetail;
use memtrace_model::summary::{ProcessInfo, Summary};
use memtrace_model::timeline::Timeline;
use serde::de::DeserializeOwned;

use super::input::TracePaths;
use super::query::{as_link, to_parameters};

pub enum TraceSource {
    Local(Box<Trace>),
    Remote(RemoteTrace),
}

/// An indexed trace on a server, or a range of a service.
pub struct RemoteTrace {
    pub server: Server,
    /// A trace's id, or a service's name.
    pub id: String,
    /// For a service: the parameters that select its range and its instances.
    pub scope: Option<Vec<(String, String)>>,
}

impl RemoteTrace {
    /// Waits until the trace is indexed.
    pub fn when_ready(server: Server, id: &str) -> Result<Self> {
        server.summary_when_ready(id)?;
        Ok(Self { server, id: id.into(), scope: None })
    }

    fn from_link(link: &str) -> Result<Self> {
        let address = link.split('#').next().unwrap_or(link);
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let (folder, id) = path.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
        let server = |base: &str| Server::linked(base.trim_end_matches("/api/v1"));
        match folder.rsplit_once('/') {
            Some((base, "traces")) => Self::when_ready(server(base)?, id),
            Some((base, "services")) => Self::of_service(server(base)?, id, query),
            _ => bail!(
                "{link} is not the link of a trace or a service, which look like SERVER/traces/ID and SERVER/services/NAME"
            ),
        }
    }

    /// A range such as the last hour is fixed at once, so that all questions are about the same one.
    fn of_service(server: Server, name: &str, query: &str) -> Result<Self> {
        let mut scope: Vec<(String, String)> = serde_urlencoded::from_str(query)?;
        scope.retain(|(name, _)| ["project", "since", "until", "label"].contains(&name.as_str()));
        let mut remote = Self { server, id: name.into(), scope: Some(scope.clone()) };
        let summary: Summary = remote.get("summary", &Query::default(), &[("findings", "false".into())])?;
        let range = summary.service.context("the server's answer is malformed")?;
        scope.retain(|(name, _)| name != "since" && name != "until");
        scope.extend([("since".into(), range.since), ("until".into(), range.until)]);
        remote.scope = Some(scope);
        Ok(remote)
    }

    fn path(&self) -> String {
        format!("{}/{}", if self.scope.is_some() { "services" } else { "traces" }, self.id)
    }

    /// `parameters` are a query string, or empty.
    pub fn link(&self, parameters: &str) -> String {
        let scope = serde_urlencoded::to_string(self.scope.as_deref().unwrap_or_default()).unwrap_or_default();
        let query =
            [scope.as_str(), parameters].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("&");
        format!("{}/{}{}{query}", self.server.url(), self.path(), if query.is_empty() { "" } else { "?" })
    }

    fn route(&self, question: &str) -> String {
        format!("{}/{question}", self.path())
    }

    fn parameters(&self, query: &Query) -> Vec<(String, String)> {
        [self.scope.clone().unwrap_or_default(), to_parameters(query)].concat()
    }

    fn get<T: DeserializeOwned>(&self, question: &str, query: &Query, extra: &[(&str, String)]) -> Result<T> {
        self.server.get(&self.route(question), &join_parameters(&self.parameters(query), extra))
    }

    fn export(&self, exporter: &Exporter, query: &Query) -> Result<impl Read + use<>> {
        let format = [("format", exporter.name.into())];
        self.server.download(&self.route("export"), &join_parameters(&self.parameters(query), &format))
    }
}

fn join_parameters<'a>(query: &'a [(String, String)], extra: &[(&'a str, String)]) -> Vec<(&'a str, String)> {
    query.iter().map(|(name, value)| (name.as_str(), value.clone())).chain(extra.iter().cloned()).collect()
}

impl TraceSource {
    pub fn open(paths: TracePaths, mode: ReadMode) -> Result<Self> {
        if let Some(link) = as_link(paths.first()).filter(|_| paths.0.len() == 1) {
            return Ok(Self::Remote(RemoteTrace::from_link(link)?));
        }
        let trace = paths.read(|input, binaries| Trace::read(input, mode, binaries))?;
        Ok(Self::Local(Box::new(trace)))
    }

    pub fn summary(&self, query: &Query) -> Result<Summary> {
        match self {
            Self::Local(trace) => Ok(trace.summary_of(query)?),
            Self::Remote(remote) => remote.get("summary", query, &[]),
        }
    }

    pub fn tree(&self, query: &Query) -> Result<Tree> {
        match self {
            Self::Local(trace) => Ok(trace.tree(query)?),
            Self::Remote(remote) => {
                let tree: Tree = remote.get("tree", query, &[])?;
                ensure!(tree.stacks.is_valid(), "the server's answer is malformed");
                Ok(tree)
            }
        }
    }

    pub fn functions(&self, query: &Query, limit: usize) -> Result<Functions> {
        match self {
            Self::Local(trace) => Ok(trace.functions(query, limit)?),
            Self::Remote(remote) => remote.get("functions", query, &[("limit", limit.to_string())]),
        }
    }

    pub fn function(&self, query: &Query, name: &str) -> Result<FunctionDetail> {
        match self {
            Self::Local(trace) => Ok(trace.function(query, name)?),
            Self::Remote(remote) => remote.get("function", query, &[("name", name.into())]),
        }
    }

    pub fn timeline(&self, query: &Query, steps: usize) -> Result<Timeline> {
        match self {
            Self::Local(trace) => Ok(trace.timeline_with_bands(query, steps, 0)?),
            Self::Remote(remote) => remote.get("timeline", query, &[("steps", steps.to_string())]),
        }
    }

    pub fn processes(&self, query: &Query) -> Result<Vec<ProcessInfo>> {
        match self {
            Self::Local(trace) => Ok(trace.processes(query)?),
            Self::Remote(RemoteTrace { scope: Some(_), .. }) => {
                bail!("a service sums the processes of its instances, which its page and its /instances route list")
            }
            Self::Remote(remote) => remote.get("processes", query, &[]),
        }
    }

    pub fn export(&self, exporter: &Exporter, query: &Query, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Local(trace) => trace.export(exporter, query, out)?,
            Self::Remote(remote) => {
                let mut content = remote.export(exporter, query)?;
                std::io::copy(&mut content, out)?;
            }
        }
        Ok(out.flush()?)
    }
}

/// Refuses a function in focus that has no cost in any metric of any of the traces, since it is likely misspelt.
pub fn check_focus(traces: &[(&TraceSource, &Summary)], query: &Query) -> Result<()> {
    let Some(name) = given(&query.focus) else { return Ok(()) };
    for (source, summary) in traces {
        if has_function(source, summary, name)? {
            return Ok(());
        }
    }
    bail!("no stack passes through {name:?}; give --focus a function's whole name, such as Cache::put")
}

/// Whether the function has a cost in any metric, anywhere in the trace.
pub fn has_function(source: &TraceSource, summary: &Summary, name: &str) -> Result<bool> {
    for metric in &summary.metrics {
        let query = Query { metric: Some(metric.name.clone()), focus: Some(name.into()), ..Query::default() };
        if source.functions(&query, 1)?.total != 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
