//! `memtrace check`: pass, fail with the culprit, or "cannot judge".

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error, Result, bail, ensure};
use clap::Args;
use memtrace_analysis::ReadMode;
use memtrace_client::{DEFAULT_SERVER, Server};
use memtrace_model::api::{self, Query, TracePage, Tree, given};
use memtrace_model::diff::Diff;
use memtrace_model::limit::Limit;
use memtrace_model::names::shell_word;
use memtrace_model::stacks::StacksBuilder;
use memtrace_model::summary::{Diagnostic, Summary};
use memtrace_model::units::Unit;

use super::diff::{describe_change, heading, row, rows};
use super::narrowing::Narrowing;
use super::report::print;
use super::source::{Source, as_link, check_focus};

#[derive(Args)]
pub struct CheckOptions {
    /// A file, - for standard input, or the link of an uploaded trace
    trace: PathBuf,
    /// A metric, peak_rss_bytes or duration_ns, and its limit: absolute as 1MB, or over the baseline as +1MB or +10%
    #[arg(long, required = true, value_name = "FIGURE=LIMIT", value_parser = Limit::parse)]
    max: Vec<Limit>,
    /// A file, a link, or branch:NAME for the project's latest other trace with that branch label
    #[arg(long, value_name = "TRACE")]
    baseline: Option<PathBuf>,
    /// Judge a run that failed or died of a signal too
    #[arg(long)]
    allow_failed: bool,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Where to look for a branch's trace, unless TRACE is a link
    #[arg(long, value_name = "URL", env = "MEMTRACE_SERVER", default_value = DEFAULT_SERVER)]
    server: String,
    /// The project of that trace [default: the linked trace's, the token's own, or default]
    #[arg(long, value_name = "NAME", env = "MEMTRACE_PROJECT")]
    project: Option<String>,
    /// A further label that the branch's trace must have; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE")]
    labels: Vec<String>,
}

struct Side {
    source: Source,
    summary: Summary,
    /// How the user can name it.
    name: String,
}

/// A figure's value, and for a metric its stacks.
type Reading = (Unit, i64, Option<Tree>);

impl Side {
    fn new(source: Source, argument: &Path, role: &str, query: &Query, options: &CheckOptions) -> Result<Self> {
        let summary = source.summary(query).with_context(|| role.to_owned())?;
        if let Some(flaw) = summary.flaw(options.allow_failed) {
            let causes: Vec<_> = summary.diagnostics.iter().map(|it| it.message.as_str()).collect();
            bail!(
                "{role} {flaw}: {}",
                if summary.complete { "fix that, or pass --allow-failed".into() } else { causes.join("; ") }
            );
        }
        let name = match &source {
            Source::Remote { server, id } => format!("{}/traces/{id}", server.url()),
            Source::Local(_) => shell_word(&argument.to_string_lossy()),
        };
        Ok(Self { source, summary, name })
    }

    fn read(&self, query: &Query) -> Result<Reading> {
        let figure = query.metric.as_deref().unwrap_or_default();
        let (unit, value) = match figure {
            "peak_rss_bytes" => (Unit::Bytes, self.summary.peak_rss_bytes),
            "duration_ns" => match self.summary.partial_run() {
                Some(cause) => bail!("{} does not tell how long the program ran: {}", self.name, cause.message),
                None => (Unit::Nanoseconds, Some(self.summary.duration_ns).filter(|&time| time > 0)),
            },
            _ => return self.source.tree(query).map(|tree| (tree.metric.unit, tree.stacks.total(), Some(tree))),
        };
        ensure!(given(&query.focus).is_none(), "{figure} belongs to no function; leave out --focus");
        Ok((unit, value.with_context(|| format!("{} has no {figure}", self.name))? as i64, None))
    }
}

fn latest_of_branch(branch: &str, candidate: &Source, options: &CheckOptions) -> Result<Source> {
    let (server, own) = match candidate {
        Source::Remote { server, id } => {
            (Server::linked(server.url())?, Some(server.get::<api::Trace>(&format!("traces/{id}"), &[])?))
        }
        Source::Local(_) => (Server::chosen(&options.server)?, None),
    };
    let project = server.project(options.project.clone().or(own.as_ref().map(|own| own.project.clone())))?;
    let mut parameters =
        vec![("project", project.clone()), ("label", format!("branch={branch}")), ("limit", "2".into())];
    parameters.extend(options.labels.iter().map(|label| ("label", label.clone())));
    let page: TracePage = server.get("traces", &parameters)?;
    let latest = page.traces.into_iter().find(|trace| own.as_ref().is_none_or(|own| own.id != trace.id));
    let missing = || format!("the project {project:?} has no other trace of the branch {branch:?}; upload one first");
    Source::on(server, &latest.with_context(missing)?.id)
}

fn open_baseline(argument: &Path, candidate: &Side, query: &Query, options: &CheckOptions) -> Result<Side> {
    let source = match argument.to_str().and_then(|text| text.strip_prefix("branch:")) {
        Some(branch) => latest_of_branch(branch, &candidate.source, options)?,
        None if as_link(argument).is_none() && argument != Path::new("-") && !argument.exists() => {
            bail!("there is no file {0}; for a branch's latest trace, write --baseline branch:{0}", argument.display())
        }
        None => Source::open(argument, ReadMode::for_query(query))?,
    };
    Side::new(source, argument, "the baseline", query, options)
}

