//! Lets the one thread that is busy use a reading of the processor's counter for many records.
//!
//! A thread's own records are in order whatever their stamps, so it needs a new one only once another thread has taken
//! one. Each thread therefore ends another's lease after reading the counter, and before it publishes. The holder reads
//! the counter after taking the lease. So whoever gets a later stamp finds the lease and ends it, and all that follows
//! from that thread's event finds it ended. The order of all threads and processes thus stays exact.
//!
//! The recorder dates no record before its last round, and permits leases only while it makes a round every
//! millisecond. That bounds the error in time.

use core::num::NonZeroU32;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Any value but these two is the token of a holder.
const FORBIDDEN: u32 = 0;
const FREE: u32 = u32::MAX;

/// The records that may follow a reading without one of their own.
const REUSES: u32 = 63;
/// The bounds of the records between two attempts to take the lease. Each attempt costs all active threads a cache miss, so
/// the upper one grows with their number. It is low enough for a thread to gain from another's turn off its core.
const MIN_BACKOFF: u32 = 64;
const MAX_BACKOFF_PER_WRITER: u32 = 512;

/// It has a cache line of its own, since every record reads it.
#[derive(Default)]
#[repr(C, align(64))]
pub struct ClockLease {
    state: AtomicU32,
    /// A holder whose readings lie further apart than this gains little, and keeps its exact times.
    max_stamps_between_readings: AtomicU32,
    max_backoff: AtomicU32,
}

impl ClockLease {
    pub fn permit(&self, max_stamps_between_readings: u32, active_writers: u32) {
        let max_backoff = MAX_BACKOFF_PER_WRITER * active_writers;
        if self.max_backoff.load(Relaxed) != max_backoff {
            self.max_backoff.store(max_backoff, Relaxed);
        }
        if self.state.load(Relaxed) == FORBIDDEN {
            self.max_stamps_between_readings.store(max_stamps_between_readings, Relaxed);
            self.state.store(FREE, SeqCst);
        }
    }

    pub fn forbid(&self) {
        if self.state.load(Relaxed) != FORBIDDEN {
            self.state.store(FORBIDDEN, SeqCst);
        }
    }
}

/// One ring's stamps.
pub struct LeasedClock {
    token: u32,
    reading: u64,
    reuses_left: u32,
    records_until_attempt: u32,
    backoff: u32,
}

impl LeasedClock {
    /// No other living writer has this `token`.
    pub fn new(token: NonZeroU32) -> Self {
        let token = token.get();
        Self { token, reading: 0, reuses_left: 0, records_until_attempt: MIN_BACKOFF, backoff: MIN_BACKOFF }
    }

    /// The last stamp, if it still gives the right order.
    #[inline(always)]
    pub fn reuse(&mut self, lease: &ClockLease) -> Option<u64> {
        if self.reuses_left == 0 || lease.state.load(Relaxed) != self.token {
            return None;
        }
        self.reuses_left -= 1;
        Some(self.reading)
    }

    /// Must follow each reading of the counter, and not be run ahead of it. If it returns true, the lease has just been
    /// taken, and no later reading may be run ahead of that.
    #[inline(always)]
    #[must_use]
    pub fn note_reading(&mut self, reading: u64, lease: &ClockLease) -> bool {
        let state = lease.state.load(Relaxed);
        let elapsed = reading.wrapping_sub(core::mem::replace(&mut self.reading, reading));
        let has_used_all = core::mem::take(&mut self.reuses_left) == 0;
        if state == self.token {
            if elapsed < lease.max_stamps_between_readings.load(Relaxed).into() {
                self.reuses_left = REUSES;
                self.backoff = MIN_BACKOFF.max(self.backoff - u32::from(has_used_all) * (self.backoff / 64));
            }
            return false;
        }
        self.records_until_attempt -= 1;
        let is_held = state != FREE && state != FORBIDDEN;
        (is_held || self.records_until_attempt == 0) && self.end_or_take(state, is_held, lease)
    }

    #[cold]
    fn end_or_take(&mut self, state: u32, is_held: bool, lease: &ClockLease) -> bool {
        if is_held {
            // If this fails, that lease has ended, and any new one has a later reading than this thread's.
            let _ = lease.state.compare_exchange(state, FREE, SeqCst, SeqCst);
        }
        if self.records_until_attempt > 0 {
            return false;
        }
        let has_taken = state == FREE && lease.state.compare_exchange(FREE, self.token, SeqCst, SeqCst).is_ok();
        if has_taken {
            self.backoff = self.backoff.saturating_mul(2).min(lease.max_backoff.load(Relaxed)).max(MIN_BACKOFF);
        }
        self.records_until_attempt = self.backoff;
        has_taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns each record's stamp, when these threads take turns and the counter advances by `pace` for each record.
    fn stamps(lease: &ClockLease, turns: impl Iterator<Item = usize>, pace: u64) -> Vec<(usize, u64)> {
        let mut clocks = [1, 2, 3].map(|token| LeasedClock::new(NonZeroU32::new(token).unwrap()));
        let stamp = |(thread, index): (usize, u64)| {
            let clock = &mut clocks[thread];
            let stamp = clock.reuse(lease).unwrap_or_else(|| {
                let _ = clock.note_reading(index * pace, lease);
                index * pace
            });
            (thread, stamp)
        };
        turns.zip(1..).map(stamp).collect()
    }

    fn count_readings(stamps: &[(usize, u64)]) -> usize {
        stamps.chunk_by(|first, second| first == second).count()
    }

    fn permitted() -> ClockLease {
        let lease = ClockLease::default();
        lease.permit(1000, 3);
        lease
    }

    #[test]
    fn only_a_busy_thread_that_is_permitted_saves_readings() {
        let alone = || std::iter::repeat_n(0, 10_000);
        assert!(count_readings(&stamps(&permitted(), alone(), 1)) < 250);
        assert_eq!(count_readings(&stamps(&permitted(), alone(), 1000)), 10_000);
        assert_eq!(count_readings(&stamps(&ClockLease::default(), alone(), 1)), 10_000);
    }

    #[test]
    fn a_thread_soon_has_the_lease_when_another_stops_after_a_long_contest() {
        let turns = (0..1_000_000).map(|turn| turn % 2).chain(std::iter::repeat_n(0, 10_000));
        assert!(count_readings(&stamps(&permitted(), turns, 1)[1_000_000..]) < 2000);
    }

    #[test]
    fn a_record_is_stamped_after_all_earlier_ones_of_other_threads() {
        let turns = (1..300usize).flat_map(|turn| std::iter::repeat_n(turn * turn / 7 % 3, turn.pow(3) % 2003));
        let stamps = stamps(&permitted(), turns, 1);
        assert!(count_readings(&stamps) < stamps.len() * 9 / 10);
        for pair in stamps.windows(2) {
            assert!(pair[0].1 < pair[1].1 || pair[0] == pair[1], "{pair:?}");
        }
    }
}
