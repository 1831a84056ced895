//! The time that timing packets give, in ticks of the time stamp counter (TSC).
//!
//! Three clocks refine one another. A TSC packet gives the time outright, but is rare. MTC packets are frequent, and
//! give 8 bits of the slower crystal clock; the TMA packet after each TSC ties that to the TSC, and a fixed ratio
//! converts it. CYC packets count core cycles since the last CYC. The core's frequency varies, so a cycle's length
//! follows from the ratio in a CBR packet, or is measured between two packets of the other clocks. Each TSC or MTC
//! replaces what cycles have added, so that their error does not add up.

use crate::config::Config;
use crate::packet::Packet;

/// The length of a cycle is a binary fraction with this many bits.
const FRACTION_BITS: u32 = 16;
/// The CPUs that drop a CYC do so when its counter wraps, a little above this.
const DROPPED_CYCLES: u64 = 0xf00;
/// A TMA packet has only the low 16 bits of the crystal clock.
const TMA_RANGE: u64 = 1 << 16;
const MAX_MTC_PERIOD: u8 = 15;

/// What is known of the crystal clock's count.
#[derive(Clone, Copy, Default, PartialEq)]
enum CrystalCount {
    #[default]
    Unknown,
    /// A TSC has come, and the TMA that ties the crystal clock to it has not.
    AwaitingTma,
    /// A TMA has given fewer bits than an MTC does.
    LowBits(u64),
    Known(u64),
}

/// What has been seen since the length of a cycle was last measured.
#[derive(Default)]
struct Calibration {
    last_tsc: Option<u64>,
    cycles_since_tsc: u64,
    last_mtc: Option<u64>,
    cycles_since_mtc: u64,
    /// A PSB has come on a CPU that may drop a CYC before it.
    may_lack_cycles: bool,
}

#[derive(Default)]
pub struct Clock {
    config: Config,
    now: u64,
    is_absolute: bool,
    /// The time of the last crystal tick that is known.
    base: u64,
    /// The ticks that cycles have added to `base`.
    ticks_since_base: u64,
    crystal: CrystalCount,
    /// The crystal's count when the next CYC began to count.
    crystal_at_cycles_start: u64,
    /// A CYC since the last MTC could not be converted.
    has_lost_cycles: bool,
    is_in_psb_header: bool,
    /// In ticks, as a binary fraction.
    cycle_length: Option<u64>,
    calibration: Calibration,
}

