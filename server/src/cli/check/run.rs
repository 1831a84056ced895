//! A trace that is to be judged, or to be a baseline, and its figures.

use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use memtrace_model::api::{Query, Tree, given};
use memtrace_model::diagnostic::{Data, DiagnosticKind};
use memtrace_model::metric::{Metric, Source};
use memtrace_model::names::shell_word;
use memtrace_model::stacks::{Origin, SUPPRESSED, Stacks};
use memtrace_model::summary::Summary;
use memtrace_model::units::{Moment, Unit, counted};

use super::judgement::TraceName;
use super::options::Allowances;
use crate::cli::source::TraceSource;

/// What is wrong with a trace itself, whatever the rule that needs it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnfitTrace(pub String);

pub struct Run {
    pub source: TraceSource,
    /// Narrowed to the selection.
    pub summary: Summary,
    /// How the user can name it on a command line.
    pub name: String,
    /// The suppressions that apply to it.
    pub suppress: Option<String>,
    /// What messages call it.
    role: &'static str,
    allowances: Allowances,
}

pub struct Measurement {
    pub unit: Unit,
    pub value: i64,
    /// What suppressions took out of the value and the tree.
    pub suppressed: i64,
    /// `None` for a figure of the run as a whole, which has no stacks.
    pub tree: Option<Tree>,
}

impl Run {
    pub fn new(
        source: TraceSource,
        argument: &Path,
        role: &'static str,
        query: &Query,
        allowances: Allowances,
    ) -> Result<Self> {
        let summary = source.summary(query).context(role)?;
        let name = match &source {
            TraceSource::Remote(remote) => remote.link(""),
            TraceSource::Local(_) => shell_word(&argument.to_string_lossy()),
        };
        Ok(Self { source, summary, name, suppress: given(&query.suppress).map(String::from), role, allowances })
    }

    pub fn trace_name(&self) -> TraceName {
        TraceName { name: self.name.clone(), command: self.summary.command.clone() }
    }

