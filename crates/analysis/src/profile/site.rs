//! Where costs arise: threads, and the stacks that they run.

use memtrace_format::{ProcessId, StackId, ThreadId};

use super::code::SourceFrame;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SiteId(pub u32);

/// What costs are recorded on: one stack of one thread.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Site {
    pub thread: ThreadId,
    pub stack: StackId,
}

/// A thread of one program image. After an exec, the same `tid` has a new row.
#[derive(Clone, Default)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
}

impl Thread {
    /// The kernel cuts a thread's name to this many bytes.
    pub const MAX_COMM_BYTES: usize = 15;

    /// Whether a filter has its id or its name.
    pub fn is_named_by(&self, filter: &str) -> bool {
        filter == self.name || filter.parse() == Ok(self.tid)
    }
}

/// The frame of the user's code that a site's cost is attributed to.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Attribution {
    pub frame: SourceFrame,
    /// The id of the wrapper function that it called, or 0.
    pub wrapper: u32,
}
