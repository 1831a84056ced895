//! What is worth knowing about a trace, in a sentence. `docs/findings.md` has the rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Growth,
    Leak,
    RssGap,
    Peak,
    Stall,
    Churn,
    Hot,
}

impl FindingKind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Growth => "Growing",
            Self::Leak => "Leak",
            Self::RssGap => "RSS gap",
            Self::Peak => "Peak",
            Self::Stall => "Stall",
            Self::Churn => "Churn",
            Self::Hot => "Hot",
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
}
