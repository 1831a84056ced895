//! Memory that has risen in one process, and the sites that allocated it.

use rustc_hash::FxHashMap;

use super::shape::Growth;
use super::site_curves::SiteCurve;
use crate::findings::levels::{Memory, ProcessLevels};
use crate::findings::site_steps::SiteMean;
use crate::profile::ProcessId;

/// What a sentence must say of a rise besides its rate.
#[derive(Clone, Copy, Default)]
pub struct Remarks {
    pub is_stepwise: bool,
    /// What rare jumps have added.
    pub jumps: f64,
    /// It rose until the process went idle, shortly before the end.
    pub ends_idle: bool,
    /// The rate is what is left after the blocks that only replace others.
    pub is_net: bool,
}

#[derive(Clone)]
pub struct Rise {
    pub process: ProcessId,
    pub memory: Memory,
    pub from_ns: u64,
    pub to_ns: u64,
    pub gain: f64,
    /// Pairs of a site and its part of the gain. Empty if the sites' means were not kept.
    pub sites: Vec<(usize, f64)>,
    pub remarks: Remarks,
}

impl Rise {
    /// The growth of the sum of `sites`.
    pub fn of_growth<'a>(
        process: ProcessId,
        levels: &ProcessLevels,
        memory: Memory,
        growth: Growth,
        sites: impl IntoIterator<Item = &'a SiteCurve>,
    ) -> Self {
        // Means over several steps keep a noisy site from taking the blame.
        let width = ((growth.to - growth.from) / 4).max(1);
        let early_steps = growth.from..growth.from + width;
        let late_steps = growth.to + 1 - width..growth.to + 1;
        let means = sites.into_iter().map(|site| (site.mean_over(&early_steps), site.mean_over(&late_steps)));
        let (early, mut late): (Vec<_>, Vec<_>) = means.unzip();
        late.sort_unstable_by_key(|mean| mean.site);
        Self {
            process,
            memory,
            from_ns: levels.clock.middle_of(growth.from),
            to_ns: levels.clock.middle_of(growth.to),
            gain: growth.gain,
            sites: share_gain(&early, &late, growth.gain),
            remarks: Remarks { is_stepwise: growth.is_stepwise, jumps: growth.jumps, ..Remarks::default() },
        }
    }

    pub fn bytes_per_second(&self) -> f64 {
        self.gain * 1e9 / (self.to_ns - self.from_ns).max(1) as f64
    }

    pub fn scale(&mut self, factor: f64) {
        self.gain *= factor;
        for (_, gain) in &mut self.sites {
            *gain *= factor;
        }
    }
}

/// Shares `gain` among the sites that are higher in `late` than in `early`, by how much they are.
pub fn share_gain(early: &[SiteMean], late: &[SiteMean], gain: f64) -> Vec<(usize, f64)> {
    let early: FxHashMap<_, _> = early.iter().map(|mean| (mean.site, mean.bytes)).collect();
    let gain_of = |mean: &SiteMean| f64::from(mean.bytes - early.get(&mean.site).copied().unwrap_or(0.0));
    let gains = late.iter().map(|mean| (mean.site as usize, gain_of(mean)));
    let gains: Vec<_> = gains.filter(|&(_, gain)| gain > 0.0).collect();
    let sum: f64 = gains.iter().map(|(_, gain)| gain).sum();
    gains.into_iter().map(|(site, part)| (site, gain * part / sum)).collect()
}
