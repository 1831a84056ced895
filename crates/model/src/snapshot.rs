//! What a summary says of the snapshots of the pointers between blocks, and the markers in the stacks of holders.

use serde::{Deserialize, Serialize};

pub const THREAD_LOCAL: &str = "[thread-local]";
pub const STACK: &str = "[stack]";
pub const MAPPING: &str = "[mapping]";
/// The root of the blocks that several globals reach.
pub const SHARED: &str = "[shared]";
pub const UNREACHABLE: &str = "[unreachable]";
/// Under [`UNREACHABLE`]: the blocks that nothing points to, with all that is lost with them.
pub const LOST_DIRECTLY: &str = "[lost directly]";
pub const LOST_IN_CYCLES: &str = "[lost in cycles]";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SnapshotInfo {
    pub time_ns: u64,
    pub pid: u32,
    /// How long the process stood still. `None` for a core file.
    pub pause_ns: Option<u64>,
    pub blocks: u64,
    pub bytes: u64,
    pub unreachable_bytes: u64,
    /// What the allocator keeps in free chunks, resident or not. `None` unless it is glibc's.
    pub free_bytes: Option<u64>,
}

/// Sums over each selected process's last snapshot in the range.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SnapshotTotals {
    pub bytes: u64,
    pub unreachable_bytes: u64,
    /// `None` unless the allocator is glibc's, as for `free_bytes`.
    pub duplicate_bytes: Option<u64>,
    /// `None` for a service, which does not keep it.
    pub zero_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    /// The processes that have left blocks unfreed but have no snapshot, so that the figures lack them.
    pub processes_without: u64,
    /// The processes that ran on after that snapshot and then exited, so that their later leaks are missing.
    #[serde(default)]
    pub processes_exited_since: u64,
}

/// One way from a root to blocks of some kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HolderPath {
    /// From the root on. A run of blocks of one kind has one name.
    pub names: Vec<String>,
    /// The bytes of the blocks for which it is the shortest.
    pub bytes: u64,
}
