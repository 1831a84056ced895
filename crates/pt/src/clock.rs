//! The time that timing packets give, in TSC ticks.
//!
//! A TSC packet gives it outright. MTC packets count the slower crystal clock from there, and CYC packets count core
//! cycles since the last of either. A cycle's length follows from CBR, or is measured between two of the others.

use crate::Config;
use crate::packet::Packet;

const FRACTION_BITS: u32 = 16;
/// The CPUs that drop a CYC do so when its counter wraps, a little above this.
const DROPPED_CYCLES: u64 = 0xf00;

#[derive(Clone, Copy, Default, PartialEq)]
enum Crystal {
    #[default]
    Unknown,
    /// A TSC has come, and the TMA that ties the crystal clock to it has not.
    Awaited,
    /// From a TMA, which has only 16 bits.
    Low(u64),
    At(u64),
}

/// What has been seen since the last measurement of a cycle.
#[derive(Default)]
struct Gauge {
    tsc: Option<u64>,
    cycles_since_tsc: u64,
    crystal: Option<u64>,
    cycles_since_mtc: u64,
    may_lack_cycles: bool,
}

#[derive(Default)]
pub struct Clock {
    config: Config,
    now: u64,
    /// Whether a TSC packet has come. Before that, time only passes.
    pub is_absolute: bool,
    /// The time of the last crystal tick that is known, and the ticks that cycles have added since.
    base: u64,
    since_base: u64,
    crystal: Crystal,
    /// The crystal's count when the next CYC began to count.
    cycles_began: u64,
    has_lost_cycles: bool,
    is_in_header: bool,
    /// Ticks for each cycle, as a binary fraction.
    rate: Option<u64>,
    gauge: Gauge,
}

