//! Plain allocations and frees, in the compact form in which they wait to be encoded.

use std::ops::Range;

use memtrace_format::{HeapEvent, StackId};
use memtrace_shm::ADDRESS_BITS;

/// In place of a stack, it marks a free.
const FREED: StackId = StackId(u32::MAX);

/// Heap events that follow each other in one thread, and lie in one of a batch's lanes.
#[derive(Clone)]
pub struct Run {
    /// The place in the merged order that the events' delays count from.
    pub order: u64,
    pub lane: u32,
    pub events: Range<u32>,
}

impl Run {
    pub fn order_of(&self, event: &RunEvent) -> u64 {
        self.order + u64::from(event.delay)
    }

    /// The last order that has the stamp of one of its events. Unlike their own orders, it never goes back.
    pub fn last_order_at(&self, event: &RunEvent) -> u64 {
        self.order + u64::from(event.delay | 1)
    }
}

#[derive(Clone, Copy)]
pub struct RunEvent {
    /// The address. An allocation has its size above that.
    block: u64,
    stack: StackId,
    /// By how much its order follows that of its run.
    pub delay: u32,
}

impl RunEvent {
    /// Whether an allocation has room in one. Blocks of 64 KiB and those that the program reports do not.
    #[inline(always)]
    pub fn fits(address: u64, size: u64) -> bool {
        address >> ADDRESS_BITS | size >> (u64::BITS - ADDRESS_BITS) == 0
    }

    #[inline(always)]
    pub fn alloc(address: u64, size: u64, stack: StackId, delay: u32) -> Self {
        Self { block: size << ADDRESS_BITS | address, stack, delay }
    }

    #[inline(always)]
    pub fn free(address: u64, delay: u32) -> Self {
        Self { block: address, stack: FREED, delay }
    }

    /// It must be an allocation.
    #[inline(always)]
    pub fn set_stack(&mut self, stack: StackId) {
        self.stack = stack;
    }

    #[inline(always)]
    pub fn unpack(&self) -> HeapEvent {
        let Self { block, stack, .. } = *self;
        match stack {
            FREED => HeapEvent::Free { address: block },
            _ => HeapEvent::Alloc { address: block % (1 << ADDRESS_BITS), size: block >> ADDRESS_BITS, stack },
        }
    }
}
