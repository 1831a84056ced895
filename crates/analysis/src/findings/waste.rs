//! A large share of the heap that is in equal blocks, or in zeros.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::units::bytes;

use super::ranking::rank_functions;
use super::wording::{FindingLink, bare_finding, new_finding, short_name};
use crate::profile::{Profile, SiteFigures};

const MIN_BYTES: u64 = 10_000_000;
const MIN_SHARE: f64 = 0.25;

pub fn find(profile: &Profile) -> Option<Finding> {
    let totals = profile.summary.snapshot_totals.as_ref()?;
    let duplicate_bytes = totals.duplicate_bytes.unwrap_or(0);
    let zero_bytes = totals.zero_bytes.unwrap_or(0);
    let (metric, wasted, state, figure): (_, _, _, fn(&SiteFigures) -> u64) = match duplicate_bytes > zero_bytes {
        true => (Metric::DuplicateBytes, duplicate_bytes, "is in copies of other blocks", |site| site.duplicate_bytes),
        false => (Metric::ZeroBytes, zero_bytes, "is all zero or was never touched", |site| site.zero_bytes),
    };
    let share = wasted as f64 / totals.bytes as f64;
    if wasted < MIN_BYTES || share < MIN_SHARE {
        return None;
    }
    let message = format!("{} of the heap ({:.0}%) {state}", bytes(wasted), 100.0 * share);
    let evidence = FindingLink::default().metric(metric.name());
    let sites =
        profile.snapshots.latest().flat_map(|snapshot| &snapshot.sites).filter(|_| !profile.attributions.is_empty());
    let ranked =
        rank_functions(profile, &profile.attributions, sites.map(|site| (site.site as usize, figure(site) as i64)));
    // Where most blocks have no stack, the largest of the others says nothing.
    let finding = match ranked.first().filter(|largest| largest.value as u64 >= wasted / 10) {
        Some(largest) => {
            let name = short_name(profile, largest.culprit.attribution);
            let message = format!("{message}; {name} allocated {} of that", bytes(largest.value as u64));
            new_finding(profile, FindingKind::Waste, largest.culprit, message, evidence)
        }
        None => bare_finding(profile, FindingKind::Waste, None, message, evidence),
    };
    Some(Finding { bytes: Some(wasted), ..finding })
}
