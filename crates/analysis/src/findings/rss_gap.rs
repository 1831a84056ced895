//! Why resident memory is far above the live heap.

use std::cmp::Reverse;

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::units::{bytes, duration};

use super::curves::for_each_overlap;
use super::inputs::FindingInputs;
use super::levels::{Levels, Memory};
use super::ranking::{Culprit, FunctionCost, MIN_CULPRIT_SHARE, rank_functions};
use super::rss_gaps::{ProcessGap, gap_of};
use super::wording::{FindingLink, bare_finding, new_finding, short_name};
use crate::profile::{Profile, ResidentBytes, Series};

const MIN_GAP_BYTES: u64 = 16_000_000;

pub fn find(profile: &Profile, inputs: &FindingInputs) -> Option<Finding> {
    // With blocks missing, the gap may be live heap that was not seen.
    if !profile.summary.complete {
        return None;
    }
    let gaps = lasting_gaps(inputs)?;
    let parts = sum_parts(gaps);
    let time_ns = gaps[0].time_ns;
    let mappers = mapping_functions(profile, &inputs.levels, gaps);
    let pinner = pinning_function(profile, parts.allocator, inputs.held_when_pinned);

    let pinned_by =
        pinner.map(|pinner| format!(" (small blocks of {} pin its pages)", short_name(profile, pinner.attribution)));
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

    let chart = FindingLink::default().with("chart", "rss");
    let (culprit, evidence) = if parts.mappings >= parts.allocator.max(parts.remainder) {
        let mapper = mappers.first().map(|largest| largest.culprit);
        (mapper, chart.metric(Metric::MappedBytes.name()).ending_at(time_ns))
    } else if pinner.is_some() {
        (pinner, chart.metric(Metric::PinnedBytes.name()))
    } else {
        (None, chart)
    };
    let is_cause = |one: &&ProcessGap| gap_of(&one.parts) as f64 >= MIN_CULPRIT_SHARE * gap as f64;
    let process = gaps.iter().find(is_cause).map(|one| one.process);
    let finding = match culprit {
        Some(culprit) => new_finding(profile, FindingKind::RssGap, Culprit { process, ..culprit }, message, evidence),
        None => bare_finding(profile, FindingKind::RssGap, process, message, evidence),
    };
    Some(Finding { bytes: Some(gap), ..finding })
}

/// The functions whose direct mappings are resident in the processes that have these gaps.
fn mapping_functions(profile: &Profile, levels: &Levels, gaps: &[ProcessGap]) -> Vec<FunctionCost> {
    let resident = gaps.iter().flat_map(|gap| &gap.resident_mappings);
    let mut by_site: Vec<_> = resident.map(|&(site, bytes)| (site.0 as usize, bytes as i64)).collect();
    // An older recording tells only how much each site has mapped, resident or not.
    if by_site.is_empty() {
        for_each_overlap(levels, Memory::Mapped, |step, share, means| {
            if levels.clock.start_of(step + 1) == gaps[0].time_ns {
                by_site.extend(means.iter().map(|mean| (mean.site as usize, (share * f64::from(mean.bytes)) as i64)));
            }
        });
        by_site.retain(|&(site, _)| gaps.iter().any(|gap| gap.process == profile.thread_of(site).process));
    }
    rank_functions(profile, &profile.attributions, by_site)
}

fn sum_parts(gaps: &[ProcessGap]) -> ResidentBytes {
    let sum = |part: fn(&ResidentBytes) -> u64| gaps.iter().map(|gap| part(&gap.parts)).fold(0, u64::saturating_add);
    ResidentBytes {
        allocator: sum(|parts| parts.allocator),
        mappings: sum(|parts| parts.mappings),
        remainder: sum(|parts| parts.remainder),
        ..ResidentBytes::default()
    }
}

/// The gaps of the step with the largest sum that is reached for a quarter of the run, if that sum is large.
fn lasting_gaps(inputs: &FindingInputs) -> Option<&[ProcessGap]> {
    let moments = inputs.rss_gaps.0.chunk_by(|earlier, later| earlier.time_ns == later.time_ns);
    // Steps have been merged since, so some of these moments no longer end one.
    let mut steps: Vec<_> =
        moments.filter(|gaps| gaps[0].time_ns.is_multiple_of(inputs.levels.clock.step_ns)).collect();
    steps.sort_by_key(|gaps| Reverse(gap_of(&sum_parts(gaps))));
    let gaps = *steps.get(inputs.levels.clock.steps / 4)?;
    (gap_of(&sum_parts(gaps)) >= MIN_GAP_BYTES).then_some(gaps)
}

/// The function that pins a fifth of what the allocator holds, if pages were counted when it held about as much.
fn pinning_function(profile: &Profile, held_bytes: u64, held_when_pinned: u64) -> Option<Culprit> {
    let pinned = profile.totals.series(Series::of_metric(Metric::PinnedBytes)).iter().map(|sum| sum.amount);
    let largest = *rank_functions(profile, &profile.attributions, pinned.enumerate()).first()?;
    let is_same_gap = (held_bytes / 2..held_bytes.saturating_mul(2)).contains(&held_when_pinned);
    (is_same_gap && largest.value as u64 > held_bytes / 5).then_some(largest.culprit)
}

fn describe_mappers(profile: &Profile, mappers: &[FunctionCost]) -> String {
    let [largest, others @ ..] = mappers else { return "mapped directly".into() };
    let has_others = others.first().is_some_and(|next| next.value > largest.value / 20);
    format!(
        "mapped by {}{}",
        short_name(profile, largest.culprit.attribution),
        if has_others { " and others" } else { "" }
    )
}
