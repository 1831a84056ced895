//! Reads that cannot fault, so that a wrong unwind rule gives a short stack instead of a crash.

use crate::arch::memory::{USER_ADDRESS_END, page_size};
use crate::sys;

const WORD_BYTES: u64 = size_of::<u64>() as u64;
/// A stack pointer further below the thread's top than this is taken to be on another stack.
const MAX_STACK_BYTES: u64 = 256 << 20;
const MAX_OTHER_PAGES: usize = 128;
const NO_PAGE: u64 = u64::MAX;

/// What one thread knows to be readable. Any other address is probed through the kernel.
#[repr(C)]
pub struct StackMemory {
    /// The thread's own stack has readable words from `low` to `low + last_offset` for as long as the thread lives.
    low: u64,
    last_offset: u64,
    /// The thread's own stack cannot reach down to this address, which is too far away or was found unreadable.
    floor: u64,
    /// The numbers of pages of coroutine and signal stacks. Only a page that held a real frame is remembered: one that
    /// a wrong rule pointed at may be a heap block's, and be unmapped by the next free.
    other_pages: [u64; MAX_OTHER_PAGES],
}

/// False for values that no return address can have.
pub fn may_be_code(address: u64) -> bool {
    (page_size()..USER_ADDRESS_END).contains(&address)
}

impl StackMemory {
    /// Starts afresh for a new thread.
    ///
    /// # Safety
    /// `top` is the upper end of the stack of the thread that will use this.
    pub unsafe fn reset(&mut self, top: u64) {
        self.low = top - WORD_BYTES;
        self.last_offset = 0;
        self.floor = top.saturating_sub(MAX_STACK_BYTES);
        self.forget_other_stacks();
    }

    pub fn forget_other_stacks(&mut self) {
        self.other_pages = [NO_PAGE; MAX_OTHER_PAGES];
    }

    /// Extends the known part of the thread's stack down to `sp`, unless that is on another stack.
    ///
    /// # Safety
    /// `sp` is an address in a live frame of this thread.
    #[inline(always)]
    pub unsafe fn include(&mut self, sp: u64) {
        if sp < self.low && sp > self.floor {
            self.extend_to(sp);
        }
    }

    /// A stack has no holes, so `sp` counts as on the thread's own if all pages up to the known part are readable.
    #[cold]
    fn extend_to(&mut self, sp: u64) {
        let low = sys::page_start(sp);
        let mut pages_between = (low + page_size()..self.low).step_by(page_size() as usize);
        match pages_between.find(|&page| !sys::is_readable(page)) {
            Some(hole) => self.floor = hole,
            None => {
                self.last_offset += self.low - low;
                self.low = low;
            }
        }
    }

    /// Whether the word at `address` is in the known part of the thread's own stack.
    #[inline(always)]
    pub fn is_on_thread_stack(&self, address: u64) -> bool {
        address.wrapping_sub(self.low) <= self.last_offset
    }

    /// Reads a word if it is in the known part of the thread's own stack.
    #[inline(always)]
    pub fn read_thread_stack(&self, address: u64) -> Option<u64> {
        // SAFETY: all of that part is readable.
        self.is_on_thread_stack(address).then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    /// Reads a word to unwind the real frame at `frame_sp`.
    #[inline(always)]
    pub fn read(&mut self, address: u64, frame_sp: u64) -> Option<u64> {
        let is_readable = self.is_on_thread_stack(address) || self.is_readable_elsewhere(address, frame_sp);
        // SAFETY: the address is on this thread's stack, or the kernel has found it readable.
        is_readable.then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    #[inline(never)]
    fn is_readable_elsewhere(&mut self, address: u64, frame_sp: u64) -> bool {
        let frame_page = frame_sp.wrapping_sub(WORD_BYTES) / page_size();
        let page = address / page_size();
        let remembered = &mut self.other_pages[page as usize % MAX_OTHER_PAGES];
        // An unaligned word may reach into the next page.
        let is_known = *remembered == page && address.is_multiple_of(WORD_BYTES);
        let is_readable = is_known || sys::is_readable(address);
        // Small steps from a real frame stay on its stack.
        if is_readable && page.wrapping_sub(frame_page) <= 1 {
            *remembered = page;
        }
        is_readable
    }
}
