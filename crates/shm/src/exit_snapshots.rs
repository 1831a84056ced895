//! Which processes wait for a snapshot when they exit.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// A process that has run this long always waits for its snapshot, since the wait adds little to its run time.
const MIN_LONG_LIFE_NS: u64 = 500_000_000;

#[repr(C)]
pub struct ExitSnapshots {
    pub is_enabled: AtomicBool,
    /// Some ring's thread has begun to wait since the recorder last looked.
    pub has_new_waiter: AtomicBool,
    pub launched_pid: AtomicU32,
    /// How many more short-lived processes may wait. A build has thousands, which would take twice as long.
    pub short_ones_left: AtomicU32,
}

impl ExitSnapshots {
    // The states of a ring's `exit_state`.
    pub const NOT_WAITING: u8 = 0;
    pub const WAITING: u8 = 1;
    pub const NOTICED: u8 = 2;

    /// Takes the settings of another pool.
    pub fn copy_from(&self, other: &Self) {
        self.is_enabled.store(other.is_enabled.load(Relaxed), Relaxed);
        self.launched_pid.store(other.launched_pid.load(Relaxed), Relaxed);
        self.short_ones_left.store(other.short_ones_left.load(Relaxed), Relaxed);
    }

    /// Whether a process that has lived this long is to wait.
    pub fn admits(&self, pid: u32, age_ns: u64) -> bool {
        pid == self.launched_pid.load(Relaxed)
            || age_ns >= MIN_LONG_LIFE_NS
            || self.short_ones_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}
