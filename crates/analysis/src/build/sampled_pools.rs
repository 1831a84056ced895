//! Notices pools in a sampled heap, where they cannot be followed.
//!
//! A sample takes a pool and the blocks that are cut from it by separate chances. So both count, and a block that ends
//! with its pool stays live. Most programs that report blocks have no pools and are measured rightly, so the trace
//! counts as incomplete only once a reported block is seen to lie within a malloc block.

use memtrace_format::REPORTED_BLOCK;
use memtrace_model::diagnostic;

use super::live_blocks::LiveBlockTable;
use super::metadata::Metadata;

#[derive(Default)]
pub struct SampledPoolDetector {
    reported_blocks: u64,
    has_found_pool: bool,
}

impl SampledPoolDetector {
    /// A reported block has entered `table`. A search visits every block, so it is repeated ever more rarely.
    #[cold]
    pub fn note_reported_block(&mut self, table: &LiveBlockTable, sample_bytes: u64) {
        self.reported_blocks += 1;
        if self.reported_blocks.is_power_of_two() {
            self.search(table, sample_bytes);
        }
    }

    /// Looks for a pool among one process's live blocks.
    pub fn search(&mut self, table: &LiveBlockTable, sample_bytes: u64) {
        if self.reported_blocks == 0 || self.has_found_pool || !table.has_had_reported_blocks() {
            return;
        }
        let mut reported = Vec::new();
        table.for_each(|address, _| reported.extend(address.checked_sub(REPORTED_BLOCK)));
        reported.sort_unstable();
        table.for_each(|address, block| {
            // The table has scaled sizes, which exceed the true ones by at most the distance between samples.
            let min_size = block.size.saturating_sub(sample_bytes);
            let next = reported.get(reported.partition_point(|&start| start < address));
            self.has_found_pool |= next.is_some_and(|start| start - address < min_size);
        });
    }

    pub fn diagnose(&self, metadata: &mut Metadata) {
        if self.has_found_pool {
            metadata.diagnose(
                diagnostic::SAMPLED_POOLS,
                "the program reports blocks that it cuts from pools, which a sampled heap cannot follow: both count, \
                 and blocks that end with their pool seem to leak. Record every block, or build without the reports",
            );
        } else if self.reported_blocks > 0 {
            metadata.diagnose(
                diagnostic::SAMPLED_REPORTS,
                "in a sampled heap, a block that the program reports stays live until its own free is reported, even \
                 if it is part of a pool that is freed",
            );
        }
    }
}
