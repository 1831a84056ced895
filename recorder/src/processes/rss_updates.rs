//! What the merge learns of processes' memory between two samples of RSS.

use memtrace_format::ProcessId;

use crate::procfs::MemoryStatus;

/// The figures that a process has sent just before the end of its program.
pub struct LastStatus {
    pub memory: MemoryStatus,
    pub is_before_exec: bool,
}

/// It waits in the process table for the source of RSS.
#[derive(Default)]
pub struct RssUpdates {
    /// From the ring that is being read. It must be in the file before that ring's process ends.
    pub last_status: Option<LastStatus>,
    /// The processes whose heap views have ended.
    pub ended: Vec<ProcessId>,
}
