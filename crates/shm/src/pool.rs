//! The whole shared segment: settings and counters, the rings, and the pages that the rings borrow.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use crate::bitmap::Bitmap;
use crate::clock_lease::ClockLease;
use crate::exit_snapshots::ExitSnapshots;
use crate::gap::Gap;
use crate::plan_table::PlanTable;
use crate::ring::{Page, Ring};
use crate::robust_mutex::RobustMutex;
use crate::shared_clock::SharedClock;

/// Threads that can be recorded at once, over all processes.
pub const RINGS: usize = 16_384;
/// More than [`RINGS`], so that pages stay in circulation when every ring holds one.
pub const PAGES: usize = 20_480;
/// A ring and its thread's state take less memory than this many pages.
const PAGES_PER_NEW_RING: usize = 8;
/// The bounds of the limit on rings that the recorder has not noticed yet.
const MIN_NEW_RINGS: usize = 16;
const MAX_NEW_RINGS: usize = 1024;

/// The shared segment. It holds only atomics, so any content is valid.
#[repr(C)]
pub struct Pool {
    pub control: Control,
    pub clock_lease: ClockLease,
    pub gap: Gap,
    pub exit_snapshots: ExitSnapshots,
    /// A thread takes a ring at its first event, and the recorder gives it back once the thread is dead.
    pub rings_taken: Bitmap<{ RINGS / 64 }>,
    /// Rings whose owner fields are filled in and that the recorder has not noticed yet.
    pub rings_new: Bitmap<{ RINGS / 64 }>,
    /// A thread takes a page to write to, and the recorder gives it back once it is read.
    pub pages_taken: Bitmap<{ PAGES / 64 }>,
    pub plans: PlanTable,
    pub rings: [Ring; RINGS],
    pub pages: [Page; PAGES],
}

impl Pool {
    /// Takes a page for a ring that has this many unread words. Idle threads keep one page each, so the budget grows by
    /// one for each ring. A ring that has been read to its end is not held to it, or busy threads could shut it out.
    pub fn take_page(&self, unread_words: u64) -> Option<usize> {
        let budget = if unread_words == 0 { PAGES } else { self.page_budget() };
        let pages = &self.pages_taken;
        pages.take_lowest_below(budget).or_else(|| pages.take_lowest_below(budget + self.rings_taken.count()))
    }

    /// Whether a thread may take a ring without waiting for the recorder. Only the recorder frees the rings of dead
    /// threads, so while it is suspended, a service that starts a thread for each request would fill its memory.
    pub fn admits_new_ring(&self) -> bool {
        let limit = (self.page_budget() / PAGES_PER_NEW_RING).clamp(MIN_NEW_RINGS, MAX_NEW_RINGS);
        !self.control.allows_gaps.load(Ordering::Relaxed) || self.rings_new.count() < limit
    }

    /// The rings that have or had an owner. The lowest free ring is taken first, so the rest need not be touched. One that
    /// has just been taken names no owner yet, and the rings after it may be in use all the same.
    pub fn used_rings(&self) -> impl Iterator<Item = &Ring> {
        let highest_taken = self.rings_taken.highest();
        let is_used = move |&(number, ring): &(usize, &Ring)| {
            Some(number) <= highest_taken || ring.pid.load(Ordering::Relaxed) != 0
        };
        self.rings.iter().enumerate().take_while(is_used).map(|(_, ring)| ring)
    }

    fn page_budget(&self) -> usize {
        PAGES.saturating_sub(self.control.withheld_pages.load(Ordering::Relaxed) as usize)
    }
}

/// The recording's settings and counters. The settings are stored before any process joins, and no field publishes
/// other memory, so relaxed ordering is enough.
#[repr(C, align(64))]
pub struct Control {
    /// Tells this pool from another segment that has inherited its id.
    pub token: AtomicU64,
    /// Held by the recorder for as long as it lives.
    pub recorder: RobustMutex,
    /// The recorder has stopped reading.
    pub closed: AtomicBool,
    /// Stamps are readings of the processor's counter; otherwise they come from [`Control::clock`].
    pub uses_hardware_counter: AtomicBool,
    /// Every stack is to be compared with the one that libgcc's unwinder finds.
    pub checks_stacks: AtomicBool,
    /// Threads open a [`Gap`] rather than wait for long. That is for attached processes and continuous recordings.
    pub allows_gaps: AtomicBool,
    /// Threads open that gap without any wait for room in their rings.
    pub drops_at_once: AtomicBool,
    /// The library may change the program's code. A decoder of control flow could not follow that.
    pub allows_patches: AtomicBool,
    /// An attached process is to record nothing until it has been told to switch its patches on. It then clears this.
    pub awaits_patches: AtomicBool,
    /// The number of pages at the end of the pool that are left untouched, to spare memory.
    pub withheld_pages: AtomicU32,
    /// The mean number of bytes between two recorded blocks; 0 records all.
    pub sample_bytes: AtomicU64,
    /// Where a process that was already running has mapped the pool, once it has joined.
    pub attached_at: AtomicU64,
    /// The process number that was handed out last.
    pub last_process: AtomicU32,
    pub clock: SharedClock,
    /// Events that a thread could not write.
    pub lost_events: AtomicU64,
    pub stacks_checked: AtomicU64,
    pub stacks_differing: AtomicU64,
}

impl Control {
    /// Whether anyone will still read what is written.
    pub fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Relaxed) && !self.recorder.owner_died()
    }
}

#[cfg(test)]
mod tests {
    use std::alloc::{Layout, alloc_zeroed};

    use super::*;

    fn pool_with_budget(pages: usize) -> Box<Pool> {
        // SAFETY: a pool holds only atomics, for which zero is valid.
        let pool: Box<Pool> = unsafe { Box::from_raw(alloc_zeroed(Layout::new::<Pool>()).cast()) };
        pool.control.withheld_pages.store((PAGES - pages) as u32, Ordering::Relaxed);
        pool
    }

    #[test]
    fn busy_rings_get_the_budget_and_a_page_for_each_ring() {
        let pool = pool_with_budget(70);
        (0..5).for_each(|ring| pool.rings_taken.insert(ring));
        assert_eq!(core::iter::from_fn(|| pool.take_page(1)).count(), 75);
        assert_eq!(pool.take_page(0), Some(75), "a ring that has been read is not shut out");
    }

    #[test]
    fn used_rings_go_on_past_one_that_has_no_owner_yet() {
        let pool = pool_with_budget(70);
        assert_eq!(pool.used_rings().count(), 0);
        (0..70).for_each(|ring| pool.rings_taken.insert(ring));
        pool.rings[69].pid.store(10, Ordering::Relaxed);
        assert_eq!(pool.used_rings().count(), 70);
        pool.rings[70].pid.store(20, Ordering::Relaxed);
        assert_eq!(pool.used_rings().count(), 71, "a ring that was given back still names its last owner");
    }

    #[test]
    fn only_where_gaps_are_allowed_do_new_rings_wait_to_be_noticed() {
        let pool = pool_with_budget(160);
        (0..20).for_each(|ring| pool.rings_new.insert(ring));
        assert!(pool.admits_new_ring());
        pool.control.allows_gaps.store(true, Ordering::Relaxed);
        assert!(!pool.admits_new_ring());
        pool.rings_new.remove(0);
        assert!(pool.admits_new_ring());
    }
}
