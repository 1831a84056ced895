//! The comparison of two traces, whose stacks are matched function by function.

mod change;
mod changed_line;
mod culprits;
mod matching;
mod overlay;

use serde::{Deserialize, Serialize};

use crate::api::Tree;
use crate::metric::{Aggregation, Metric, Source};
use crate::names::file_name;
use crate::service::ServiceRange;
use crate::stacks::Stacks;
use crate::summary::{MetricInfo, Summary, SymbolStatus};
use crate::units::counted;

pub use change::Change;
pub use overlay::Overlay;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Diff {
    pub metric: MetricInfo,
    pub before: i64,
    pub after: i64,
    /// Those whose inclusive cost changed, the largest change first.
    pub functions: Vec<Change>,
    /// The functions that explain most of the increase, past wrappers, with the cost that they are blamed for
    /// and the line at which that has risen most.
    pub culprits: Vec<Change>,
    /// Reasons to doubt the comparison.
    pub warnings: Vec<String>,
}

impl Diff {
    /// Each pair holds the trace before, then the trace after.
    pub fn of(trees: &[Tree; 2], summaries: [&Summary; 2]) -> Result<Self, String> {
        let [before, after] = trees;
        if before.metric.unit != after.metric.unit {
            return Err(format!("the two traces measure {} in different units", after.metric.name));
        }
        let mut warnings = Vec::new();
        for (summary, side) in summaries.into_iter().zip(["before", "after"]) {
            warnings.extend(caveats(summary, &after.metric).map(|caveat| format!("the trace {side} {caveat}")));
        }
        if before.metric.is_at_peak != after.metric.is_at_peak {
            let side = if before.metric.is_at_peak { "before" } else { "after" };
            warnings.push(format!(
                "only the trace {side} is read at its peak, and the other at its end; choose one moment with --to"
            ));
        }
        warnings.extend(Self::inlining_mismatch(summaries));

        let scaled = Self::scaled_baseline(&before.stacks, &after.metric.name, summaries);
        warnings.extend(scaled.as_ref().map(|(_, note)| note.clone()));
        let before = scaled.as_ref().map_or(&before.stacks, |(stacks, _)| stacks);

        let (overlay, traces) = Overlay::with_traces(before, &after.stacks);
        Ok(Self {
            metric: after.metric.clone(),
            before: before.total(),
            after: after.stacks.total(),
            functions: change::changed_functions(&overlay),
            culprits: culprits::find_culprits(&overlay, &traces),
            warnings,
        })
    }

    /// Two selections of a service differ in their number of instances and in their length, which says nothing of the
    /// program. So the stacks before are scaled to those of the other, with a note. `None` if there is no need.
    pub fn scaled_baseline(stacks: &Stacks, metric: &str, summaries: [&Summary; 2]) -> Option<(Stacks, String)> {
        let (before, after) = summaries[0].service.as_ref().zip(summaries[1].service.as_ref())?;
        let is_level = Metric::named(metric).is_some_and(|metric| metric.spec().aggregation == Aggregation::Level);
        let size_of =
            |range: &ServiceRange| range.instance_seconds / if is_level { range.recorded_seconds } else { 1.0 };
        let factor = size_of(after) / size_of(before);
        if !factor.is_normal() || (factor - 1.0).abs() < 0.005 {
            return None;
        }
        let mut scaled = stacks.clone();
        scaled.nodes.iter_mut().for_each(|node| node.value = (node.value as f64 * factor).round() as i64);
        let measure = if is_level { "as many instances" } else { "as much recorded time" };
        Some((
            scaled,
            format!("the figures before are multiplied by {factor:.3}, to stand for {measure} as those after"),
        ))
    }

    /// A warning if only one of the traces has inlined frames for some module. The cost of those frames then seems to
    /// have moved from their callers.
    pub fn inlining_mismatch([before, after]: [&Summary; 2]) -> Option<String> {
        let (side, module) = match module_without_lines(before, after) {
            Some(module) => ("after", module),
            None => ("before", module_without_lines(after, before)?),
        };
        Some(format!(
            "only the trace {side} has inlined frames for {module}, so a cost may be blamed on the wrong function; \
             keep each build's binary and debug files, or upload each trace before the next build"
        ))
    }

    /// The first metric that both traces have.
    pub fn default_metric([before, after]: [&Summary; 2]) -> Result<String, String> {
        let shared = after.metrics.iter().find(|metric| before.metrics.iter().any(|other| other.name == metric.name));
        shared.map(|metric| metric.name.clone()).ok_or_else(|| "the two traces have no metric in common".into())
    }
}

/// The file name of a module that has no lines in `summary`, but has them in `other`.
fn module_without_lines<'a>(summary: &'a Summary, other: &Summary) -> Option<&'a str> {
    let has_lines = |summary: &Summary, name: &str| {
        summary.modules.iter().any(|module| module.symbols == SymbolStatus::Lines && file_name(&module.path) == name)
    };
    let mut names = summary.modules.iter().map(|module| file_name(&module.path));
    names.find(|name| !has_lines(summary, name) && has_lines(other, name))
}

/// What makes this trace hard to compare. Each completes a sentence that begins with "the trace".
fn caveats(summary: &Summary, metric: &MetricInfo) -> impl Iterator<Item = String> + use<> {
    let has_few_names = summary.named_share() < 0.5;
    // A range of a service is always a part of a run, and is scaled to the other.
    let partial_run = summary.partial_run().filter(|_| summary.service.is_none());
    let metric = Metric::named(&metric.name);
    let is_of_snapshots = metric.is_some_and(|metric| metric.source() == Source::Snapshot);
    let snapshots = summary.snapshot_totals.clone().filter(|_| is_of_snapshots).unwrap_or_default();
    let (without, exited) = (snapshots.processes_without, snapshots.processes_exited_since);
    let caveats = [
        summary.flaw(),
        partial_run.map(|cause| format!("covers only a part of the run: {}", cause.message)),
        (without > 0).then(|| format!("has no snapshot of {}", counted(without, "process"))),
        (exited > 0 && metric == Some(Metric::UnreachableBytes)).then(|| {
            format!("lacks what {} leaked between the last snapshot and the exit", counted(exited, "process"))
        }),
        summary.estimated.then(|| "has estimated heap figures, so small differences are noise".into()),
        has_few_names.then(|| "has few function names, and addresses match only within one build".into()),
    ];
    caveats.into_iter().flatten()
}
