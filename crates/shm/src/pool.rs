//! The whole shared segment: settings and counters, the rings, and the pages that the rings borrow.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use crate::bitmap::Bitmap;
use crate::ring::{Page, Ring};
use crate::robust_mutex::RobustMutex;

/// Threads that can be recorded at once, over all processes.
pub const RINGS: usize = 16_384;
/// More than [`RINGS`], so that pages stay in circulation when every ring holds one.
pub const PAGES: usize = 20_480;

/// The shared segment. It holds only atomics, so any content is valid.
#[repr(C)]
pub struct Pool {
    pub control: Control,
    /// A thread takes a ring at its first event, and the recorder gives it back once the thread is dead.
    pub rings_taken: Bitmap<{ RINGS / 64 }>,
    /// Rings whose owner fields are filled in and that the recorder has not noticed yet.
    pub rings_new: Bitmap<{ RINGS / 64 }>,
    /// A thread takes a page to write to, and the recorder gives it back once it is read.
    pub pages_taken: Bitmap<{ PAGES / 64 }>,
    pub rings: [Ring; RINGS],
    pub pages: [Page; PAGES],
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
    /// Stamps are readings of the processor's counter; otherwise see [`Control::next_stamp`].
    pub uses_hardware_counter: AtomicBool,
    /// Every stack is to be compared with the one that libgcc's unwinder finds.
    pub checks_stacks: AtomicBool,
    /// The mean number of bytes between two recorded blocks; 0 records all.
    pub sample_bytes: AtomicU64,
    /// Where a process that was already running has mapped the pool, once it has joined.
    pub attached_at: AtomicU64,
    /// The process number that was handed out last.
    pub last_process: AtomicU32,
    last_stamp: AtomicU64,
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

    /// A stamp for machines whose timestamp counter is not trusted. Their clock may be coarse, so each stamp is made
    /// greater than the last one that any process took.
    pub fn next_stamp(&self, monotonic_ns: u64) -> u64 {
        let after = |last: u64| monotonic_ns.max(last.wrapping_add(1));
        // Pairs with this same update in other threads, so that stamps have the order of the events around them.
        let (Ok(last) | Err(last)) =
            self.last_stamp.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |last| Some(after(last)));
        after(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_rise_while_the_clock_stands_still() {
        // SAFETY: `Control` holds only atomics, for which zero is valid.
        let control: Control = unsafe { core::mem::zeroed() };
        let stamps = [100, 100, 100, 101, 500].map(|monotonic_ns| control.next_stamp(monotonic_ns));
        assert_eq!(stamps, [100, 101, 102, 103, 500]);
    }
}