impl Clock {
    pub fn new(config: &Config) -> Self {
        Self { config: Config { mtc_period: config.mtc_period.min(15), ..config.clone() }, ..Self::default() }
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn ticks_per_cycle(&self) -> Option<f64> {
        self.rate.map(|rate| rate as f64 / f64::from(1 << FRACTION_BITS))
    }

    pub fn take(&mut self, packet: Packet) {
        match packet {
            Packet::Psb => (self.is_in_header, self.gauge.may_lack_cycles) = (true, self.config.errata().loses_cycles),
            Packet::PsbEnd => self.is_in_header = false,
            Packet::Overflow => {
                (self.is_in_header, self.gauge) = (false, Gauge::default());
                self.rate = self.rate.filter(|_| !self.config.recalibrates);
            }
            Packet::Cbr(ratio) => {
                if !self.is_in_header {
                    (self.rate, self.gauge) = (None, Gauge::default());
                }
                let nominal = Some(u64::from(self.config.nominal_ratio)).filter(|&nominal| nominal > 0);
                self.rate = nominal.and_then(|nominal| rate_of(nominal, ratio.into())).or(self.rate);
            }
            Packet::Tsc(tsc) => self.take_tsc(tsc),
            Packet::Tma { crystal, fast } if self.crystal == Crystal::Awaited => {
                (self.base, self.since_base) =
                    (self.base.wrapping_sub(fast.into()), self.since_base.wrapping_add(fast.into()));
                self.cycles_began = u64::from(crystal) % self.mtc_wrap();
                self.crystal = if self.mtc_wrap() > 1 << 16 { Crystal::Low } else { Crystal::At }(self.cycles_began);
            }
            Packet::Mtc(count) => {
                self.measure_by_mtc(u64::from(count) << self.config.mtc_period);
                self.take_mtc(u64::from(count) << self.config.mtc_period);
            }
            Packet::Cyc(cycles) => self.take_cycles(cycles),
            _ => {}
        }
    }

    fn mtc_wrap(&self) -> u64 {
        1 << (self.config.mtc_period + 8)
    }

    /// The TSC ticks between two counts of the crystal, if it has wrapped at most once.
    fn ticks_between(&self, earlier: u64, later: u64) -> Option<u64> {
        let (tsc, crystal) = self.config.tsc_ratio;
        (later.wrapping_sub(earlier) % self.mtc_wrap() * u64::from(tsc)).checked_div(crystal.into())
    }

    fn take_tsc(&mut self, tsc: u64) {
        // Outside a header, a TSC follows a time in which cycles were not counted. MTCs measure better anyway.
        let (last, cycles) = (self.gauge.tsc.replace(tsc), std::mem::take(&mut self.gauge.cycles_since_tsc));
        let last = last.filter(|_| self.is_in_header && self.gauge.crystal.is_none());
        self.rate = last.and_then(|last| rate_of(tsc.checked_sub(last)?, cycles)).or(self.rate);
        (self.now, self.base, self.since_base) = (tsc, tsc, 0);
        (self.is_absolute, self.has_lost_cycles, self.crystal, self.cycles_began) = (true, false, Crystal::Awaited, 0);
    }

    fn take_mtc(&mut self, count: u64) {
        let last = match self.crystal {
            Crystal::Awaited => return,
            Crystal::Unknown => None,
            // No MTC is taken to be missing, so the TMA was less than its own range before this one.
            Crystal::Low(low) => Some(count.wrapping_sub(count.wrapping_sub(low) % (1 << 16))),
            Crystal::At(last) => Some(last),
        };
        if self.since_base > 0 || self.has_lost_cycles || !matches!(self.crystal, Crystal::At(_)) {
            self.cycles_began = count;
        }
        (self.crystal, self.since_base, self.has_lost_cycles) = (Crystal::At(count), 0, false);
        if let Some(ticks) = last.and_then(|last| self.ticks_between(last, count)) {
            self.base = self.base.wrapping_add(ticks);
            self.now = self.base;
        }
    }

    fn measure_by_mtc(&mut self, count: u64) {
        let (may_lack_cycles, cycles) = (std::mem::take(&mut self.gauge.may_lack_cycles), self.gauge.cycles_since_mtc);
        if self.gauge.crystal.is_some() && cycles == 0 {
            return;
        }
        self.gauge.cycles_since_mtc = 0;
        let Some(last) = self.gauge.crystal.replace(count) else { return };
        let Some(ticks) = self.ticks_between(last, count) else { return };
        let has_skipped = count.wrapping_sub(last) % self.mtc_wrap() > 1 << self.config.mtc_period;
        let fits_a_drop =
            |rate| self.config.mtc_period < 10 && ticks_of(cycles.saturating_add(DROPPED_CYCLES), rate) < ticks;
        if !(may_lack_cycles && (has_skipped || self.rate.is_some_and(fits_a_drop))) {
            self.rate = rate_of(ticks, cycles).or(self.rate);
        }
    }

    fn take_cycles(&mut self, cycles: u64) {
        self.gauge.cycles_since_tsc = self.gauge.cycles_since_tsc.saturating_add(cycles);
        self.gauge.cycles_since_mtc = self.gauge.cycles_since_mtc.saturating_add(cycles);
        let Some(rate) = self.rate else { return self.has_lost_cycles = true };
        // A count that began some MTCs ago includes time that those have added already.
        let counted = match self.crystal {
            Crystal::At(count) if self.since_base == 0 => self.ticks_between(self.cycles_began, count).unwrap_or(0),
            _ => 0,
        };
        self.since_base = self.since_base.wrapping_add(ticks_of(cycles, rate).saturating_sub(counted));
        self.now = self.base.wrapping_add(self.since_base);
    }
}

fn rate_of(ticks: u64, cycles: u64) -> Option<u64> {
    ticks.checked_mul(1 << FRACTION_BITS)?.checked_div(cycles).filter(|&rate| rate > 0)
}

fn ticks_of(cycles: u64, rate: u64) -> u64 {
    cycles.saturating_mul(rate) >> FRACTION_BITS
}
