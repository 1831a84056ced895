//! The memory that each process has mapped directly, and the sites that mapped it.

use std::ops::Range;

use rangemap::RangeMap;

use super::costs::CostRecorder;
use crate::profile::{ProcessId, Series, SiteId, get_or_grow};

/// Its methods panic on an empty range.
#[derive(Default)]
pub struct MappingTracker {
    by_process: Vec<RangeMap<u64, SiteId>>,
}

impl MappingTracker {
    pub fn map(&mut self, process: ProcessId, site: SiteId, pages: Range<u64>, costs: &mut CostRecorder) {
        self.unmap(process, pages.clone(), costs);
        costs.record_on_series(Series::MAPPED, site, (pages.end - pages.start) as i64);
        self.mappings_of(process).insert(pages, site);
    }

    /// Takes the bytes from the sites that mapped them. The range may cover parts of several mappings.
    pub fn unmap(&mut self, process: ProcessId, pages: Range<u64>, costs: &mut CostRecorder) {
        let mappings = self.mappings_of(process);
        for (mapped, &site) in mappings.overlapping(&pages) {
            record_removal(site, mapped.start.max(pages.start)..mapped.end.min(pages.end), costs);
        }
        mappings.remove(pages);
    }

    /// Removes all mappings of a process that has ended.
    pub fn release(&mut self, process: ProcessId, costs: &mut CostRecorder) {
        for (pages, site) in std::mem::take(self.mappings_of(process)) {
            record_removal(site, pages, costs);
        }
    }

    fn mappings_of(&mut self, process: ProcessId) -> &mut RangeMap<u64, SiteId> {
        get_or_grow(&mut self.by_process, process.0 as usize)
    }
}

fn record_removal(site: SiteId, pages: Range<u64>, costs: &mut CostRecorder) {
    costs.record_on_series(Series::MAPPED, site, ((pages.end - pages.start) as i64).wrapping_neg());
}
