//! The functions whose blocks a snapshot has found unreachable.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::snapshot::UNREACHABLE;
use memtrace_model::units::{bytes, counted};

use super::ranking::{FunctionCost, rank_functions};
use super::suppression::SuppressionReason;
use super::wording::{FindingLink, bare_finding, new_finding, short_name, through_wrapper};
use crate::profile::{Profile, SiteFigures};

const MAX_FINDINGS: usize = 3;
/// Without stacks, the runtime's own small leaks cannot be set aside.
const MIN_UNRECORDED_BYTES: u64 = 1000;

/// `reasons` are by site.
pub fn find(profile: &Profile, reasons: &[Option<SuppressionReason>]) -> Vec<Finding> {
    let all = profile.snapshots.latest().flat_map(|snapshot| &snapshot.sites);
    let lost = all.filter(|figures| figures.unreachable_bytes() > 0 && reasons[figures.site as usize].is_none());
    let function_of = |figures: &SiteFigures| {
        profile.attributions.get(figures.site as usize).map_or(0, |attribution| attribution.frame.function)
    };
    let (unrecorded, recorded): (Vec<&SiteFigures>, Vec<_>) = lost.partition(|figures| function_of(figures) == 0);
    let values = recorded.iter().map(|figures| (figures.site as usize, figures.unreachable_bytes() as i64));
    let ranked = rank_functions(profile, &profile.attributions, values);
    let min_bytes = ranked.first().map_or(0, |largest| largest.value / 100);
    let evidence = || FindingLink::default().metric(Metric::UnreachableBytes.name());

    let describe = |&cost: &FunctionCost| {
        let own: Vec<_> = recorded.iter().copied().filter(|figures| function_of(figures) == cost.function()).collect();
        let attribution = cost.culprit.attribution;
        let message = format!(
            "{} lost {}{}",
            short_name(profile, attribution),
            amounts(&own),
            through_wrapper(profile, attribution)
        );
        let finding = new_finding(profile, FindingKind::Leak, cost.culprit, message, evidence());
        Finding { bytes: Some(cost.value as u64), ..finding }
    };
    let mut findings: Vec<_> =
        ranked.iter().take(MAX_FINDINGS).filter(|cost| cost.value >= min_bytes).map(describe).collect();

    let unrecorded_bytes = sum(&unrecorded, SiteFigures::unreachable_bytes);
    if unrecorded_bytes >= MIN_UNRECORDED_BYTES {
        let message = format!("code that was not recorded lost {}", amounts(&unrecorded));
        let process = (unrecorded.len() == 1).then(|| profile.thread_of(unrecorded[0].site as usize).process);
        let holders = FindingLink::default().metric(Metric::HeldBytes.name()).with("view", "holders");
        let finding = bare_finding(profile, FindingKind::Leak, process, message, holders.with("holder", UNREACHABLE));
        findings.push(Finding { bytes: Some(unrecorded_bytes), ..finding });
    }
    findings
}

fn sum(sites: &[&SiteFigures], figure: impl Fn(&SiteFigures) -> u64) -> u64 {
    sites.iter().fold(0, |sum, figures| sum.saturating_add(figure(figures)))
}

/// How much is lost, and in which ways.
fn amounts(sites: &[&SiteFigures]) -> String {
    let ways = [
        (sum(sites, |figures| figures.lost_directly), "that nothing points to"),
        (sum(sites, |figures| figures.lost_with_others), "that only other lost blocks point to"),
        (sum(sites, |figures| figures.lost_in_cycles), "in cycles or behind them"),
    ];
    let ways: Vec<_> = ways.into_iter().filter(|&(size, _)| size > 0).collect();
    let blocks = counted(sum(sites, |figures| figures.lost_blocks), "block");
    let total = format!("{} in {blocks}", bytes(sum(sites, SiteFigures::unreachable_bytes)));
    match ways[..] {
        [(_, way)] if way.starts_with("that") => format!("{total} {way}"),
        [(_, way)] => format!("{total}, {way}"),
        _ => format!(
            "{total}: {}",
            ways.iter().map(|&(size, way)| format!("{} {way}", bytes(size))).collect::<Vec<_>>().join(", ")
        ),
    }
}
