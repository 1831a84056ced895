//! Every cost is an entry on a site. Totals, checkpoints and range queries all come from applying entries.

use crate::profile::SiteId;

/// A running sum besides the heap's: the parts of RSS, mapped bytes, control flow, then one for each kind of sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Series(pub u32);

impl Series {
    /// Anonymous, file-backed, the recorder's, and not split. Then the last census of the anonymous part: the
    /// allocator's, in direct mappings, and other.
    pub const RSS: [Self; 7] = [Self(0), Self(1), Self(2), Self(3), Self(4), Self(5), Self(6)];
    pub const MAPPED: Self = Self(7);
    /// Of one moment, and not in the history.
    pub const PINNED: Self = Self(8);
    /// The history has these three as slices instead.
    pub const CALLS: Self = Self(9);
    pub const INSTRUCTIONS: Self = Self(10);
    pub const FLOW_TIME: Self = Self(11);

    pub fn of_event(index: usize) -> Self {
        Self(index as u32 + Self::FLOW_TIME.0 + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Alloc,
    Free,
    /// A free with no other heap call by its thread since the allocation.
    FreeTemporary,
    /// The block's process ended: it is no longer live, and stays leaked.
    Release,
    /// Its address was allocated again without a free: it stays live and leaked for good.
    Abandon,
    /// Live bytes change by a signed amount, for formats without single blocks.
    Adjust,
    /// The further allocations that a sampled one stands for.
    Count,
    Add(Series),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub change: Change,
    pub site: SiteId,
    /// Bytes, or a sample's weight.
    pub amount: i64,
    /// For an entry that ends a block: how many ticks ago it was allocated. A tick is a distinct time.
    pub age: u64,
}

impl Entry {
    #[inline(always)]
    pub fn live_change(&self) -> i64 {
        match self.change {
            Change::Alloc | Change::Adjust => self.amount,
            Change::Free | Change::FreeTemporary | Change::Release => self.amount.wrapping_neg(),
            Change::Abandon | Change::Count | Change::Add(_) => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HeapCounts {
    pub allocations: i64,
    pub allocated: i64,
    pub temporary: i64,
    pub live: i64,
    /// Allocated and never freed.
    pub leaked: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub amount: i64,
    pub entries: i64,
}

/// By site. A column is only as long as its last used site needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub heap: Vec<HeapCounts>,
    pub series: Vec<Vec<Sum>>,
}

#[inline(always)]
pub fn grown<T: Default>(column: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(column: &mut Vec<T>, index: usize) {
        column.resize_with(index + 1, T::default);
    }
    if index >= column.len() {
        grow(column, index);
    }
    &mut column[index]
}

/// Starts to load an entry that will soon be needed. It need not exist.
#[inline(always)]
pub fn prefetch<T>(column: &[T], index: usize) {
    let _place = column.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_place.cast());
    }
}

#[inline(always)]
pub fn add(sum: &mut i64, amount: i64) {
    *sum = sum.wrapping_add(amount);
}

impl Totals {
    #[inline(always)]
    pub fn apply(&mut self, entry: &Entry) {
        let site = entry.site.0 as usize;
        if let Change::Add(series) = entry.change {
            let sum = grown(grown(&mut self.series, series.0 as usize), site);
            add(&mut sum.amount, entry.amount);
            return sum.entries += 1;
        }
        let counts = grown(&mut self.heap, site);
        add(&mut counts.live, entry.live_change());
        if entry.change != Change::Release {
            add(&mut counts.leaked, entry.live_change());
        }
        if entry.change == Change::Alloc {
            add(&mut counts.allocations, 1);
            add(&mut counts.allocated, entry.amount);
        } else if entry.change == Change::Count {
            add(&mut counts.allocations, entry.amount);
        }
        counts.temporary += i64::from(entry.change == Change::FreeTemporary);
    }

    pub fn heap_of(&self, site: usize) -> HeapCounts {
        self.heap.get(site).copied().unwrap_or_default()
    }

    pub fn sum_of(&self, series: Series, site: usize) -> Sum {
        self.series.get(series.0 as usize).and_then(|column| column.get(site)).copied().unwrap_or_default()
    }
}

/// Finds each site's share of the peak in one pass. Copying all sites at every new peak would be quadratic, so a site
/// saves its live bytes only when it first changes after one.
#[derive(Default)]
pub struct Peak {
    pub live: i64,
    pub highest: i64,
    pub time_ns: u64,
    number: u64,
    /// By site: the number of the last peak that it knows of, and its share of that.
    shares: Vec<(u64, i64)>,
}

impl Peak {
    #[inline(always)]
    pub fn expect(&self, site: usize) {
        prefetch(&self.shares, site);
    }

    /// Comes before the entry is applied to `totals`.
    #[inline(always)]
    pub fn observe(&mut self, entry: &Entry, totals: &Totals, time_ns: u64) {
        let site = entry.site.0 as usize;
        let share = grown(&mut self.shares, site);
        if share.0 != self.number {
            *share = (self.number, totals.heap_of(site).live);
        }
        add(&mut self.live, entry.live_change());
        if self.live > self.highest {
            (self.highest, self.time_ns) = (self.live, time_ns);
            self.number += 1;
        }
    }

    pub fn shares(&self, totals: &Totals) -> Vec<i64> {
        let share =
            |(share, counts): (&(u64, i64), &HeapCounts)| if share.0 == self.number { share.1 } else { counts.live };
        self.shares.iter().zip(&totals.heap).map(share).collect()
    }
}
