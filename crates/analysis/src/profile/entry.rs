//! The unit of cost. Totals, checkpoints and range queries all come from applying entries in order.

use super::metrics::Series;
use super::site::SiteId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryKind {
    Alloc,
    Free,
    /// A free with no other heap call by its thread since the allocation.
    FreeTemporary,
    /// The block's process ended. It is no longer live, and stays leaked.
    Release,
    /// The block's address was allocated again without a free. It stays live and leaked for good.
    Abandon,
    /// Live bytes change by a signed amount, for formats without single blocks.
    Adjust,
    /// A pool gives bytes to a block that is cut from it, or gets them back. The amount is signed.
    Cut,
    /// Allocations that are not seen singly, such as the further ones that a sampled one stands for.
    UnsampledAllocations,
    /// The bytes of allocations that a format has only as a sum.
    AllocatedBytes,
    /// A signed amount for a series other than the heap.
    Add(Series),
}

/// One change to one site's totals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub kind: EntryKind,
    pub site: SiteId,
    /// Bytes, a number of allocations, or a sample's weight.
    pub amount: i64,
    /// For an entry that ends or cuts a block: how many ticks ago it was allocated. A tick is one distinct time of the trace.
    pub age: u64,
}

impl Entry {
    /// An entry without an age.
    #[inline(always)]
    pub fn new(kind: EntryKind, site: SiteId, amount: i64) -> Self {
        Self { kind, site, amount, age: 0 }
    }

    /// What it adds to the live heap bytes.
    #[inline(always)]
    pub fn live_change(&self) -> i64 {
        match self.kind {
            EntryKind::Alloc | EntryKind::Adjust | EntryKind::Cut => self.amount,
            EntryKind::Free | EntryKind::FreeTemporary | EntryKind::Release => self.amount.wrapping_neg(),
            EntryKind::Abandon | EntryKind::UnsampledAllocations | EntryKind::AllocatedBytes | EntryKind::Add(_) => 0,
        }
    }
}

/// The entry of an allocation or of a free, in a form that can be summed without a branch.
#[derive(Clone, Copy, Default)]
pub struct BlockChange {
    pub site: SiteId,
    pub is_alloc: bool,
    pub is_temporary: bool,
    pub live_change: i64,
    pub age: u64,
}

impl BlockChange {
    #[inline(always)]
    pub fn entry(&self) -> Entry {
        let kind = match (self.is_alloc, self.is_temporary) {
            (true, _) => EntryKind::Alloc,
            (false, true) => EntryKind::FreeTemporary,
            (false, false) => EntryKind::Free,
        };
        Entry { kind, site: self.site, amount: self.live_change.abs(), age: self.age }
    }
}

/// A heap block that has been allocated and not yet freed.
#[derive(Clone, Copy, Debug)]
pub struct LiveBlock {
    pub site: SiteId,
    pub size: u64,
    /// The tick of its allocation.
    pub birth_tick: u64,
}
