//! Why resident memory is far above the live heap.

use std::cmp::Reverse;

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::timeline::RssParts;
use memtrace_model::units::{bytes, duration};

use super::inputs::FindingInputs;
use super::levels::LevelSteps;
use super::ranking::{FunctionCost, rank_functions};
use super::wording::{Evidence, new_finding, short_name};
use crate::profile::{Attribution, Profile, Series};

const MIN_GAP_BYTES: u64 = 16_000_000;

pub fn find(profile: &Profile, inputs: &FindingInputs) -> Option<Finding> {
    // With blocks missing, the gap may be live heap that was not seen.
    if !profile.summary.complete {
        return None;
    }
    let (step, parts) = lasting_gap(&inputs.levels)?;
    let time_ns = (step as u64 + 1) * inputs.levels.step_ns;
    let mapped = inputs.levels.mapped.steps[step].iter().map(|mean| (mean.site as usize, mean.bytes as i64));
    let mappers = rank_functions(&profile.attributions, mapped);
    let pinner = pinning_function(profile, parts.allocator, inputs.held_when_pinned);

    let pinned_by = pinner.map(|pinner| format!(" (small blocks of {} pin its pages)", short_name(profile, pinner)));
    let mut shares = [
        (parts.allocator, format!("held by the allocator{}", pinned_by.unwrap_or_default())),
        (parts.mappings, describe_mappers(profile, &mappers)),
        (parts.remainder, "in stacks, global data or unexplained".into()),
    ];
    shares.sort_by_key(|(amount, _)| Reverse(*amount));
    let gap = gap_of(&parts);
    let large_shares = shares.iter().filter(|(amount, _)| *amount > gap / 20);
    let listed: Vec<_> = large_shares.map(|(amount, cause)| format!("{} {cause}", bytes(*amount))).collect();
    let message = format!("{} above the live heap at {}: {}", bytes(gap), duration(time_ns), listed.join(", "));

    let chart = Evidence::default().with("chart", "rss");
    let (attribution, evidence) = if parts.mappings >= parts.allocator.max(parts.remainder) {
        let mapper = mappers.first().map(|largest| largest.attribution);
        (mapper, chart.metric(Metric::MappedBytes.name()).ending_at(time_ns))
    } else if pinner.is_some() {
        (pinner, chart.metric(Metric::PinnedBytes.name()))
    } else {
        (None, chart)
    };
    Some(new_finding(profile, FindingKind::RssGap, attribution, message, evidence))
}

/// Files are left out, since the kernel can take those pages back.
fn gap_of(parts: &RssParts) -> u64 {
    parts.allocator.saturating_add(parts.mappings).saturating_add(parts.remainder)
}

/// The step with the largest gap that is reached for a quarter of the run, if that gap is large.
fn lasting_gap(levels: &LevelSteps) -> Option<(usize, RssParts)> {
    // Without a breakdown, the gap may be live heap that was not seen.
    let measured = levels.gauges.iter().enumerate().filter(|(_, gauges)| gauges.rss.has_breakdown());
    let mut steps: Vec<_> = measured.map(|(step, gauges)| (step, gauges.rss_parts())).collect();
    steps.sort_by_key(|(_, parts)| Reverse(gap_of(parts)));
    let (step, parts) = *steps.get(levels.gauges.len() / 4)?;
    (gap_of(&parts) >= MIN_GAP_BYTES.max(parts.heap / 2)).then_some((step, parts))
}

/// The function that pins a fifth of what the allocator holds, if pages were counted when it held about as much.
fn pinning_function(profile: &Profile, held_bytes: u64, held_when_pinned: u64) -> Option<Attribution> {
    let pinned = profile.totals.series(Series::of_metric(Metric::PinnedBytes)).iter().map(|sum| sum.amount);
    let largest = *rank_functions(&profile.attributions, pinned.enumerate()).first()?;
    let is_same_gap = (held_bytes / 2..held_bytes.saturating_mul(2)).contains(&held_when_pinned);
    (is_same_gap && largest.value as u64 > held_bytes / 5).then_some(largest.attribution)
}

fn describe_mappers(profile: &Profile, mappers: &[FunctionCost]) -> String {
    let [largest, others @ ..] = mappers else { return "mapped directly".into() };
    let has_others = others.first().is_some_and(|next| next.value > largest.value / 20);
    format!("mapped by {}{}", short_name(profile, largest.attribution), if has_others { " and others" } else { "" })
}