impl Clock {
    pub fn new(config: &Config) -> Self {
        let config = Config { mtc_period: config.mtc_period.min(MAX_MTC_PERIOD), ..config.clone() };
        Self { config, ..Self::default() }
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// Whether a TSC packet has come. Before that, only differences between times mean anything.
    #[inline(always)]
    pub fn is_absolute(&self) -> bool {
        self.is_absolute
    }

    pub fn ticks_per_cycle(&self) -> Option<f64> {
        self.cycle_length.map(|length| length as f64 / f64::from(1 << FRACTION_BITS))
    }

    /// Takes note of the next packet, which may be of any kind.
    pub fn update(&mut self, packet: Packet) {
        match packet {
            Packet::Psb => {
                self.is_in_psb_header = true;
                self.calibration.may_lack_cycles = self.config.errata().loses_cycles;
            }
            Packet::PsbEnd => self.is_in_psb_header = false,
            Packet::Overflow => {
                self.is_in_psb_header = false;
                self.calibration = Calibration::default();
                if self.config.recalibrates {
                    self.cycle_length = None;
                }
            }
            Packet::Cbr(core_ratio) => self.on_cbr(core_ratio),
            Packet::Tsc(tsc) => {
                self.calibrate_by_tsc(tsc);
                self.on_tsc(tsc);
            }
            Packet::Tma { crystal, fast_counter } => self.on_tma(crystal.into(), fast_counter.into()),
            Packet::Mtc(bits) => {
                let count = u64::from(bits) << self.config.mtc_period;
                self.calibrate_by_mtc(count);
                self.on_mtc(count);
            }
            Packet::Cyc(cycles) => self.on_cyc(cycles),
            _ => {}
        }
    }

    fn on_cbr(&mut self, core_ratio: u8) {
        // In a header the packet only repeats the frequency. Elsewhere that has changed, and all measurements are
        // stale.
        if !self.is_in_psb_header {
            self.cycle_length = None;
            self.calibration = Calibration::default();
        }
        self.set_cycle_length(self.config.nominal_ratio.into(), core_ratio.into());
    }

    fn on_tsc(&mut self, tsc: u64) {
        self.now = tsc;
        self.is_absolute = true;
        self.base = tsc;
        self.ticks_since_base = 0;
        self.crystal = CrystalCount::AwaitingTma;
        self.crystal_at_cycles_start = 0;
        self.has_lost_cycles = false;
    }

    /// The crystal clock reached `count` so many ticks before the last TSC packet.
    fn on_tma(&mut self, count: u64, ticks_before_tsc: u64) {
        if self.crystal != CrystalCount::AwaitingTma {
            return;
        }
        self.base = self.base.wrapping_sub(ticks_before_tsc);
        self.ticks_since_base = self.ticks_since_base.wrapping_add(ticks_before_tsc);
        let count = count % self.mtc_range();
        self.crystal_at_cycles_start = count;
        self.crystal =
            if self.mtc_range() > TMA_RANGE { CrystalCount::LowBits(count) } else { CrystalCount::Known(count) };
    }

    fn on_mtc(&mut self, count: u64) {
        let last_count = match self.crystal {
            CrystalCount::AwaitingTma => return,
            CrystalCount::Unknown => None,
            // No MTC is taken to be missing, so the TMA was less than its own range before this one.
            CrystalCount::LowBits(low) => Some(count.wrapping_sub(count.wrapping_sub(low) % TMA_RANGE)),
            CrystalCount::Known(last_count) => Some(last_count),
        };
        if self.ticks_since_base > 0 || self.has_lost_cycles || !matches!(self.crystal, CrystalCount::Known(_)) {
            self.crystal_at_cycles_start = count;
        }
        self.crystal = CrystalCount::Known(count);
        self.ticks_since_base = 0;
        self.has_lost_cycles = false;
        if let Some(ticks) = last_count.and_then(|last_count| self.ticks_between(last_count, count)) {
            self.base = self.base.wrapping_add(ticks);
            self.now = self.base;
        }
    }

    fn on_cyc(&mut self, cycles: u64) {
        self.calibration.cycles_since_tsc = self.calibration.cycles_since_tsc.saturating_add(cycles);
        self.calibration.cycles_since_mtc = self.calibration.cycles_since_mtc.saturating_add(cycles);
        let Some(ticks) = self.ticks_of_cycles(cycles) else {
            self.has_lost_cycles = true;
            return;
        };
        // A count that began some MTCs ago includes time that those have added already.
        let added_by_mtcs = match self.crystal {
            CrystalCount::Known(count) if self.ticks_since_base == 0 => {
                self.ticks_between(self.crystal_at_cycles_start, count).unwrap_or(0)
            }
            _ => 0,
        };
        self.ticks_since_base = self.ticks_since_base.wrapping_add(ticks.saturating_sub(added_by_mtcs));
        self.now = self.base.wrapping_add(self.ticks_since_base);
    }

    fn calibrate_by_tsc(&mut self, tsc: u64) {
        let last_tsc = self.calibration.last_tsc.replace(tsc);
        let cycles = std::mem::take(&mut self.calibration.cycles_since_tsc);
        // Outside a header, a TSC follows a time in which cycles were not counted. MTCs measure better anyway.
        if self.is_in_psb_header
            && self.calibration.last_mtc.is_none()
            && let Some(ticks) = last_tsc.and_then(|last_tsc| tsc.checked_sub(last_tsc))
        {
            self.set_cycle_length(ticks, cycles);
        }
    }

    fn calibrate_by_mtc(&mut self, count: u64) {
        let may_lack_cycles = std::mem::take(&mut self.calibration.may_lack_cycles);
        let cycles = std::mem::take(&mut self.calibration.cycles_since_mtc);
        // Without a CYC there is nothing to measure, so the interval goes on to a later MTC.
        if self.calibration.last_mtc.is_some() && cycles == 0 {
            return;
        }
        let Some(last_count) = self.calibration.last_mtc.replace(count) else { return };
        let Some(ticks) = self.ticks_between(last_count, count) else { return };
        if may_lack_cycles {
            // SKL168: the interval is not used if it has room for a dropped CYC.
            let has_skipped_mtc = count.wrapping_sub(last_count) % self.mtc_range() > 1 << self.config.mtc_period;
            let with_dropped = self.ticks_of_cycles(cycles.saturating_add(DROPPED_CYCLES));
            let fits_dropped = self.config.mtc_period < 10 && with_dropped.is_some_and(|expected| expected < ticks);
            if has_skipped_mtc || fits_dropped {
                return;
            }
        }
        self.set_cycle_length(ticks, cycles);
    }

    /// Keeps the old length if the two numbers give none.
    fn set_cycle_length(&mut self, ticks: u64, cycles: u64) {
        let length = ticks.checked_mul(1 << FRACTION_BITS).and_then(|scaled| scaled.checked_div(cycles));
        self.cycle_length = length.filter(|&length| length > 0).or(self.cycle_length);
    }

    fn ticks_of_cycles(&self, cycles: u64) -> Option<u64> {
        Some(cycles.saturating_mul(self.cycle_length?) >> FRACTION_BITS)
    }

    /// The crystal ticks after which an MTC packet's 8 bits wrap.
    fn mtc_range(&self) -> u64 {
        1 << (self.config.mtc_period + 8)
    }

    /// The TSC ticks between two counts of the crystal, if it has wrapped at most once.
    fn ticks_between(&self, earlier: u64, later: u64) -> Option<u64> {
        let (tsc_ticks, crystal_ticks) = self.config.tsc_ratio;
        (later.wrapping_sub(earlier) % self.mtc_range() * u64::from(tsc_ticks)).checked_div(crystal_ticks.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time after each packet, where a crystal tick is 100 TSC ticks and the TSC runs at 2 GHz.
    fn times<const N: usize>(packets: [Packet; N]) -> [u64; N] {
        let mut clock = Clock::new(&Config { tsc_ratio: (100, 1), nominal_ratio: 20, ..Config::default() });
        packets.map(|packet| {
            clock.update(packet);
            clock.now()
        })
    }

    #[test]
    fn an_mtc_counts_from_the_crystal_tick_before_the_tsc_and_may_wrap() {
        let tma = Packet::Tma { crystal: 0x12fe, fast_counter: 30 };
        assert_eq!(times([Packet::Tsc(1030), tma, Packet::Mtc(0xff), Packet::Mtc(1)]), [1030, 1030, 1100, 1300]);
    }

    #[test]
    fn cycles_take_no_time_until_their_length_is_known() {
        assert_eq!(
            times([Packet::Tsc(1000), Packet::Cyc(80), Packet::Cbr(40), Packet::Cyc(80)]),
            [1000, 1000, 1000, 1040]
        );
    }

    #[test]
    fn a_cycle_is_measured_between_two_mtcs() {
        let packets = [Packet::Mtc(1), Packet::Cyc(400), Packet::Mtc(2), Packet::Cyc(100), Packet::Mtc(3)];
        assert_eq!(times(packets), [0, 0, 100, 125, 200]);
    }
}
