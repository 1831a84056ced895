//! Live bytes over time, in all and by the function that they are attributed to.

use rustc_hash::FxHashMap;

use super::inputs::FindingInputs;
use super::levels::{Levels, Memory};
use super::site_steps::{SiteMean, sum_of};
use super::step_clock::StepClock;
use crate::profile::Profile;

/// Fewer steps, or a shorter time, say nothing about a shape.
pub const MIN_POINTS: usize = 16;
pub const MIN_RUN_NS: u64 = 500_000_000;
/// In a sampled heap, a difference of fewer samples than this may be chance.
const NOISE_SAMPLES: f64 = 10.0;

/// The heap of all processes together, on the steps of the whole trace.
pub struct HeapCurves {
    pub total: Vec<f64>,
    pub step_ns: u64,
    /// Whether the run has real times, and is long enough for its curves to mean anything.
    pub are_usable: bool,
    /// A difference of fewer bytes may be due to sampling.
    pub noise_bytes: f64,
}

/// A difference of fewer bytes may be due to sampling.
pub fn noise_bytes(profile: &Profile) -> f64 {
    NOISE_SAMPLES * profile.contents.sample_bytes as f64
}

impl HeapCurves {
    pub fn new(profile: &Profile, inputs: &FindingInputs) -> Self {
        let clock = inputs.levels.clock;
        let mut total = vec![0.0; clock.steps];
        for_each_overlap(&inputs.levels, Memory::Heap, |step, share, means| total[step] += share * sum_of(means));
        Self {
            total,
            step_ns: clock.step_ns,
            are_usable: profile.summary.clock.is_none() && is_long_enough(&clock),
            noise_bytes: noise_bytes(profile),
        }
    }
}

/// The heap of each of these functions, on the steps of the whole trace.
pub fn function_curves(
    profile: &Profile,
    levels: &Levels,
    functions: impl Iterator<Item = u32>,
) -> FxHashMap<u32, Vec<f64>> {
    let mut curves: FxHashMap<_, _> = functions.map(|function| (function, vec![0.0; levels.clock.steps])).collect();
    for_each_overlap(levels, Memory::Heap, |step, share, means| {
        for mean in means {
            if let Some(curve) = curves.get_mut(&profile.attributions[mean.site as usize].frame.function) {
                curve[step] += share * f64::from(mean.bytes);
            }
        }
    });
    curves
}

pub fn is_long_enough(clock: &StepClock) -> bool {
    clock.steps >= MIN_POINTS && clock.length_ns() >= MIN_RUN_NS
}

/// Visits each step of the whole trace with each process's step that overlaps it, and the share of it that this covers.
pub fn for_each_overlap(levels: &Levels, memory: Memory, mut visit: impl FnMut(usize, f64, &[SiteMean])) {
    let whole = levels.clock;
    for process in &levels.processes {
        let steps = &process.of(memory).steps;
        for (index, means) in steps.iter().enumerate() {
            let [from_ns, to_ns] =
                [index, index + 1].map(|step| process.clock.start_of(step * process.clock.steps / steps.len()));
            for step in (from_ns / whole.step_ns) as usize..whole.steps.min(to_ns.div_ceil(whole.step_ns) as usize) {
                let overlap_ns = to_ns.min(whole.start_of(step + 1)) - from_ns.max(whole.start_of(step));
                visit(step, overlap_ns as f64 / whole.step_ns as f64, means);
            }
        }
    }
}

/// The level that this share of the curve's points lie below, or 0 for an empty curve.
pub fn quantile(curve: &[f64], share: f64) -> f64 {
    let mut sorted = curve.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() as f64 * share) as usize).copied().unwrap_or(0.0)
}

pub fn median(curve: &[f64]) -> f64 {
    quantile(curve, 0.5)
}
