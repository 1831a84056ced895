//! Questions about a trace.

mod bands;
mod blocks;
mod flow;
mod lanes;
mod metric;
mod selection;
mod stacks;
mod summary;
mod timeline;
mod values;

use memtrace_model::api::{Functions, Query, Tree, given};
use memtrace_model::diff::Overlay;
use memtrace_model::function::FunctionDetail;
use memtrace_model::stacks::{Stacks, ViewerStacks};
use memtrace_model::summary::MetricInfo;
use memtrace_model::suppressions::Suppressions;
use memtrace_model::timeline::Timeline;

use crate::findings::leaks;
use crate::{Error, Result, Trace};
use metric::Metric;

pub use selection::Selection;
pub use summary::complete_summary;

/// More nodes than a screen has pixels for, and few enough for a browser to take in at once.
const VIEWER_NODES: usize = 100_000;
const VIEWER_FUNCTIONS: usize = 20_000;

fn suppressions(query: &Query) -> Result<Suppressions> {
    Suppressions::parse(given(&query.suppress).unwrap_or_default()).map_err(Error::Query)
}

impl Trace {
    /// The focus does not move the peak, so that a function has the same figure with and without it.
    pub(crate) fn values_by_site(&self, query: &Query) -> Result<(MetricInfo, Vec<i64>)> {
        let (metric, info) = metric::choose(&self.profile, query)?;
        let mut values = self.values(metric, &Selection::new(self, query)?)?;
        let in_focus = selection::sites_in_focus(&self.profile, query).unwrap_or_default();
        values.iter_mut().zip(in_focus).filter(|(_, is_in)| !is_in).for_each(|(value, _)| *value = 0);
        Ok((info, values))
    }

    /// The stacks of one metric, without those whose value is 0.
    pub fn stacks(&self, query: &Query) -> Result<(MetricInfo, Stacks)> {
        let ((info, values), suppressions) = (self.values_by_site(query)?, suppressions(query)?);
        let has_excuses = info.name == "leaked_bytes" && (query.fold == Some(true) || !suppressions.is_empty());
        let excuses = if has_excuses { leaks::excuses(&self.profile, &suppressions) } else { Vec::new() };
        Ok((info, stacks::gather(&self.profile, &values, query, &excuses)))
    }

    pub fn tree(&self, query: &Query) -> Result<Tree> {
        self.stacks(query).map(|(metric, stacks)| Tree { metric, stacks })
    }

    pub fn function(&self, query: &Query, name: &str) -> Result<FunctionDetail> {
        self.stacks(query).map(|(metric, stacks)| FunctionDetail::of(metric, &stacks, name))
    }

    /// This trace's stacks laid over the baseline's. The query names the metric.
    pub fn overlay_for_viewer(&self, baseline: &Self, query: &Query) -> Result<ViewerStacks> {
        let ((_, before), (metric, after)) = (baseline.stacks(query)?, self.stacks(query)?);
        let Overlay { stacks, sides } = Overlay::of(&before, &after).pruned(VIEWER_NODES);
        Ok(ViewerStacks { unit: metric.unit, stacks, functions: Vec::new(), function_count: 0, sides })
    }

    pub fn functions(&self, query: &Query, limit: usize) -> Result<Functions> {
        let (metric, stacks) = self.stacks(query)?;
        let mut functions = stacks.function_rows();
        functions.truncate(limit);
        Ok(Functions { metric, total: stacks.total(), functions })
    }

    pub fn stacks_for_viewer(&self, query: &Query) -> Result<ViewerStacks> {
        let (metric, stacks) = self.stacks(query)?;
        let mut functions = stacks.function_rows();
        let function_count = functions.len() as u64;
        if functions.len() > VIEWER_FUNCTIONS {
            // Those with the largest own cost stay, and of the rest those with the largest total.
            functions[VIEWER_FUNCTIONS / 2..].sort_by_key(|row| std::cmp::Reverse(row.total.unsigned_abs()));
            functions.truncate(VIEWER_FUNCTIONS);
        }
        Ok(ViewerStacks {
            unit: metric.unit,
            stacks: stacks.pruned(VIEWER_NODES).0,
            functions,
            function_count,
            sides: Vec::new(),
        })
    }

    /// At most `steps` equal steps over the selected range.
    pub fn timeline(&self, query: &Query, steps: usize) -> Result<Timeline> {
        self.timeline_with_bands(query, steps, 0)
    }

    pub fn timeline_with_bands(&self, query: &Query, steps: usize, bands: usize) -> Result<Timeline> {
        timeline::build(self, &Selection::focused(self, query)?, steps, bands)
    }
}
