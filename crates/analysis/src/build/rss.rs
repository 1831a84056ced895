//! Turns each process's samples of RSS into entries, which hold the change since its last sample.

use memtrace_model::timeline::Rss;

use super::costs::{CostRecorder, MAX_BYTES};
use super::sites::SiteTable;
use crate::profile::{ProcessId, RssLevels, RssPart, Series, StackId, ThreadId, add_wrapping, get_or_grow};

/// What a process's anonymous resident bytes consist of.
#[derive(Clone, Copy)]
pub struct RssBreakdown {
    pub allocator: u64,
    pub direct_mappings: u64,
    pub other: u64,
}

#[derive(Default)]
struct ProcessRss {
    levels: RssLevels,
    /// Entries need a site, so RSS is recorded on this thread's empty stack.
    first_thread: Option<ThreadId>,
}

#[derive(Default)]
pub struct RssTracker {
    processes: Vec<ProcessRss>,
    /// The sums over all processes.
    levels: RssLevels,
    peak_bytes: Option<u64>,
}

impl RssTracker {
    pub fn add_thread(&mut self, process: ProcessId, thread: ThreadId) {
        get_or_grow(&mut self.processes, process.0 as usize).first_thread.get_or_insert(thread);
    }

    pub fn levels(&self) -> RssLevels {
        self.levels
    }

    /// The highest RSS of all processes together, without the recorder's part.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.peak_bytes
    }

    pub fn set_sample(&mut self, process: ProcessId, rss: Rss, sites: &mut SiteTable, costs: &mut CostRecorder) {
        let parts = [
            (RssPart::Anonymous, rss.anonymous),
            (RssPart::File, rss.file),
            (RssPart::Recorder, rss.recorder),
            (RssPart::Unsplit, rss.unsplit),
        ];
        self.set_parts(process, parts, sites, costs);
        let total = self.levels.program_bytes();
        if total > 0 {
            self.peak_bytes = self.peak_bytes.max(Some(total as u64));
        }
    }

    pub fn set_breakdown(
        &mut self,
        process: ProcessId,
        breakdown: RssBreakdown,
        sites: &mut SiteTable,
        costs: &mut CostRecorder,
    ) {
        let parts = [
            (RssPart::Allocator, breakdown.allocator),
            (RssPart::DirectMappings, breakdown.direct_mappings),
            (RssPart::OtherAnonymous, breakdown.other),
        ];
        self.set_parts(process, parts, sites, costs);
    }

    /// Sets all parts of a process that has ended to 0.
    pub fn release(&mut self, process: ProcessId, sites: &mut SiteTable, costs: &mut CostRecorder) {
        self.set_parts(process, RssPart::ALL.map(|part| (part, 0)), sites, costs);
    }

    fn set_parts<const N: usize>(
        &mut self,
        process: ProcessId,
        parts: [(RssPart, u64); N],
        sites: &mut SiteTable,
        costs: &mut CostRecorder,
    ) {
        let process = get_or_grow(&mut self.processes, process.0 as usize);
        let Some(thread) = process.first_thread else { return };
        let site = sites.intern(thread, StackId(0));
        let mut changes = parts.map(|(part, bytes)| (bytes.min(MAX_BYTES) as i64 - process.levels[part], part));
        // Decreases come first, so that no sum in between exceeds both samples.
        changes.sort_unstable();
        for (change, part) in changes.into_iter().filter(|(change, _)| *change != 0) {
            process.levels[part] += change;
            add_wrapping(&mut self.levels[part], change);
            costs.record_on_series(Series::of_rss(part), site, change);
        }
    }
}
