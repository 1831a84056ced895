//! Finds the trace that `--baseline` names.

use anyhow::{Context, Result, ensure};
use memtrace_analysis::ReadMode;
use memtrace_client::Server;
use memtrace_model::api::{self, Query, TracePage};

use super::options::CheckOptions;
use super::run::Run;
use crate::cli::input::{TracePaths, is_stdin};
use crate::cli::query::as_link;
use crate::cli::source::{RemoteTrace, TraceSource};

pub fn open_baseline(options: &CheckOptions, candidate: &Run, query: &Query, mode: ReadMode) -> Result<Option<Run>> {
    let Some(argument) = &options.baseline else { return Ok(None) };
    options.selection.check_baseline(argument, query)?;
    let source = if let Some(branch) = argument.to_str().and_then(|text| text.strip_prefix("branch:")) {
        TraceSource::Remote(latest_of_branch(branch, &candidate.source, options)?)
    } else {
        ensure!(
            as_link(argument).is_some() || is_stdin(argument) || argument.exists(),
            "there is no file {0}; for a branch's latest trace, write --baseline branch:{0}",
            argument.display()
        );
        TraceSource::open(TracePaths(&[argument.into()]), mode)?
    };
    Run::new(source, argument, "the baseline", query, options.allowances).map(Some)
}

/// An uploaded candidate says which server and project to look in, and is not its own baseline.
fn latest_of_branch(branch: &str, candidate: &TraceSource, options: &CheckOptions) -> Result<RemoteTrace> {
    let (server, uploaded) = match candidate {
        TraceSource::Remote(RemoteTrace { server, id, scope: None }) => {
            let uploaded: api::Trace = server.get(&format!("traces/{id}"), &[])?;
            (Server::linked(server.url())?, Some(uploaded))
        }
        _ => (Server::chosen(&options.server)?, None),
    };
    let project = server.project(options.project.clone().or(uploaded.as_ref().map(|trace| trace.project.clone())))?;
    let mut parameters =
        vec![("project", project.clone()), ("label", format!("branch={branch}")), ("limit", "2".into())];
    parameters.extend(options.labels.iter().map(|label| ("label", label.clone())));
    let page: TracePage = server.get("traces", &parameters)?;

    let candidate_id = uploaded.as_ref().map(|trace| &trace.id);
    let latest = page.traces.iter().find(|trace| Some(&trace.id) != candidate_id).with_context(|| {
        format!("the project {project:?} has no other trace of the branch {branch:?}; upload one first")
    })?;
    RemoteTrace::when_ready(server, &latest.id)
}
