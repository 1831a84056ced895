//! Reads that cannot fault, so that a wrong unwind rule gives a short stack instead of a crash.

use crate::sys::{self, PAGE};

/// A stack pointer further below the thread's top than this is taken to be on another stack.
const MAX_STACK_BYTES: u64 = 256 << 20;
const OTHER_PAGES: usize = 128;

pub struct StackMemory {
    /// The thread's own stack is readable from `low` to `top` for as long as the thread lives.
    low: u64,
    top: u64,
    /// An unreadable page under `low`, beyond which the own stack cannot reach.
    floor: u64,
    /// Pages of coroutine and signal stacks. Only a page that held a real frame is remembered: one that a wrong rule
    /// pointed at may be a heap block's, and be unmapped by the next free.
    other_pages: [u64; OTHER_PAGES],
}

pub fn may_be_code(address: u64) -> bool {
    (PAGE..1 << 47).contains(&address)
}

impl StackMemory {
    pub fn adopt(&mut self, top: u64) {
        (self.low, self.top, self.floor) = (top - 8, top, top.saturating_sub(MAX_STACK_BYTES));
        self.forget_other_stacks();
    }

    pub fn forget_other_stacks(&mut self) {
        self.other_pages = [u64::MAX; OTHER_PAGES];
    }

    #[inline(always)]
    pub fn begin_at(&mut self, sp: u64) {
        if sp < self.low && sp > self.floor {
            self.extend_to(sp);
        }
    }

    #[cold]
    fn extend_to(&mut self, sp: u64) {
        let low = sp & !(PAGE - 1);
        match (low + PAGE..self.low).step_by(PAGE as usize).find(|&page| !sys::is_readable(page)) {
            Some(hole) => self.floor = hole,
            None => self.low = low,
        }
    }

    #[inline(always)]
    pub fn is_own(&self, address: u64) -> bool {
        address.wrapping_sub(self.low) <= self.top - self.low - 8
    }

    /// Reads a word to unwind the real frame at `frame_sp`.
    #[inline(always)]
    pub fn read(&mut self, address: u64, frame_sp: u64) -> Option<u64> {
        // SAFETY: the address is on this thread's stack, or the kernel has found it readable.
        (self.is_own(address) || self.is_readable_elsewhere(address, frame_sp))
            .then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    #[inline(never)]
    fn is_readable_elsewhere(&mut self, address: u64, frame_sp: u64) -> bool {
        let frame_page = frame_sp.wrapping_sub(8) / PAGE;
        let page = address / PAGE;
        let is_known = self.other_pages[page as usize % OTHER_PAGES] == page && address.is_multiple_of(8);
        let is_readable = is_known || sys::is_readable(address);
        // Small steps from a real frame stay on its stack.
        if is_readable && page.wrapping_sub(frame_page) <= 1 {
            self.other_pages[page as usize % OTHER_PAGES] = page;
        }
        is_readable
    }
}
