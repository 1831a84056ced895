//! A TRACE argument: a file that is read here, or a link whose server is asked.

use std::fs::File;
use std::io::{Write, stdin};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use memtrace_analysis::export::Exporter;
use memtrace_analysis::{Input, LocalFiles, ReadMode, Trace, bundle_ptdump};
use memtrace_client::{Server, with_progress};
use memtrace_model::api::{Functions, Query, Tree, given};
use memtrace_model::names::printable;
use memtrace_model::summary::{ProcessInfo, Summary};

pub enum Source {
    Local(Box<Trace>),
    Remote { server: Server, id: String },
}

pub fn as_link(argument: &Path) -> Option<&str> {
    argument.to_str().filter(|text| text.starts_with("http://") || text.starts_with("https://"))
}

pub fn query_of_link(argument: &Path) -> Result<Query> {
    let Some(link) = as_link(argument) else { return Ok(Query::default()) };
    Ok(axum::extract::Query::try_from_uri(&link.parse()?).context("the link's parameters are not understood")?.0)
}

/// Runs `read` on a file, or on standard input for `-`, with the binaries on this machine.
pub fn read_file<T>(
    path: &Path,
    read: impl FnOnce(Input, &mut LocalFiles) -> memtrace_analysis::Result<T>,
) -> Result<(T, LocalFiles)> {
    let mut files = LocalFiles::default();
    files.recorded = path.metadata().ok().filter(|status| status.is_file()).and_then(|status| status.modified().ok());
    let input = if path == Path::new("-") {
        Ok(Input::from_stream(stdin()))
    } else if let Some(bundle) = bundle_ptdump(path) {
        bundle.map(|bytes| Input::from_stream(std::io::Cursor::new(bytes)))
    } else {
        File::open(path).and_then(Input::from_file)
    };
    let (name, size) =
        (printable(&path.to_string_lossy()), path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len()));
    let result = input
        .map_err(Into::into)
        .and_then(|input| with_progress(&name, &input.progress(), size, || read(input, &mut files)));
    Ok((result.with_context(|| format!("cannot read {}", path.display()))?, files))
}

/// Refuses a function in focus that has no cost in any metric of any of the traces, since it is likely misspelt.
pub fn check_focus(traces: &[(&Source, &Summary)], query: &Query) -> Result<()> {
    let Some(name) = given(&query.focus) else { return Ok(()) };
    for (source, summary) in traces {
        for metric in &summary.metrics {
            let query = Query { metric: Some(metric.name.clone()), focus: query.focus.clone(), ..Query::default() };
            if source.functions(&query, 1)?.total != 0 {
                return Ok(());
            }
        }
    }
    bail!("no stack passes through {name:?}; give --focus a function's whole name, such as Cache::put")
}

impl Source {
    pub fn open(argument: &Path, keep: ReadMode) -> Result<Self> {
        let Some(link) = as_link(argument) else {
            let (trace, _) = read_file(argument, |input, files| Trace::read(input, keep, files))?;
            return Ok(Self::Local(Box::new(trace)));
        };
        let Some((base, id)) = link.split(['?', '#']).next().and_then(|link| link.rsplit_once("/traces/")) else {
            bail!("{link} is not the link of a trace, which looks like SERVER/traces/ID");
        };
        Self::on(Server::linked(base.trim_end_matches("/api/v1"))?, id.trim_end_matches('/'))
    }

    pub fn on(server: Server, id: &str) -> Result<Self> {
        server.summary_when_ready(id)?;
        Ok(Self::Remote { server, id: id.into() })
    }

    pub fn tree(&self, query: &Query) -> Result<Tree> {
        let tree: Tree = match self {
            Self::Local(trace) => return Ok(trace.tree(query)?),
            Self::Remote { server, id } => server.get(&format!("traces/{id}/tree"), &query.parameters())?,
        };
        ensure!(tree.stacks.is_valid(), "the server's answer is malformed");
        Ok(tree)
    }

    pub fn summary(&self, query: &Query) -> Result<Summary> {
        match self {
            Self::Local(trace) => Ok(trace.summary_of(query)?),
            Self::Remote { server, id } => server.get(&format!("traces/{id}/summary"), &query.parameters()),
        }
    }

    pub fn functions(&self, query: &Query, limit: usize) -> Result<Functions> {
        match self {
            Self::Local(trace) => Ok(trace.functions(query, limit)?),
            Self::Remote { server, id } => server.get(
                &format!("traces/{id}/functions"),
                &[query.parameters(), vec![("limit", limit.to_string())]].concat(),
            ),
        }
    }

    pub fn processes(&self) -> Result<Vec<ProcessInfo>> {
        match self {
            Self::Local(trace) => Ok(trace.processes()),
            Self::Remote { server, id } => server.get(&format!("traces/{id}/processes"), &[]),
        }
    }

    pub fn export(&self, exporter: &Exporter, query: &Query, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Local(trace) => trace.export(exporter, query, out)?,
            Self::Remote { server, id } => {
                let parameters = [query.parameters(), vec![("format", exporter.name.into())]].concat();
                std::io::copy(&mut server.download(&format!("traces/{id}/export"), &parameters)?, out)?;
            }
        }
        Ok(out.flush()?)
    }
}
