//! What is worth knowing about a trace, in a sentence. `docs/findings.md` has the rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::stacks::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum), value(rename_all = "snake_case"))]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Growth,
    Leak,
    #[cfg_attr(feature = "clap", value(alias = "rss-gap"))]
    RssGap,
    Peak,
    Stall,
    Churn,
    Hot,
    /// A process was killed, and nothing was rising in it. Where something was, the finding is one of growth.
    #[cfg_attr(feature = "clap", value(help = None))]
    Killed,
    /// Much of the heap is in equal blocks, or in zeros.
    Waste,
}

impl FindingKind {
    pub const ALL: [Self; 9] = [
        Self::Growth,
        Self::Leak,
        Self::RssGap,
        Self::Peak,
        Self::Stall,
        Self::Churn,
        Self::Hot,
        Self::Killed,
        Self::Waste,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Growth => "Growing",
            Self::Leak => "Leak",
            Self::RssGap => "RSS gap",
            Self::Peak => "Peak",
            Self::Stall => "Stall",
            Self::Churn => "Churn",
            Self::Hot => "Hot",
            Self::Killed => "Killed",
            Self::Waste => "Waste",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Finding {
    pub kind: FindingKind,
    /// Empty if no function explains it.
    pub function: String,
    pub message: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The parameters of the trace's page that show it.
    pub evidence: BTreeMap<String, String>,
    /// Set where one process of several is the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<FindingProcess>,
    /// The stack that has the largest share of the cost, from the innermost frame outwards.
    #[serde(default)]
    pub stack: Vec<FindingFrame>,
    /// The memory at stake, by which findings about memory are ordered.
    #[serde(default)]
    pub bytes: Option<u64>,
    /// The kinds of the other findings that have the same cause, and are not listed apart.
    #[serde(default)]
    pub includes: Vec<FindingKind>,
    /// For growth that a snapshot has caught: the root that holds it, and then its parts, as `held_bytes` names them.
    #[serde(default)]
    pub holder: Vec<String>,
    /// For a leak: the recording took snapshots or tried to, but has none of this process.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub missed_snapshot: bool,
}

impl Finding {
    /// Without a snapshot, a block that was never freed may still have been in use, so a leak is at most a question.
    pub fn label(&self) -> &'static str {
        let is_unfreed = self.evidence.get("metric").is_some_and(|metric| metric == "leaked_bytes");
        match self.kind {
            FindingKind::Leak if is_unfreed && self.missed_snapshot => "Unfreed",
            FindingKind::Leak if is_unfreed => "Leak?",
            kind => kind.label(),
        }
    }

    /// It says only that leaks cannot be told, since the program does not clean up at its exit.
    pub fn is_untold_leak(&self) -> bool {
        self.kind == FindingKind::Leak && self.bytes.is_none()
    }

    pub fn counts_as(&self, kind: FindingKind) -> bool {
        self.kind == kind || self.includes.contains(&kind)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FindingProcess {
    pub pid: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FindingFrame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub origin: Origin,
}

/// Whether memory grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum GrowthVerdict {
    Growing,
    /// The trace has the evidence to say that nothing grows.
    Steady,
    Unknown,
}

/// A kind of finding whose absence says nothing, since the trace could not have shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Unjudged {
    pub kind: FindingKind,
    pub reason: String,
}
