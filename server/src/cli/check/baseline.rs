//! Finds the trace that `--baseline` names.

use anyhow::{Result, bail, ensure};
use memtrace_analysis::ReadMode;
use memtrace_client::Server;
use memtrace_model::api::{self, Query, TracePage};
use memtrace_model::summary::Summary;

use super::options::CheckOptions;
use super::run::Run;
use crate::cli::input::{TracePaths, is_stdin};
use crate::cli::query::as_link;
use crate::cli::source::{RemoteTrace, TraceSource};

/// The candidate may be among a branch's latest traces several times, with different labels.
const MAX_LISTED_TRACES: usize = 20;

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

/// An uploaded candidate says which server and project to look in. No candidate is its own baseline.
fn latest_of_branch(branch: &str, candidate: &TraceSource, options: &CheckOptions) -> Result<RemoteTrace> {
    let (server, uploaded) = match candidate {
        TraceSource::Remote(RemoteTrace { server, id, scope: None }) => {
            let uploaded: api::Trace = server.get(&format!("traces/{id}"), &[])?;
            (Server::linked(server.url())?, Some(uploaded))
        }
        _ => (Server::chosen(&options.server)?, None),
    };
    let project = server.project(options.project.clone().or(uploaded.as_ref().map(|trace| trace.project.clone())))?;
    let mut parameters = vec![
        ("project", project.clone()),
        ("label", format!("branch={branch}")),
        ("limit", MAX_LISTED_TRACES.to_string()),
    ];
    parameters.extend(options.labels.iter().map(|label| ("label", label.clone())));
    let page: TracePage = server.get("traces", &parameters)?;

    let is_candidate = |trace: &api::Trace| match candidate {
        TraceSource::Local(file) => anyhow::Ok(is_same_run(file.summary(), &server.summary_when_ready(&trace.id)?)),
        TraceSource::Remote(_) => Ok(uploaded.as_ref().is_some_and(|uploaded| uploaded.id == trace.id)),
    };
    for trace in &page.traces {
        if !is_candidate(trace)? {
            return RemoteTrace::when_ready(server, &trace.id);
        }
    }
    bail!("the project {project:?} has no other trace of the branch {branch:?}; upload one first")
}

/// A run is known by its exact duration. Without times, two runs of a deterministic program give the same file, and one
/// is a valid baseline for the other.
fn is_same_run(file: &Summary, upload: &Summary) -> bool {
    let peak_of = |summary: &Summary| summary.heap.as_ref().map(|heap| heap.peak_bytes);
    file.has_real_times()
        && file.duration_ns > 0
        && file.duration_ns == upload.duration_ns
        && file.command == upload.command
        && file.header == upload.header
        && peak_of(file) == peak_of(upload)
}
