//! Each function's live bytes over time, from which growth, the peak and churn are judged.

use std::collections::BTreeMap;

use super::inputs::FindingInputs;
use super::levels::MeanLevels;
use super::trend;
use crate::profile::Profile;

const MIN_RUN_NS: u64 = 500_000_000;
/// In a sampled heap, a difference of fewer samples than this may be chance.
const NOISE_SAMPLES: f64 = 10.0;

/// A curve has the mean level of each step.
pub struct HeapCurves {
    pub by_function: BTreeMap<u32, Vec<f64>>,
    pub total: Vec<f64>,
    pub step_ns: u64,
    /// Whether the run has real times, and is long enough for its curves to mean anything.
    pub are_usable: bool,
    /// A difference of fewer bytes may be due to sampling.
    pub noise_bytes: f64,
}

impl HeapCurves {
    pub fn new(profile: &Profile, inputs: &FindingInputs) -> Self {
        let summary = &profile.summary;
        let heap = &inputs.levels.heap;
        Self {
            by_function: curves_by_function(profile, heap),
            total: heap.steps.iter().map(|step| step.iter().map(|mean| f64::from(mean.bytes)).sum()).collect(),
            step_ns: inputs.levels.step_ns,
            are_usable: summary.clock.is_none()
                && summary.duration_ns >= MIN_RUN_NS
                && heap.steps.len() >= trend::MIN_POINTS,
            noise_bytes: NOISE_SAMPLES * inputs.sample_bytes as f64,
        }
    }

    /// Empty for a function that never held anything in a closed step.
    pub fn of(&self, function: u32) -> &[f64] {
        self.by_function.get(&function).map_or(&[], Vec::as_slice)
    }
}

/// Sums the sites' means by the function that each is attributed to.
pub fn curves_by_function(profile: &Profile, levels: &MeanLevels) -> BTreeMap<u32, Vec<f64>> {
    let mut curves = vec![Vec::new(); profile.code.functions.len()];
    for (index, step) in levels.steps.iter().enumerate() {
        for mean in step {
            let curve = &mut curves[profile.attributions[mean.site as usize].frame.function as usize];
            curve.resize(levels.steps.len(), 0.0);
            curve[index] += f64::from(mean.bytes);
        }
    }
    (0..).zip(curves).filter(|(_, curve)| !curve.is_empty()).collect()
}

/// The level that this share of the curve's points lie below, or 0 for an empty curve.
pub fn quantile(curve: &[f64], share: f64) -> f64 {
    let mut sorted = curve.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() as f64 * share) as usize).copied().unwrap_or(0.0)
}
