//! Turns the stamps in the rings into time since the start.

use std::sync::atomic::Ordering::Relaxed;

use memtrace_shm::Pool;

use crate::arch;

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
/// Forces the path that machines without a trusted TSC take, so that it can be tested anywhere.
const NO_TSC: &str = "MEMTRACE_NO_TSC";

#[derive(Clone, Copy)]
struct Reading {
    stamp: u64,
    ns: u64,
}

pub struct Clock {
    pool: &'static Pool,
    uses_tsc: bool,
    first: Reading,
    latest: Reading,
    ns_per_tick: f64,
}

impl Clock {
    /// Uses the TSC if the kernel does, since the kernel has checked that all cores agree on it.
    pub fn start(pool: &'static Pool) -> Self {
        let is_trusted =
            std::fs::read_to_string(CLOCK_SOURCE).is_ok_and(|source| source.trim() == arch::clock::CLOCK_SOURCE);
        let uses_tsc = is_trusted && std::env::var_os(NO_TSC).is_none();
        pool.control.uses_tsc.store(uses_tsc, Relaxed);
        let first = read(pool, uses_tsc);
        Self { pool, uses_tsc, first, latest: first, ns_per_tick: 1.0 }
    }

    /// The stamp of this moment. Loads that follow see whatever was published before it.
    pub fn tick(&mut self) -> u64 {
        self.latest = read(self.pool, self.uses_tsc);
        let ticks = self.latest.stamp.saturating_sub(self.first.stamp).max(1);
        self.ns_per_tick = (self.latest.ns - self.first.ns).max(1) as f64 / ticks as f64;
        self.latest.stamp
    }

    /// The time of the last [`Self::tick`].
    pub fn now_ns(&self) -> u64 {
        self.latest.ns - self.first.ns
    }

    /// Measures back from the last tick, so that an error in the rate cannot build up.
    pub fn ns_of(&self, stamp: u64) -> u64 {
        self.now_ns().saturating_sub((self.latest.stamp.saturating_sub(stamp) as f64 * self.ns_per_tick) as u64)
    }

    /// The time since the start of a reading of `CLOCK_MONOTONIC`.
    pub fn ns_of_monotonic(&self, ns: u64) -> u64 {
        ns.saturating_sub(self.first.ns)
    }

    /// The stamp for a reading of `CLOCK_MONOTONIC`, unless that is after the last tick.
    pub fn stamp_of_monotonic(&self, ns: u64) -> Option<u64> {
        Some(self.latest.stamp.saturating_sub(self.ticks_in(self.latest.ns.checked_sub(ns)?) + 1))
    }

    /// The TSC, whether or not the rings use it, and the time since the start.
    pub fn read_tsc(&self) -> (u64, u64) {
        let reading = read(self.pool, true);
        (reading.stamp, reading.ns - self.first.ns)
    }

    pub fn ticks_in(&self, nanoseconds: u64) -> u64 {
        (nanoseconds as f64 / self.ns_per_tick) as u64
    }
}

pub fn thread_cpu_ns() -> u64 {
    read_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn monotonic_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC)
}

fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes within `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn read(pool: &Pool, uses_tsc: bool) -> Reading {
    let attempt = || {
        let before = monotonic_ns();
        if !uses_tsc {
            return (Reading { stamp: pool.control.next_stamp(before), ns: before }, 0);
        }
        let stamp = arch::clock::read_counter();
        (Reading { stamp, ns: before }, monotonic_ns() - before)
    };
    // Being preempted between the two clocks would shift a whole round of events.
    (0..3).map(|_| attempt()).find(|(_, gap_ns)| *gap_ns < 5_000).unwrap_or_else(attempt).0
}
