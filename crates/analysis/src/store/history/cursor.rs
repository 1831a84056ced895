//! Places in the history.

use std::ops::Range;

use crate::profile::Entry;

/// The entries in one batch. They are few enough that a timeline can decode one batch for each of its steps.
pub const BATCH_ENTRIES: u64 = if cfg!(test) { 16 } else { 1 << 14 };

/// A place between two entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    /// The number of entries before it.
    pub position: u64,
    /// The time of the entry that follows.
    pub time_ns: u64,
    /// The number of that time among the trace's distinct times.
    pub tick: u64,
}

impl Cursor {
    /// The tick at which the block that `entry` ends was allocated, where `entry` is the one that follows.
    #[inline]
    pub fn birth_tick_of(self, entry: &Entry) -> u64 {
        self.tick - entry.age
    }

    /// The number of the batch that holds the entry that follows.
    pub(super) fn batch_number(self) -> i64 {
        (self.position / BATCH_ENTRIES) as i64
    }

    /// The positions of the batch that starts here.
    pub fn batch_positions(self) -> Range<u64> {
        self.position..self.position + BATCH_ENTRIES
    }
}
