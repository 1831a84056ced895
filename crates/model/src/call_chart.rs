//! Calls in the order of time, in as much detail as a chart of some width can show.

use serde::{Deserialize, Serialize};

use crate::stacks::Function;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CallChart {
    pub functions: Vec<Function>,
    pub threads: Vec<ThreadCalls>,
    pub omitted_threads: u64,
    /// Whether calls below the last row were left out.
    pub is_cut: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ThreadCalls {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// By depth, and each in order.
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<Vec<Vec<Option<u64>>>>))]
    pub rows: Vec<Vec<Run>>,
}

/// One call, or several that are too short to tell apart: start, end, the index of their function if they are known to
/// share one, and the number of calls. A function that was entered before tracing began counts none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run(pub u64, pub u64, pub Option<u32>, pub u64);
