//! Says in sentences what is worth knowing about a profile. `docs/findings.md` states the rules and their thresholds.
//!
//! Each kind of finding has a file. `attribution` chooses the function that a finding names.

mod attribution;
mod churn;
mod curves;
mod growth;
mod hot;
mod inputs;
mod leaks;
mod levels;
mod peak;
mod ranking;
mod rss_gap;
mod stalls;
mod suppression;
mod trend;
mod wording;

use memtrace_model::suppressions::Suppressions;

use crate::profile::Profile;
use curves::HeapCurves;

pub use inputs::{FindingInputs, Wait};
pub use leaks::find as find_leaks;
pub use levels::LevelSteps;
pub use suppression::{SuppressionReason, suppression_reasons};

/// Adds the findings, the note on growth and the attributions to a profile whose locations have their names.
pub fn add_to(profile: &mut Profile, inputs: &FindingInputs) {
    let mut findings = Vec::new();
    if profile.summary.heap.is_some() {
        profile.attributions = attribution::past_wrappers(profile, &inputs.levels);
        let curves = HeapCurves::new(profile, inputs);
        match growth::find(profile, &inputs.levels, &curves) {
            Ok(growing) if growing.is_empty() => profile.summary.growth_note = Some("Nothing is growing.".into()),
            Ok(growing) => findings.extend(growing),
            Err(reason) => profile.summary.growth_note = Some(reason.into()),
        }
        findings.extend(leaks::find(profile, &Suppressions::default()));
        findings.extend(rss_gap::find(profile, inputs));
        findings.extend(peak::find(profile, &curves));
        findings.extend(churn::find(profile, &curves));
    }
    if !profile.summary.events.is_empty() || profile.summary.flow.is_some() {
        // What makes a wrapper is the way in which it allocates, so time goes to the innermost own function.
        let attributions = attribution::innermost(profile);
        findings.extend(stalls::find(profile, &inputs.longest_waits, &attributions));
        findings.extend(hot::find(profile, &attributions));
    }
    findings.sort_by_key(|finding| finding.kind);
    profile.summary.findings = findings;
}
