//! What the packets do not say about themselves: the CPU that wrote them, and how tracing was set up.

use std::ops::Range;

use serde::{Deserialize, Serialize};

// Models of family 6.
const BROADWELL: &[u32] = &[61, 71, 79, 86];
const ATOM: &[u32] = &[92, 95, 122, 134, 150, 156, 175, 182, 221];
/// Skylake to Comet Lake, without the Xeons.
const SKYLAKE_CLIENT: &[u32] = &[78, 94, 142, 158, 165, 166];
/// From Skylake on. Later Xeons are family 19.
const XEON_SCALABLE: &[u32] = &[85, 106, 108, 143, 173, 174, 207];

/// A number that is not known is 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub family: u32,
    pub model: u32,
    pub stepping: u32,
    /// An MTC packet comes every 2 to the power of this many ticks of the crystal clock.
    pub mtc_period: u8,
    /// TSC ticks, and crystal ticks in the same time.
    pub tsc_ratio: (u32, u32),
    /// The TSC's frequency in units of 100 MHz.
    pub nominal_ratio: u8,
    /// If there are any, only these addresses were traced.
    pub filters: Vec<Range<u64>>,
    /// Measures the length of a cycle afresh after an overflow, as libipt does. Until then, cycles take no time.
    pub recalibrates: bool,
}

/// The errata whose workarounds would misread a correct trace. All others are always tolerated.
#[derive(Clone, Copy, Default)]
pub struct Errata {
    /// SKD007: an OVF may overwrite the end of a CYC. SKL168: a CYC may be dropped before a PSB.
    pub loses_cycles: bool,
    /// SKD022: a VM entry that stops tracing looks like an interrupt before it.
    pub interrupts_vm_entry: bool,
    /// SKZ84: in a guest, a TMA may be corrupt and one byte too long.
    pub corrupts_tma: bool,
}

impl Config {
    pub fn errata(&self) -> Errata {
        let is_among = |models: &[u32]| self.family == 6 && models.contains(&self.model);
        Errata {
            loses_cycles: is_among(SKYLAKE_CLIENT),
            interrupts_vm_entry: self.family != 0 && !is_among(BROADWELL) && !is_among(ATOM),
            corrupts_tma: is_among(XEON_SCALABLE) || self.family == 19,
        }
    }
}