    /// What a reader of its figures should know.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(cause) = self.summary.partial_run() {
            warnings.push(format!("{} covers only a part of the run: {}", self.name, cause.message));
        }
        if !self.summary.complete {
            warnings.push(format!("{} is incomplete: {}", self.name, self.losses()));
        }
        warnings
    }

    /// Refuses a trace whose figures from this data cannot be trusted, unless the user allows it.
    pub fn ensure_fit(&self, data: Data) -> Result<(), UnfitTrace> {
        let role = self.role;
        if self.summary.may_lack(data) && !self.allowances.allow_incomplete {
            let losses = self.losses();
            return Err(UnfitTrace(format!("{role} is incomplete: {losses}; fix that, or pass --allow-incomplete")));
        }
        match self.summary.describe_unsuccessful_exit() {
            Some(failure) if !self.allowances.allow_failed => {
                Err(UnfitTrace(format!("{role} {failure}: fix that, or pass --allow-failed")))
            }
            _ => Ok(()),
        }
    }

    /// The messages of the diagnostics that make it incomplete.
    fn losses(&self) -> String {
        let is_loss = |code: &str| DiagnosticKind::with_code(code).is_none_or(DiagnosticKind::loses_data);
        let losses = self.summary.diagnostics.iter().filter(|diagnostic| is_loss(&diagnostic.code));
        losses.map(|diagnostic| diagnostic.message.as_str()).collect::<Vec<_>>().join("; ")
    }

    /// Measures the query's metric.
    pub fn measure(&self, query: &Query) -> Result<Measurement> {
        let known = query.metric.as_deref().and_then(Metric::named);
        let lacking = self.summary.snapshot_totals.as_ref().map_or(0, |totals| totals.processes_without);
        ensure!(
            lacking == 0
                || known.is_none_or(|metric| metric.source() != Source::Snapshot)
                || self.allowances.allow_incomplete,
            "{} has no snapshot of {}; {}, or pass --allow-incomplete",
            self.name,
            counted(lacking, "process"),
            match self.summary.service {
                Some(_) => "record with --snapshot every=".into(),
                None => format!("{}, choose a --process", self.summary.exit_snapshot_advice()),
            }
        );
        let Some(metric) = known.filter(|metric| !metric.has_stacks()) else {
            let mut tree = self.source.tree(query)?;
            let suppressed = take_suppressed(&mut tree.stacks);
            return Ok(Measurement {
                unit: tree.metric.unit,
                value: tree.stacks.total(),
                suppressed,
                tree: Some(tree),
            });
        };
        if metric == Metric::Duration
            && let Some(cause) = self.summary.partial_run()
        {
            bail!("{} does not tell how long the program ran: {}", self.name, cause.message);
        }
        ensure!(given(&query.focus).is_none(), "{} belongs to no function; leave out --focus", metric.name());
        let value = metric.total(&self.summary).with_context(|| format!("{} has no {}", self.name, metric.name()))?;
        let value = if metric == Metric::Duration { self.selected_duration(query)?.unwrap_or(value) } else { value };
        Ok(Measurement { unit: metric.spec().unit, value: value as i64, suppressed: 0, tree: None })
    }

    /// How long the selected processes ran within the range. `None` if the whole trace is selected.
    fn selected_duration(&self, query: &Query) -> Result<Option<u64>> {
        ensure!(given(&query.thread).is_none(), "only a process has a duration; leave out --thread");
        let Some((start, end)) = self.summary.selected_span else {
            ensure!(
                given(&query.process).is_none(),
                "{} does not tell how long one process ran; leave out --process",
                self.name
            );
            return Ok(None);
        };
        ensure!(self.summary.has_real_times(), "{} has a duration only as a whole; leave out the selection", self.name);
        let parse = |moment| given(moment).map(Moment::parse).transpose().map_err(Error::msg);
        let (from, to) = (parse(&query.from)?, parse(&query.to)?);
        ensure!(
            from.is_none_or(|from| !from.counts_back) && to.is_none_or(|to| to.counts_back),
            "this range caps the duration; count --from from the start and --to from the end, as in --from 1s --to -1s"
        );
        ensure!(start < end, "nothing that is selected ran in this range of {}; widen it", self.name);
        Ok(Some(end - start))
    }

    /// Refuses `unreachable_bytes` if it lacks the leaks that followed a last snapshot. If the user allows that, it
    /// gives a warning instead. With `to`, the user has asked for an earlier moment.
    pub fn ensure_snapshots_at_exit(&self, query: &Query) -> Result<Option<String>> {
        let exited = self.summary.snapshot_totals.as_ref().map_or(0, |totals| totals.processes_exited_since);
        if exited == 0 || given(&query.to).is_some() {
            return Ok(None);
        }
        let gap = format!(
            "{} lacks what {} leaked between the last snapshot and the exit",
            self.name,
            counted(exited, "process")
        );
        let advice = self.summary.exit_snapshot_advice();
        ensure!(self.allowances.allow_incomplete, "{gap}; {advice}, or pass --allow-incomplete");
        Ok(Some(gap))
    }

    /// A link to its page with these parameters, or the command that opens its file.
    pub fn link_or_command(&self, parameters: &str) -> String {
        match &self.source {
            TraceSource::Remote(remote) => remote.link(parameters),
            TraceSource::Local(_) => format!("memtrace view {}", self.name),
        }
    }
}

/// What a figure is drawn from. One that the table of metrics does not know is an event of the trace's own.
pub fn data_of(figure: &str) -> Data {
    let Some(metric) = Metric::named(figure) else { return Data::Samples };
    match metric.source() {
        Source::Heap | Source::Pages | Source::Snapshot => Data::Heap,
        Source::Flow => Data::Flow,
        Source::Cpu | Source::Samples => Data::Samples,
        Source::Waits => Data::Waits,
        Source::PageFaults => Data::PageFaults,
        Source::Run if metric == Metric::Duration => Data::Lifetime,
        Source::Run => Data::Resident,
    }
}

/// Clears the cost under the marker of suppressed leaks, and returns it.
fn take_suppressed(stacks: &mut Stacks) -> i64 {
    let is_marker = |node: &usize| {
        let function = stacks.function_of(*node);
        stacks.nodes[*node].parent == 0 && function.origin == Origin::Marker && function.name == SUPPRESSED
    };
    let marker = (1..stacks.nodes.len()).find(is_marker);
    marker.map_or(0, |node| std::mem::take(&mut stacks.nodes[node].value))
}
