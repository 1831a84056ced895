//! The function that makes the heap's peak.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::units::{bytes, duration};

use super::curves::{HeapCurves, quantile};
use super::ranking::{FunctionCost, rank_functions};
use super::wording::{Evidence, about, new_finding, short_name};
use crate::profile::Profile;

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
            && (height > 1.3 * quantile(curve, 0.9) || height > 3.0 * self.usual_bytes)
    }

    /// The first step after `peak_step` with nine tenths of the excess gone, unless that is the program's end.
    fn step_when_gone(&self, curve: &[f64], peak_step: usize) -> Option<usize> {
        let low_level = self.cost.value as f64 - 0.9 * self.excess_bytes();
        (peak_step + 1..curve.len().saturating_sub(2)).find(|&step| curve[step] < low_level)
    }
}

/// A peak is reported if it stands out and passes. Without curves that cannot be told, so any large one is reported.
pub fn find(profile: &Profile, curves: &HeapCurves) -> Option<Finding> {
    let heap = profile.summary.heap.as_ref()?;
    let holders = rank_functions(&profile.attributions, profile.at_peak.iter().copied().enumerate());
    let spikes = holders.into_iter().map(|cost| Spike {
        cost,
        usual_bytes: if curves.are_usable { quantile(curves.of(cost.function()), 0.5) } else { 0.0 },
    });
    let spike = spikes.max_by(|a, b| a.excess_bytes().total_cmp(&b.excess_bytes()))?;
    if spike.excess_bytes() < MIN_EXCESS_BYTES.max(curves.noise_bytes) {
        return None;
    }

    let mut gone_within = String::new();
    if curves.are_usable {
        let curve = curves.of(spike.cost.function());
        if !spike.stands_out(curve, heap.peak_bytes) {
            return None;
        }
        let peak_ns = heap.peak_ns?;
        let step = spike.step_when_gone(curve, (peak_ns / curves.step_ns) as usize)?;
        let length_ns = (step as u64 + 1) * curves.step_ns - peak_ns;
        gone_within = format!(", gone within {}", duration(length_ns.next_multiple_of(ROUNDING_NS)));
    }
    let FunctionCost { attribution, value } = spike.cost;
    let message = format!(
        "{}{}{}; {} from {}{gone_within}",
        about(profile),
        bytes(heap.peak_bytes),
        heap.peak_ns.map(|time| format!(" at {}", duration(time))).unwrap_or_default(),
        bytes(value as u64),
        short_name(profile, attribution),
    );
    let evidence = Evidence::default().metric(Metric::PeakBytes.name());
    Some(new_finding(profile, FindingKind::Peak, Some(attribution), message, evidence))
}
