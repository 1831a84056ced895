//! The sums of all entries up to some moment, for each site.

use super::columns::{add_wrapping, get_or_grow};
use super::entry::{BlockChange, Entry, EntryKind};
use super::metrics::{Column, HeapField, Series};

/// One site's heap figures. They are kept together, so that an entry touches one cache line.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HeapCounts {
    pub allocations: i64,
    /// The bytes of all allocations.
    pub allocated: i64,
    /// The number of allocations that were freed at once.
    pub temporary: i64,
    pub live: i64,
    /// The bytes that were never freed. Unlike `live`, it includes those of processes that have ended.
    pub leaked: i64,
}

/// One site's figures in one series.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SeriesSum {
    pub amount: i64,
    pub entries: i64,
}

/// Each column is indexed by site, and is only as long as its last used site needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub heap: Vec<HeapCounts>,
    /// One column for each [`Series`].
    pub series: Vec<Vec<SeriesSum>>,
}

impl Totals {
    #[inline(always)]
    pub fn apply(&mut self, entry: &Entry) {
        let site = entry.site.0 as usize;
        if let EntryKind::Add(series) = entry.kind {
            let sum = get_or_grow(self.series_mut(series), site);
            add_wrapping(&mut sum.amount, entry.amount);
            sum.entries += 1;
            return;
        }
        let counts = get_or_grow(&mut self.heap, site);
        add_wrapping(&mut counts.live, entry.live_change());
        if entry.kind != EntryKind::Release {
            add_wrapping(&mut counts.leaked, entry.live_change());
        }
        if entry.kind == EntryKind::Alloc {
            add_wrapping(&mut counts.allocations, 1);
            add_wrapping(&mut counts.allocated, entry.amount);
        } else if entry.kind == EntryKind::UnsampledAllocations {
            add_wrapping(&mut counts.allocations, entry.amount);
        } else if entry.kind == EntryKind::AllocatedBytes {
            add_wrapping(&mut counts.allocated, entry.amount);
        }
        counts.temporary += i64::from(entry.kind == EntryKind::FreeTemporary);
    }

    /// Does what [`Self::apply`] would do with its entry, without a branch on its kind.
    #[inline(always)]
    pub fn apply_change(&mut self, change: &BlockChange) {
        let counts = get_or_grow(&mut self.heap, change.site.0 as usize);
        add_wrapping(&mut counts.allocations, change.is_alloc.into());
        add_wrapping(&mut counts.allocated, change.live_change.max(0));
        add_wrapping(&mut counts.temporary, change.is_temporary.into());
        add_wrapping(&mut counts.live, change.live_change);
        add_wrapping(&mut counts.leaked, change.live_change);
    }

    pub fn series(&self, series: Series) -> &[SeriesSum] {
        self.series.get(series.0 as usize).map_or(&[], Vec::as_slice)
    }

    #[inline(always)]
    pub fn series_mut(&mut self, series: Series) -> &mut Vec<SeriesSum> {
        get_or_grow(&mut self.series, series.0 as usize)
    }

    pub fn heap_of(&self, site: usize) -> HeapCounts {
        self.heap.get(site).copied().unwrap_or_default()
    }

    pub fn sum_of(&self, series: Series, site: usize) -> SeriesSum {
        self.series(series).get(site).copied().unwrap_or_default()
    }

    #[inline]
    pub fn value_of(&self, column: Column, site: usize) -> i64 {
        match column {
            Column::Heap(HeapField::Allocations) => self.heap_of(site).allocations,
            Column::Heap(HeapField::Allocated) => self.heap_of(site).allocated,
            Column::Heap(HeapField::Temporary) => self.heap_of(site).temporary,
            Column::Heap(HeapField::Live) => self.heap_of(site).live,
            Column::Heap(HeapField::Leaked) => self.heap_of(site).leaked,
            Column::Amount(series) => self.sum_of(series, site).amount,
            Column::Entries(series) => self.sum_of(series, site).entries,
            Column::Snapshot(_) => 0,
        }
    }
}
