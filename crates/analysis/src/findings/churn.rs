//! The function that makes the most short-lived blocks.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::units::count;

use super::curves::HeapCurves;
use super::levels::Levels;
use super::ranking::{FunctionCost, rank_functions};
use super::wording::{FindingLink, about, new_finding, short_name, through_wrapper};
use crate::profile::{HeapDetail, Profile};

const MIN_ALLOCATIONS: i64 = 100_000;
const MIN_ALLOCATIONS_PER_SECOND: f64 = 50_000.0;
const MAX_MEAN_LIFETIME_NS: f64 = 1_000_000.0;

pub fn find(profile: &Profile, levels: &Levels, curves: &HeapCurves) -> Option<Finding> {
    let summary = &profile.summary;
    let all_allocations = summary.heap.as_ref()?.allocations.filter(|_| profile.contents.heap >= HeapDetail::Events)?;
    let seconds = summary.has_real_times().then_some(summary.duration_ns as f64 / 1e9);
    let is_frequent = |cost: &FunctionCost| {
        cost.value >= MIN_ALLOCATIONS.max((all_allocations / 10) as i64)
            && seconds.is_none_or(|seconds| cost.value as f64 >= MIN_ALLOCATIONS_PER_SECOND * seconds)
    };
    let allocations = profile.totals.heap.iter().map(|counts| counts.allocations).enumerate();
    let mut frequent = rank_functions(profile, &profile.attributions, allocations).into_iter().take_while(is_frequent);
    let FunctionCost { culprit, value } = frequent.find(|cost| is_short_lived(profile, levels, curves, cost))?;

    let message = format!(
        "{} makes {}{} mostly short-lived blocks, {:.0}% of all allocations{}",
        short_name(profile, culprit.attribution),
        about(profile),
        count(value as u64),
        100.0 * value as f64 / all_allocations as f64,
        through_wrapper(profile, culprit.attribution),
    );
    let evidence = FindingLink::default().metric(Metric::Allocations.name());
    Some(new_finding(profile, FindingKind::Churn, culprit, message, evidence))
}

/// Whether most of a function's allocations are temporary, or its bytes live only briefly on average.
fn is_short_lived(profile: &Profile, levels: &Levels, curves: &HeapCurves, allocations: &FunctionCost) -> bool {
    let mut allocated_bytes = 0.0;
    let mut temporary = 0;
    let mut area = 0.0;
    for (site, (counts, attribution)) in profile.totals.heap.iter().zip(&profile.attributions).enumerate() {
        if attribution.frame.function == allocations.function() {
            allocated_bytes += counts.allocated as f64;
            temporary += counts.temporary;
            area += levels.heap_area(site, counts.live, profile.summary.duration_ns);
        }
    }
    temporary > allocations.value / 2 || (curves.are_usable && area < MAX_MEAN_LIFETIME_NS * allocated_bytes)
}
