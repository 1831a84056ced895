//! Why resident memory is far above the live heap.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::timeline::RssParts;
use memtrace_model::units::{bytes, duration};

use super::{finding, moment, rank};
use crate::builder::Clues;
use crate::ledger::Series;
use crate::profile::{Owner, Profile};

const MIN_GAP: u64 = 16_000_000;

/// Files are left out: the kernel can take those pages back.
fn gap_of(parts: &RssParts) -> u64 {
    parts.allocator.saturating_add(parts.mappings).saturating_add(parts.remainder)
}

pub fn gap(profile: &Profile, clues: &Clues) -> Option<Finding> {
    // Without a census, or with blocks missing, the gap may be live heap that was not seen.
    let counted =
        clues.gauges.iter().enumerate().filter(|(_, gauges)| profile.summary.complete && gauges.rss[4..] != [0; 3]);
    let mut steps: Vec<_> = counted.map(|(step, gauges)| (step, gauges.rss_parts())).collect();
    // One that lasts for a quarter of the run.
    steps.sort_by_key(|(_, parts)| std::cmp::Reverse(gap_of(parts)));
    let &(step, parts) =
        steps.get(clues.gauges.len() / 4).filter(|(_, parts)| gap_of(parts) >= MIN_GAP.max(parts.heap / 2))?;

    let mapped = clues.mapped.steps[step].iter().map(|&(site, mean)| (site as usize, mean as i64));
    let mappers = rank(&profile.owners, mapped);
    let mapper = mappers.first().map(|it| (it.owner, mappers.get(1).is_some_and(|next| next.value > it.value / 20)));
    let pinners = rank(
        &profile.owners,
        (0..profile.sites.len()).map(|site| (site, profile.totals.sum_of(Series::PINNED, site).amount)),
    );
    let is_same_gap = (parts.allocator / 2..parts.allocator.saturating_mul(2)).contains(&clues.held_when_pinned);
    let pinner = pinners.first().filter(|it| is_same_gap && it.value as u64 > parts.allocator / 5).map(|it| it.owner);

    let by = |(owner, has_company): (Owner, bool)| {
        format!("by {}{}", owner.name(profile), if has_company { " and others" } else { "" })
    };
    let pinned = pinner.map(|owner| format!(" (small blocks of {} pin its pages)", owner.name(profile)));
    let mut shares = [
        (parts.allocator, format!("held by the allocator{}", pinned.unwrap_or_default())),
        (parts.mappings, format!("mapped {}", mapper.map_or("directly".into(), by))),
        (parts.remainder, "in stacks, global data or unexplained".into()),
    ];
    shares.sort_by_key(|(amount, _)| std::cmp::Reverse(*amount));
    let (gap, time_ns) = (gap_of(&parts), (step as u64 + 1) * clues.step_ns);
    let listed: Vec<_> = shares
        .iter()
        .filter(|(amount, _)| *amount > gap / 20)
        .map(|(amount, what)| format!("{} {what}", bytes(*amount)))
        .collect();
    let message = format!("{} above the live heap at {}: {}", bytes(gap), duration(time_ns), listed.join(", "));

    let mut view = vec![("chart", "rss".into())];
    let owner = if shares[0].0 == parts.mappings {
        view.extend([("metric", "mapped_bytes".into()), ("to", moment(time_ns))]);
        mapper.map(|(owner, _)| owner)
    } else {
        view.extend(pinner.map(|_| ("metric", "pinned_bytes".into())));
        pinner
    };
    Some(finding(profile, FindingKind::RssGap, owner, message, &view))
}
