//! Where every cost ends up: in the totals, the peak, the levels that findings judge, and the history.

use super::peak::PeakTracker;
use crate::findings::{Levels, ProcessFigures};
use crate::profile::{
    BlockChange, Entry, EntryKind, Gauges, LiveBlock, ProcessId, RssLevels, Series, SeriesSum, SiteId, Slice, ThreadId,
    Totals, Track,
};
use crate::store::capture::Capture;
use crate::store::history::HistoryWriter;

/// No process can hold more, so a larger size in a file is cut to this.
pub const MAX_BYTES: u64 = (1 << 48) - 1;

#[derive(Default)]
pub struct CostRecorder {
    time_ns: u64,
    levels_time_ns: u64,
    /// The number of distinct times so far. Ages are counted in these, which are much smaller than nanoseconds.
    tick: u64,
    totals: Totals,
    peak: PeakTracker,
    levels: Levels,
    history: Option<HistoryWriter>,
}

/// What a [`CostRecorder`] has at the end of the trace.
pub struct RecordedCosts {
    pub end_ns: u64,
    pub totals: Totals,
    /// By site: its live bytes at the peak.
    pub at_peak: Vec<i64>,
    pub peak_ns: u64,
    pub levels: Levels,
    pub history: Option<HistoryWriter>,
}

impl CostRecorder {
    pub(super) fn new(history: Option<HistoryWriter>) -> Self {
        Self { history, ..Self::default() }
    }

    /// The time of the events being recorded. It is 0 until a format gives one.
    pub fn time_ns(&self) -> u64 {
        self.time_ns
    }

    #[inline(always)]
    pub(super) fn tick(&self) -> u64 {
        self.tick
    }

    pub(super) fn totals(&self) -> &Totals {
        &self.totals
    }

    pub(super) fn levels(&self) -> &Levels {
        &self.levels
    }

    pub(super) fn levels_mut(&mut self) -> &mut Levels {
        &mut self.levels
    }

    /// Starts the next tick. Checkpoints are taken only here, so that none splits the entries of one time.
    pub(super) fn advance_to(
        &mut self,
        time_ns: u64,
        live_block_count: usize,
        for_each_live_block: impl FnOnce(&mut dyn FnMut(LiveBlock)),
    ) {
        if let Some(history) = &mut self.history {
            history.checkpoint_if_due(&self.totals, live_block_count, for_each_live_block);
            history.advance_to(time_ns);
        }
        self.time_ns = time_ns;
        self.tick += 1;
    }

    pub(super) fn advance_levels_to(&mut self, time_ns: u64) {
        self.levels_time_ns = self.levels_time_ns.max(time_ns);
    }

    pub(super) fn close_trace_step(&mut self, rss: RssLevels) {
        self.levels.close_trace_step(Gauges { live: self.live_bytes(), rss, ..Gauges::default() });
    }

    pub(super) fn close_process_step(&mut self, figures: ProcessFigures) {
        self.levels.close_process_step(&self.totals, figures);
    }

    pub(super) fn end_levels(&mut self, process: ProcessId) {
        self.levels.end_process(process, &self.totals, self.levels_time_ns);
    }

    pub(super) fn live_bytes(&self) -> i64 {
        self.peak.live_bytes()
    }

    #[inline(always)]
    pub(super) fn record(&mut self, entry: Entry) {
        if !matches!(entry.kind, EntryKind::Add(_)) {
            self.peak.observe(&entry, &self.totals, self.time_ns);
        }
        self.levels.observe(&entry, self.levels_time_ns);
        self.totals.apply(&entry);
        if let Some(history) = &mut self.history {
            history.push(&entry);
        }
    }

    /// Does what [`Self::record`] would do with each, in a fraction of the instructions, and lets their cache misses overlap.
    #[inline(never)]
    pub(super) fn record_changes(&mut self, changes: &[BlockChange]) {
        let (levels, levels_time_ns) = (&mut self.levels, self.levels_time_ns);
        self.peak.apply_changes(changes, &mut self.totals, self.time_ns, |change| {
            levels.observe_change(change, levels_time_ns)
        });
        if let Some(history) = &mut self.history {
            changes.iter().for_each(|change| history.push(&change.entry()));
        }
    }

    #[inline(always)]
    pub(super) fn record_block_end(&mut self, block: LiveBlock, kind: EntryKind) {
        self.record(Entry { kind, site: block.site, amount: block.size as i64, age: self.tick - block.birth_tick });
    }

    /// Records an allocation whose block is not tracked here, as in formats without addresses.
    #[inline(always)]
    pub fn record_alloc(&mut self, site: SiteId, size: u64) {
        self.record(Entry::new(EntryKind::Alloc, site, size.min(MAX_BYTES) as i64));
    }

    /// Records a free in a format without addresses. `site` is that of the allocation.
    #[inline(always)]
    pub fn record_free(&mut self, site: SiteId, size: u64, is_temporary: bool) {
        let kind = if is_temporary { EntryKind::FreeTemporary } else { EntryKind::Free };
        self.record(Entry::new(kind, site, size.min(MAX_BYTES) as i64));
    }

    /// Records allocations of which a format has only the sums. They do not change the live bytes.
    pub fn record_allocation_totals(&mut self, site: SiteId, count: i64, bytes: i64) {
        for (kind, amount) in [(EntryKind::UnsampledAllocations, count), (EntryKind::AllocatedBytes, bytes)] {
            if amount != 0 {
                self.record(Entry::new(kind, site, amount));
            }
        }
    }

    /// Records a difference between snapshots.
    pub fn record_live_change(&mut self, site: SiteId, bytes: i64) {
        self.record(Entry::new(EntryKind::Adjust, site, bytes));
    }

    pub(super) fn record_on_series(&mut self, series: Series, site: SiteId, amount: i64) {
        self.record(Entry::new(EntryKind::Add(series), site, amount));
    }

    /// Adds to the totals only, for a cost that the history holds as a slice.
    #[inline]
    pub(super) fn add_to_totals(&mut self, entry: Entry) {
        self.totals.apply(&entry);
    }

    /// Replaces a series that is measured at one moment, and so has no history. `amounts` are by site.
    pub(super) fn replace_series(&mut self, series: Series, amounts: Vec<i64>) {
        let sums = amounts.into_iter().map(|amount| SeriesSum { amount, entries: i64::from(amount != 0) });
        *self.totals.series_mut(series) = sums.collect();
    }

    pub(super) fn keeps_history(&self) -> bool {
        self.history.is_some()
    }

    #[inline]
    pub(super) fn record_slice(&mut self, thread: ThreadId, track: Track, slice: Slice) {
        if let Some(history) = &mut self.history {
            history.push_slice(thread, track, slice);
        }
    }

    /// Keeps a hardware trace with the history, if there is one.
    pub fn store_capture(&self, capture: &Capture) {
        if let Some(history) = &self.history {
            history.store_capture(capture);
        }
    }

    pub(super) fn finish(self) -> RecordedCosts {
        RecordedCosts {
            end_ns: self.time_ns,
            at_peak: self.peak.bytes_by_site(&self.totals),
            peak_ns: self.peak.time_ns(),
            totals: self.totals,
            levels: self.levels,
            history: self.history,
        }
    }
}
