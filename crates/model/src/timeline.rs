//! Memory and threads over time, in equal steps.

use serde::{Deserialize, Serialize};

/// A series is `None` if the trace does not have it. Within one, a step is `None` where nothing is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Timeline {
    pub start_ns: u64,
    pub step_ns: u64,
    /// Live heap bytes. Extremes, never averages, so that a spike shows at any zoom.
    pub heap: Option<Vec<Level>>,
    pub allocations: Option<Vec<u64>>,
    /// The highest value within each step.
    pub mapped: Option<Vec<u64>>,
    /// The sample with the highest total within each step, or the last one before it.
    pub rss: Option<Vec<Option<Rss>>>,
    /// At the end of each step.
    pub rss_parts: Option<Vec<Option<RssParts>>>,
    /// The largest holders of the heap, if they were asked for.
    pub bands: Vec<Band>,
    pub samples: Option<Vec<u64>>,
    pub calls: Option<Vec<u64>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Level {
    pub min: u64,
    pub max: u64,
    /// At the end of the step.
    pub last: u64,
}

/// Resident bytes, summed over processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Rss {
    pub anonymous: u64,
    pub file: u64,
    pub recorder: u64,
    /// From formats that give only a total.
    pub unsplit: u64,
}

impl Rss {
    /// What the program would have without the recorder.
    pub fn program(self) -> u64 {
        self.anonymous.saturating_add(self.file).saturating_add(self.unsplit)
    }
}

/// Resident bytes in parts that add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RssParts {
    /// Live blocks, as far as they can be resident.
    pub heap: u64,
    /// The rest of the allocator's pages: free space and headers.
    pub allocator: u64,
    pub mappings: u64,
    pub files: u64,
    /// Stacks, global data, and whatever could not be assigned.
    pub remainder: u64,
    pub recorder: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Band {
    pub function: String,
    /// Its live bytes at the highest moment of each step. In a long range, only some steps are looked at.
    pub live: Vec<Option<u64>>,
}

/// What each thread did, in equal steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Lanes {
    pub start_ns: u64,
    pub step_ns: u64,
    /// The threads that ran most in the whole trace come first.
    pub threads: Vec<ThreadLane>,
    /// Threads of the selection that were left out to keep the answer short.
    pub omitted: u64,
}

/// Shares are percent of each step, and at least 1 where there is anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ThreadLane {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<u32>))]
    pub running: Vec<u8>,
    /// `None` if waits were not recorded.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Vec<u32>>))]
    pub blocked: Option<Vec<u8>>,
}