/// Where to look at a failure.
fn way_on(candidate: &Side, baseline: Option<&Side>, query: &Query) -> Result<String> {
    let parameters = serde_urlencoded::to_string(Query { fold: None, ..query.clone() }.parameters())?;
    Ok(match (baseline.map(|side| (&side.source, &side.name)), &candidate.source) {
        (None, Source::Remote { .. }) => format!("See: {}?{parameters}", candidate.name),
        (None, Source::Local(_)) => format!("See: memtrace view {}", candidate.name),
        (Some((Source::Remote { server: other, id: before }, _)), Source::Remote { server, id })
            if server.url() == other.url() =>
        {
            format!("Compare: {}/compare?before={before}&after={id}&{parameters}", server.url())
        }
        (Some((Source::Local(_), name)), Source::Local(_)) => {
            format!("Compare: memtrace view {} --baseline {name}", candidate.name)
        }
        (Some((_, name)), _) => {
            format!("Compare: memtrace diff {name} {}   (with both on one server, this is a link)", candidate.name)
        }
    })
}

/// Adds the verdict to `lines`, and returns whether it is a pass.
fn judge(
    limit: &Limit,
    candidate: &Side,
    baseline: Option<&Side>,
    query: &Query,
    lines: &mut Vec<String>,
) -> Result<bool> {
    let query = Query { metric: Some(limit.figure.clone()), fold: Some(true), ..query.clone() };
    let (unit, value, tree) = candidate.read(&query)?;
    let baseline = baseline.filter(|_| limit.is_relative());
    let base = baseline.map(|side| side.read(&query).context("the baseline")).transpose()?;
    let base_value = base.as_ref().map(|(_, value, _)| *value);
    ensure!(base.as_ref().is_none_or(|(other, ..)| *other == unit), "the two traces measure it in different units");
    // A misspelt name would otherwise pass for good, and so would one that a side has no frames for.
    if value == 0 && base_value.unwrap_or(0) == 0 {
        check_focus(&[(&candidate.source, &candidate.summary)], &query)?;
    }
    let unequal = baseline.and_then(|side| Diff::unequal_names([&side.summary, &candidate.summary]));
    if let Some(doubt) = unequal.as_ref().filter(|_| given(&query.focus).is_some()) {
        bail!("{doubt}");
    }

    let passes = i128::from(value) <= limit.highest(unit, base_value).map_err(Error::msg)?;
    let figures = base_value.map_or(unit.format(value), |before| describe_change(unit, before, value));
    let is_estimate = tree.as_ref().is_some_and(|tree| tree.metric.label.ends_with("estimated"));
    let (verdict, note) = (if passes { "pass" } else { "FAIL" }, if is_estimate { ", estimated" } else { "" });
    lines.push(format!("{verdict}  {}: {figures}{note}; the limit is {}", limit.figure, limit.amount));
    let Some(after) = tree.filter(|_| !passes) else { return Ok(passes) };

    let nothing = || Tree { metric: after.metric.clone(), stacks: StacksBuilder::default().finish() };
    let before = base.and_then(|(.., tree)| tree).unwrap_or_else(nothing);
    let culprits = Diff::of(&[before, after], [&candidate.summary; 2]).map_err(Error::msg)?.culprits;
    match baseline {
        Some(_) => lines.extend([heading("Culprit")].into_iter().chain(rows(unit, &culprits))),
        None => lines.extend(culprits.iter().map(|culprit| row(&[unit.format(culprit.after)], culprit))),
    }
    lines.extend(unequal.map(|doubt| format!("! {doubt}")));
    lines.push(way_on(candidate, baseline, &query)?);
    Ok(false)
}

fn judge_all(options: &CheckOptions, lines: &mut Vec<String>) -> Result<bool> {
    let query = options.narrowing.query(&options.trace)?;
    let source = Source::open(&options.trace, ReadMode::for_query(&query))?;
    let candidate = Side::new(source, &options.trace, "the trace", &query, options)?;
    let open = |argument: &PathBuf| open_baseline(argument, &candidate, &query, options);
    let baseline = options.baseline.as_ref().map(open).transpose()?;
    if let Some(Side { name, summary, .. }) = &baseline {
        lines.push(format!("Baseline: {name}  {}", summary.command.as_deref().unwrap_or_default()));
    }
    for side in [&candidate].into_iter().chain(&baseline) {
        let note = |cause: &Diagnostic| format!("! {} covers only a part of the run: {}", side.name, cause.message);
        lines.extend(side.summary.partial_run().map(note));
    }
    options.max.iter().try_fold(true, |all, limit| {
        let passes = judge(limit, &candidate, baseline.as_ref(), &query, lines);
        Ok(passes.with_context(|| format!("{}={}", limit.figure, limit.amount))? && all)
    })
}

pub fn run(options: &CheckOptions) -> Result<ExitCode> {
    let mut lines = Vec::new();
    let passes = judge_all(options, &mut lines).context("cannot judge")?;
    print(&lines)?;
    Ok(ExitCode::from(u8::from(!passes)))
}
