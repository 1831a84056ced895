//! The addresses that a scan looks for.

use std::ops::Range;
use std::sync::Arc;

const FILTER_SLOTS: usize = 1 << 15;
const FILTER_SLOT_SHIFT: u32 = 18;

/// Addresses that are worth listing where they are found.
pub struct Target {
    pub range: Range<u64>,
    /// The index of the area of a binary, which may have vtables.
    pub module_area: Option<usize>,
    pub may_have_blocks: bool,
    pub is_hit: bool,
}

/// Rules out most words that are no target with one load. A garbage collector's heap has millions of those.
#[derive(Clone)]
pub struct TargetFilter(Arc<[bool; FILTER_SLOTS]>);

impl TargetFilter {
    fn new(targets: &[Target]) -> Self {
        let mut slots = Box::new([false; FILTER_SLOTS]);
        for Target { range, .. } in targets {
            for slot in (range.start >> FILTER_SLOT_SHIFT..=range.end >> FILTER_SLOT_SHIFT).take(FILTER_SLOTS) {
                slots[slot as usize % FILTER_SLOTS] = true;
            }
        }
        Self(slots.into())
    }

    #[inline(always)]
    pub fn may_have(&self, word: u64) -> bool {
        self.0[(word >> FILTER_SLOT_SHIFT) as usize % FILTER_SLOTS]
    }
}

pub struct Targets {
    /// In order of address.
    list: Vec<Target>,
    span: Range<u64>,
    filter: TargetFilter,
    last_found: usize,
}

impl Targets {
    pub fn new(mut list: Vec<Target>) -> Self {
        list.sort_by_key(|target| target.range.start);
        let span = list.first().zip(list.last()).map_or(0..0, |(first, last)| first.range.start..last.range.end);
        Self { filter: TargetFilter::new(&list), list, span, last_found: 0 }
    }

    pub fn filter(&self) -> TargetFilter {
        self.filter.clone()
    }

    #[inline(always)]
    pub fn find(&mut self, word: u64) -> Option<&mut Target> {
        if !self.span.contains(&word) {
            return None;
        }
        if !self.list[self.last_found].range.contains(&word) {
            self.last_found = self.list.partition_point(|target| target.range.start <= word) - 1;
        }
        Some(&mut self.list[self.last_found]).filter(|target| word < target.range.end)
    }

    pub fn into_list(self) -> Vec<Target> {
        self.list
    }
}
