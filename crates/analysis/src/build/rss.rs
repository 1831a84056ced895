//! Turns each process's samples of RSS and PSS into entries, which hold the change since its last sample.

use std::collections::BTreeSet;

use memtrace_model::timeline::Rss;

use super::costs::{CostRecorder, MAX_BYTES};
use super::heap::HeapTracker;
use super::live_blocks::LiveBlockTable;
use super::reported_bytes::ReportedBytes;
use super::sites::SiteTable;
use crate::findings::{ProcessSample, RssGaps};
use crate::profile::{
    Gauges, ProcessId, ProcessPeaks, RssLevels, RssPart, Series, SiteId, StackId, ThreadId, add_wrapping, get_or_grow,
};

/// What a process's anonymous resident bytes consist of.
#[derive(Clone, Copy, Default)]
pub struct RssBreakdown {
    pub allocator: u64,
    pub direct_mappings: u64,
    pub other: u64,
}

#[derive(Default)]
struct ProcessRss {
    levels: RssLevels,
    peaks: ProcessPeaks,
    /// Entries need a site, so RSS is recorded on this thread's empty stack.
    first_thread: Option<ThreadId>,
    /// As the recorder has given it.
    breakdown: RssBreakdown,
    /// The sites that have most of its direct mappings' resident bytes. Older recordings do not tell.
    resident_mappings: Vec<(SiteId, u64)>,
    /// For a forked child: the most that its parent's heap can take of its pages.
    inherited_heap_bytes: Option<u64>,
    reported: ReportedBytes,
}

impl ProcessRss {
    /// The recorder's breakdown, corrected by what only the blocks tell. An inherited heap is not free space, and
    /// reported blocks for which the allocator's pages have no room lie in global data.
    fn corrected_breakdown(&self) -> [(RssPart, u64); 4] {
        let RssBreakdown { allocator, direct_mappings, other } = self.breakdown;
        let ReportedBytes { pool_bytes, reported_bytes, live_bytes } = self.reported;
        let inherited = self.inherited_heap_bytes.unwrap_or(0).min(allocator);
        let allocator = allocator - inherited;
        let without_room = live_bytes.saturating_sub(pool_bytes).saturating_sub(allocator);
        let in_global_data = without_room.min(reported_bytes).min(other);
        [
            (RssPart::Allocator, allocator.saturating_add(in_global_data)),
            (RssPart::DirectMappings, direct_mappings),
            (RssPart::OtherAnonymous, (other - in_global_data).saturating_add(inherited)),
            (RssPart::Pools, pool_bytes),
        ]
    }
}

#[derive(Default)]
pub struct RssTracker {
    processes: Vec<ProcessRss>,
    /// The indexes of the processes that have had a breakdown, and still have their memory.
    broken_down: BTreeSet<u32>,
    /// The sums over all processes.
    levels: RssLevels,
    peaks: ProcessPeaks,
    gaps: RssGaps,
}

impl RssTracker {
    pub fn add_thread(&mut self, process: ProcessId, thread: ThreadId) {
        self.process_mut(process).first_thread.get_or_insert(thread);
    }

    pub fn levels(&self) -> RssLevels {
        self.levels
    }

    pub fn levels_of(&self, process: ProcessId) -> RssLevels {
        self.processes.get(process.0 as usize).map(|process| process.levels).unwrap_or_default()
    }

    /// The highest RSS of all processes together, without the recorder's part.
    pub fn peak_bytes(&self) -> Option<u64> {
        (self.peaks.rss > 0).then_some(self.peaks.rss as u64)
    }

    pub fn peak_pss_bytes(&self) -> Option<u64> {
        (self.peaks.pss > 0).then_some(self.peaks.pss as u64)
    }

    pub fn set_sample(&mut self, process: ProcessId, rss: Rss, sites: &mut SiteTable, costs: &mut CostRecorder) {
        let parts = [
            (RssPart::Anonymous, rss.anonymous),
            (RssPart::File, rss.file),
            (RssPart::Recorder, rss.recorder),
            (RssPart::Unsplit, rss.unsplit),
        ];
        self.set_parts(process, parts, sites, costs);
    }

