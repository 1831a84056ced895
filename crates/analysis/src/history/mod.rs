//! The ledger in order, for questions about a time range.
//!
//! Entries are stored in compressed blocks, each with a [`Span`] that sums it up. Now and then a checkpoint stores all
//! totals, or all live blocks; the gap to the next grows with its size, so checkpoints cost a fixed share of the
//! index. The state at any position is then a checkpoint plus a bounded replay.

mod block;
mod checkpoint;
mod reader;
mod span;
mod tracks;
mod writer;

use crate::profile::SiteId;

pub use reader::History;
pub use span::{Gauges, Span};
pub use tracks::{Chunk, Lane, Slice};
pub use writer::HistoryWriter;

/// Small enough that a timeline can decode one block for each of its steps.
pub const BLOCK_ENTRIES: u64 = if cfg!(test) { 16 } else { 1 << 14 };

#[derive(Clone, Copy, Debug)]
pub struct LiveBlock {
    pub site: SiteId,
    pub size: u64,
    /// The tick of its allocation.
    pub birth: u64,
}

/// A place between two entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    /// The number of entries before it.
    pub position: u64,
    /// Of the entry that follows.
    pub time_ns: u64,
    pub tick: u64,
}
