//! Two traces' stacks, matched by function name.

mod overlay;

use serde::{Deserialize, Serialize};

use crate::api::Tree;
use crate::names::file_name;
use crate::stacks::Origin;
use crate::summary::{MetricInfo, Summary, SymbolStatus};

pub use overlay::Overlay;

const SIDES: [&str; 2] = ["before", "after"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Diff {
    pub metric: MetricInfo,
    pub before: i64,
    pub after: i64,
    /// Those whose inclusive cost changed, the largest change first.
    pub functions: Vec<Change>,
    /// The functions that explain most of the increase, past wrappers, with the cost that they are blamed for.
    pub culprits: Vec<Change>,
    /// Reasons to doubt the comparison.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Change {
    pub function: String,
    pub before: i64,
    pub after: i64,
    pub origin: Origin,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Change {
    pub fn difference(&self) -> i64 {
        self.after.saturating_sub(self.before)
    }
}

impl Diff {
    /// Each pair is before, then after.
    pub fn of(trees: &[Tree; 2], summaries: [&Summary; 2]) -> Result<Self, String> {
        let [before, after] = trees;
        if before.metric.unit != after.metric.unit {
            return Err(format!("the two traces measure {} in different units", after.metric.name));
        }
        let overlay = Overlay::of(&before.stacks, &after.stacks);
        Ok(Self {
            metric: after.metric.clone(),
            before: before.stacks.total(),
            after: after.stacks.total(),
            functions: overlay.changes(),
            culprits: overlay.culprits(),
            warnings: summaries.into_iter().zip(SIDES).flat_map(doubts).chain(Self::unequal_names(summaries)).collect(),
        })
    }

    /// Where only one side has inlined frames, their cost seems to have moved from their callers.
    pub fn unequal_names(summaries: [&Summary; 2]) -> Option<String> {
        let with_lines = |summary: &'_ Summary, name: &str| {
            summary.modules.iter().any(|it| it.symbols == SymbolStatus::Lines && file_name(&it.path) == name)
        };
        (0..2).find_map(|side| {
            let mut names = summaries[side].modules.iter().map(|module| file_name(&module.path));
            let name =
                names.find(|name| !with_lines(summaries[side], name) && with_lines(summaries[1 - side], name))?;
            Some(format!(
                "only the trace {} has inlined frames for {name}, so a cost may be blamed on the wrong function; \
                 keep each build's binary and debug files, or upload each trace before the next build",
                SIDES[1 - side]
            ))
        })
    }

    /// The first metric that both have.
    pub fn default_metric([before, after]: [&Summary; 2]) -> Result<String, String> {
        let shared = after.metrics.iter().find(|metric| before.metrics.iter().any(|other| other.name == metric.name));
        shared.map(|metric| metric.name.clone()).ok_or_else(|| "the two traces have no metric in common".into())
    }
}

fn doubts((summary, side): (&Summary, &str)) -> impl Iterator<Item = String> {
    let all = [
        summary.flaw(false),
        summary.estimated.then(|| "has estimated heap figures, so small differences are noise".into()),
        (summary.named_share() < 0.5)
            .then(|| "has few function names, and addresses match only within one build".into()),
    ];
    all.into_iter().flatten().map(move |doubt| format!("the trace {side} {doubt}"))
}