    pub fn set_pss(&mut self, process: ProcessId, bytes: u64, sites: &mut SiteTable, costs: &mut CostRecorder) {
        self.set_parts(process, [(RssPart::Proportional, bytes)], sites, costs);
    }

    pub fn set_breakdown(
        &mut self,
        process: ProcessId,
        breakdown: RssBreakdown,
        sites: &mut SiteTable,
        costs: &mut CostRecorder,
    ) {
        self.broken_down.insert(process.0);
        let state = self.process_mut(process);
        state.breakdown = breakdown;
        state.resident_mappings.clear();
        let parts = state.corrected_breakdown();
        self.set_parts(process, parts, sites, costs);
    }

    pub fn add_resident_mappings(&mut self, process: ProcessId, site: SiteId, bytes: u64) {
        self.process_mut(process).resident_mappings.push((site, bytes.min(MAX_BYTES)));
    }

    /// Notes what a child has inherited. The parent's blocks count even if they have no pages, since the child may
    /// write to them.
    pub fn fork(&mut self, child: ProcessId, parent: ProcessId, tables: &[LiveBlockTable]) {
        let live_bytes = tables[parent.0 as usize].live_bytes() as u64;
        let ProcessRss { levels, breakdown, inherited_heap_bytes, .. } = self.process_mut(parent);
        let outside_heap = breakdown.direct_mappings.saturating_add(breakdown.other);
        let resident = levels.sample().anonymous.saturating_sub(outside_heap);
        let allocated = live_bytes.saturating_add(inherited_heap_bytes.unwrap_or(0));
        self.process_mut(child).inherited_heap_bytes = Some(resident.max(allocated));
    }

    /// Takes each process's gap at the end of the open step of the levels.
    pub fn close_step(&mut self, heap: &HeapTracker, sites: &mut SiteTable, costs: &mut CostRecorder) {
        for process in self.broken_down.clone().into_iter().map(ProcessId) {
            let (table, pool_bytes) = (&heap.tables()[process.0 as usize], heap.unused_pool_bytes(process));
            let state = self.process_mut(process);
            if state.reported.is_outdated(table, pool_bytes) {
                state.reported = ReportedBytes::count(table, pool_bytes);
                let parts = state.corrected_breakdown();
                self.set_parts(process, parts, sites, costs);
            }
            let gauges = Gauges { live: table.live_bytes(), rss: self.levels_of(process), ..Gauges::default() };
            let ProcessRss { inherited_heap_bytes, resident_mappings, .. } = &self.processes[process.0 as usize];
            let sample =
                ProcessSample { process, gauges, is_forked: inherited_heap_bytes.is_some(), resident_mappings };
            self.gaps.observe(costs.levels().clock.step_end_ns(), sample);
        }
    }

    /// Sets all parts of a process that has ended to 0. `table` has its blocks.
    pub fn release(
        &mut self,
        process: ProcessId,
        table: &LiveBlockTable,
        sites: &mut SiteTable,
        costs: &mut CostRecorder,
    ) {
        self.broken_down.remove(&process.0);
        self.process_mut(process).peaks.heap = table.peak_bytes();
        self.set_parts(process, RssPart::ALL.map(|part| (part, 0)), sites, costs);
    }

    /// By process: its highest levels. `tables` have the blocks of those that were not released.
    pub fn peaks_by_process(&self, tables: &[LiveBlockTable]) -> Vec<ProcessPeaks> {
        let peaks_of = |(index, table): (usize, &LiveBlockTable)| {
            let peaks = self.processes.get(index).map(|process| process.peaks).unwrap_or_default();
            ProcessPeaks { heap: peaks.heap.max(table.peak_bytes()), ..peaks }
        };
        tables.iter().enumerate().map(peaks_of).collect()
    }

    pub fn into_gaps(self) -> RssGaps {
        self.gaps
    }

    fn process_mut(&mut self, process: ProcessId) -> &mut ProcessRss {
        get_or_grow(&mut self.processes, process.0 as usize)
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
        process.peaks.raise_to(&Gauges { rss: process.levels, ..Gauges::default() });
        self.peaks.raise_to(&Gauges { rss: self.levels, ..Gauges::default() });
    }
}
