//! A trace that is fit to be judged, or to be a baseline, and its figures.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use memtrace_model::api::{Query, Tree, given};
use memtrace_model::metric::Metric;
use memtrace_model::names::shell_word;
use memtrace_model::summary::Summary;
use memtrace_model::units::Unit;

use crate::cli::source::TraceSource;

pub struct Run {
    pub source: TraceSource,
    /// Narrowed to the selection.
    pub summary: Summary,
    /// How the user can name it on a command line.
    pub name: String,
}

pub struct Measurement {
    pub unit: Unit,
    pub value: i64,
    /// `None` for a figure of the run as a whole, which has no stacks.
    pub tree: Option<Tree>,
}

impl Run {
    /// Refuses a trace whose figures cannot be trusted. `role` is what messages call it.
    pub fn new(source: TraceSource, argument: &Path, role: &str, query: &Query, allow_failed: bool) -> Result<Self> {
        let summary = source.summary(query).with_context(|| role.to_owned())?;
        if let Some(flaw) = summary.flaw(allow_failed) {
            let causes: Vec<_> = summary.diagnostics.iter().map(|diagnostic| diagnostic.message.as_str()).collect();
            let details = if summary.complete { "fix that, or pass --allow-failed".into() } else { causes.join("; ") };
            bail!("{role} {flaw}: {details}");
        }
        let name = match &source {
            TraceSource::Remote(remote) => remote.link(),
            TraceSource::Local(_) => shell_word(&argument.to_string_lossy()),
        };
        Ok(Self { source, summary, name })
    }

    /// Measures the query's metric.
    pub fn measure(&self, query: &Query) -> Result<Measurement> {
        let known = query.metric.as_deref().and_then(Metric::named);
        let Some(metric) = known.filter(|metric| !metric.has_stacks()) else {
            let tree = self.source.tree(query)?;
            return Ok(Measurement { unit: tree.metric.unit, value: tree.stacks.total(), tree: Some(tree) });
        };
        if metric == Metric::Duration
            && let Some(cause) = self.summary.partial_run()
        {
            bail!("{} does not tell how long the program ran: {}", self.name, cause.message);
        }
        ensure!(given(&query.focus).is_none(), "{} belongs to no function; leave out --focus", metric.name());
        let value = metric.total(&self.summary).with_context(|| format!("{} has no {}", self.name, metric.name()))?;
        Ok(Measurement { unit: metric.spec().unit, value: value as i64, tree: None })
    }
}
