//! How much of a process's heap is in blocks that it reports itself, which decides whose their pages are.

use memtrace_format::REPORTED_BLOCK;

use super::live_blocks::LiveBlockTable;

/// A count visits every block, so it is repeated only when the heap has changed by this fraction.
const MIN_CHANGE_DIVISOR: u64 = 16;

/// The result of one count in one process.
#[derive(Clone, Copy, Default)]
pub struct ReportedBytes {
    /// What is left of the malloc blocks in which a reported block lies.
    pub pool_bytes: u64,
    pub reported_bytes: u64,
    /// The whole live heap at the time.
    pub live_bytes: u64,
}

impl ReportedBytes {
    pub fn is_outdated(&self, table: &LiveBlockTable, pool_bytes: u64) -> bool {
        let change = self.live_bytes.abs_diff(table.live_bytes() as u64).max(self.pool_bytes.abs_diff(pool_bytes));
        table.has_had_reported_blocks() && change > self.live_bytes / MIN_CHANGE_DIVISOR
    }

    pub fn count(table: &LiveBlockTable, pool_bytes: u64) -> Self {
        let mut reported_bytes: u64 = 0;
        table.for_each(|address, block| {
            if address & REPORTED_BLOCK != 0 {
                reported_bytes = reported_bytes.saturating_add(block.size);
            }
        });
        Self { pool_bytes, reported_bytes, live_bytes: table.live_bytes() as u64 }
    }
}
