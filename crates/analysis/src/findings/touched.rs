//! The function that first touched the most pages, where the recorded blocks do not explain them.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::units::bytes;

use super::attribution::is_real_code;
use super::ranking::{FunctionCost, rank_functions};
use super::wording::{FindingLink, new_finding, short_name};
use crate::profile::{Attribution, Profile, Series};

/// A program touches about this much just to start.
const MIN_TOUCHED_BYTES: u64 = 16_000_000;

pub fn find(profile: &Profile, attributions: &[Attribution]) -> Option<Finding> {
    let (summary, metric) = (&profile.summary, Metric::TouchedBytes.name());
    let event = summary.events.iter().position(|event| event.metric == metric)?;
    let total = Metric::TouchedBytes.total(summary)?;
    if total < MIN_TOUCHED_BYTES.max(Metric::PeakBytes.total(summary).unwrap_or(0).saturating_mul(2)) {
        return None;
    }
    let values = profile.totals.series(Series::of_event(event)).iter().map(|sum| sum.amount).enumerate();
    let ranked =
        rank_functions(profile, attributions, values.filter(|&(site, _)| is_real_code(profile, attributions[site])));
    let &FunctionCost { culprit, value } = ranked.first()?;
    let message = format!(
        "{} first touched about {} of {}, by samples of page faults; recorded blocks do not explain those pages, and \
         some may have been given back",
        short_name(profile, culprit.attribution),
        bytes(value as u64),
        bytes(total),
    );
    let evidence = FindingLink::default().metric(metric).with("view", "flame");
    Some(Finding { bytes: Some(value as u64), ..new_finding(profile, FindingKind::RssGap, culprit, message, evidence) })
}
