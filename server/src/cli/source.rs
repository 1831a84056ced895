//! A TRACE argument: a file that is read here, or a link whose server is asked.

use std::fs::File;
use std::io::{Write, stdin};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memtrace_client::Server;
use memtrace_ingest::export::Exporter;
use memtrace_ingest::{Input, Keep, LocalFiles, Trace, bundle_ptdump};
use memtrace_model::api::{self, Functions, Query, Status};
use memtrace_model::summary::{ProcessInfo, Summary};

pub enum Source {
    Local(Box<Trace>),
    Remote { server: Server, route: String },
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
    read: impl FnOnce(Input, &mut LocalFiles) -> memtrace_ingest::Result<T>,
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
    let result = input.map_err(Into::into).and_then(|input| read(input, &mut files));
    Ok((result.with_context(|| format!("cannot read {}", path.display()))?, files))
}

impl Source {
    pub fn open(argument: &Path, keep: Keep) -> Result<Self> {
        let Some(link) = as_link(argument) else {
            let (trace, _) = read_file(argument, |input, files| Trace::read(input, keep, files))?;
            return Ok(Self::Local(Box::new(trace)));
        };
        let Some((base, id)) = link.split(['?', '#']).next().and_then(|link| link.rsplit_once("/traces/")) else {
            bail!("{link} is not the link of a trace, which looks like SERVER/traces/ID");
        };
        let (server, route) =
            (Server::linked(base.trim_end_matches("/api/v1"))?, format!("traces/{}", id.trim_end_matches('/')));
        for attempt in 0.. {
            let trace: api::Trace = server.get(&route, &[])?;
            match trace.status {
                Status::Ready => break,
                Status::Failed => bail!("the server could not read the trace: {}", trace.error.unwrap_or_default()),
                Status::Queued | Status::Indexing if attempt == 10 => {
                    eprintln!("memtrace: waiting for the server to index the trace")
                }
                Status::Queued | Status::Indexing => {}
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(Self::Remote { server, route })
    }

    pub fn summary(&self, query: &Query) -> Result<Summary> {
        match self {
            Self::Local(trace) => Ok(trace.summary_of(query)?),
            Self::Remote { server, route } => server.get(&format!("{route}/summary"), &query.parameters()),
        }
    }

    pub fn functions(&self, query: &Query, limit: usize) -> Result<Functions> {
        match self {
            Self::Local(trace) => Ok(trace.functions(query, limit)?),
            Self::Remote { server, route } => server
                .get(&format!("{route}/functions"), &[query.parameters(), vec![("limit", limit.to_string())]].concat()),
        }
    }

    pub fn processes(&self) -> Result<Vec<ProcessInfo>> {
        match self {
            Self::Local(trace) => Ok(trace.processes()),
            Self::Remote { server, route } => server.get(&format!("{route}/processes"), &[]),
        }
    }

    pub fn export(&self, exporter: &Exporter, query: &Query, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Local(trace) => exporter.write(trace, query, out)?,
            Self::Remote { server, route } => {
                let parameters = [query.parameters(), vec![("format", exporter.name.into())]].concat();
                std::io::copy(&mut server.download(&format!("{route}/export"), &parameters)?, out)?;
            }
        }
        Ok(out.flush()?)
    }
}
