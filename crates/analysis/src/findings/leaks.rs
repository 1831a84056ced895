//! The functions that left the most bytes unfreed when the program exited.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::summary::Exit;
use memtrace_model::suppressions::Suppressions;
use memtrace_model::units::bytes;
use rustc_hash::FxHashMap;

use super::attribution::is_real_code;
use super::ranking::{FunctionCost, rank_functions};
use super::suppression::suppression_reasons;
use super::wording::{Evidence, about, new_finding, short_name, through_wrapper};
use crate::profile::Profile;

const MIN_LEAK_BYTES: i64 = 1000;
const MAX_FINDINGS: usize = 3;

/// It needs only the stored profile, so a query can ask again with its own suppressions.
pub fn find(profile: &Profile, suppressions: &Suppressions) -> Vec<Finding> {
    if !has_exited(profile) || !profile.summary.complete || profile.attributions.is_empty() {
        return Vec::new();
    }
    // An image that called exec has had no chance to free, so only the last image of each process counts.
    let last_images: FxHashMap<_, _> = (0..).zip(&profile.processes).map(|(id, process)| (process.pid, id)).collect();
    let reasons = suppression_reasons(profile, suppressions);
    let is_reported = |site: usize| {
        let thread = profile.thread_of(site);
        let is_last_image = last_images[&profile.process_of(thread).pid] == thread.process.0;
        reasons[site].is_none() && is_last_image && is_real_code(profile, profile.attributions[site])
    };
    let leaked = profile.totals.heap.iter().map(|counts| counts.leaked).enumerate();
    let leaks = rank_functions(&profile.attributions, leaked.filter(|(site, _)| is_reported(*site)));

    let min_bytes = MIN_LEAK_BYTES.max(leaks.first().map_or(0, |largest| largest.value / 100));
    let reported = leaks.into_iter().take(MAX_FINDINGS).filter(|leak| leak.value >= min_bytes);
    reported.map(|leak| describe(profile, leak)).collect()
}

/// A program that was killed or is still running has had no chance to free. Where the format does not say how the
/// program ended, it is taken to have exited.
fn has_exited(profile: &Profile) -> bool {
    match profile.summary.exit {
        Some(Exit::Code(_)) => true,
        Some(Exit::Signal(_)) => false,
        None => !profile.contents.records_exit,
    }
}

fn describe(profile: &Profile, FunctionCost { attribution, value }: FunctionCost) -> Finding {
    let message = format!(
        "{} allocated {}{} that was never freed{}",
        short_name(profile, attribution),
        about(profile),
        bytes(value as u64),
        through_wrapper(profile, attribution),
    );
    let evidence = Evidence::default().metric(Metric::LeakedBytes.name());
    new_finding(profile, FindingKind::Leak, Some(attribution), message, evidence)
}
