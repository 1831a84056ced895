//! The function that makes the heap's peak.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::units::{bytes, duration};

use super::curves::{HeapCurves, function_curves, median, quantile};
use super::levels::Levels;
use super::ranking::{FunctionCost, rank_functions};
use super::wording::{FindingLink, about, new_finding, short_name};
use crate::profile::{HeapDetail, Profile};

const MIN_EXCESS_BYTES: f64 = 4_000_000.0;
/// The time in which a spike is gone is rounded up to this.
const ROUNDING_NS: u64 = 10_000_000;

/// What one function held at the peak, beside what it usually holds.
struct Spike {
    cost: FunctionCost,
    /// Its median level, or 0 without usable curves.
    usual_bytes: f64,
}

impl Spike {
    fn excess_bytes(&self) -> f64 {
        self.cost.value as f64 - self.usual_bytes
    }

    fn stands_out(&self, curve: &[f64], heap_peak_bytes: u64) -> bool {
        let height = self.cost.value as f64;
        self.excess_bytes() > heap_peak_bytes as f64 / 10.0
            && height > 2.0 * self.usual_bytes
            && (height > 1.3 * quantile(curve, 0.9) || height > 3.0 * self.usual_bytes)
    }

    /// The first step after `peak_step` with nine tenths of the excess gone, unless that is the program's end.
    fn step_when_gone(&self, curve: &[f64], peak_step: usize) -> Option<usize> {
        let low_level = self.cost.value as f64 - 0.9 * self.excess_bytes();
        (peak_step + 1..curve.len().saturating_sub(2)).find(|&step| curve[step] < low_level)
    }
}

/// A peak is reported if it stands out and passes. Without curves that cannot be told, so any large one is reported.
pub fn find(profile: &Profile, levels: &Levels, curves: &HeapCurves) -> Option<Finding> {
    // Dumps show neither how high a peak was nor how soon it passed.
    let heap = profile.summary.heap.as_ref().filter(|_| profile.contents.heap != HeapDetail::Dumps)?;
    let mut holders = rank_functions(profile, &profile.attributions, profile.at_peak.iter().copied().enumerate());
    holders.retain(|cost| cost.value as f64 >= MIN_EXCESS_BYTES);
    let by_function = function_curves(profile, levels, holders.iter().map(FunctionCost::function));
    let spikes = holders.into_iter().map(|cost| Spike {
        cost,
        usual_bytes: if curves.are_usable { median(&by_function[&cost.function()]) } else { 0.0 },
    });
    let spike = spikes.max_by(|a, b| a.excess_bytes().total_cmp(&b.excess_bytes()))?;
    if spike.excess_bytes() < MIN_EXCESS_BYTES.max(curves.noise_bytes) {
        return None;
    }

    let mut gone_within = String::new();
    if curves.are_usable {
        let curve = &by_function[&spike.cost.function()];
        if !spike.stands_out(curve, heap.peak_bytes) {
            return None;
        }
        let peak_ns = heap.peak_ns?;
        let step = spike.step_when_gone(curve, (peak_ns / curves.step_ns) as usize)?;
        let length_ns = (step as u64 + 1) * curves.step_ns - peak_ns;
        let is_all_gone = spike.usual_bytes < spike.cost.value as f64 / 10.0;
        let outcome =
            if is_all_gone { "gone".into() } else { format!("back near {}", bytes(spike.usual_bytes as u64)) };
        gone_within = format!(", {outcome} within {}", duration(length_ns.next_multiple_of(ROUNDING_NS)));
    }
    let FunctionCost { culprit, value } = spike.cost;
    let message = format!(
        "{}{}{}; {} from {}{gone_within}",
        about(profile),
        bytes(heap.peak_bytes),
        heap.peak_ns.map(|time| format!(" at {}", duration(time))).unwrap_or_default(),
        bytes(value as u64),
        short_name(profile, culprit.attribution),
    );
    let evidence = FindingLink::default().metric(Metric::PeakBytes.name());
    Some(Finding { bytes: Some(value as u64), ..new_finding(profile, FindingKind::Peak, culprit, message, evidence) })
}
