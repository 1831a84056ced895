//! Says in sentences what is worth knowing about a profile. `docs/findings.md` states the rules and their thresholds.
//!
//! Each kind of finding has a file. `attribution` chooses the function that a finding names.

mod attribution;
mod churn;
mod coverage;
mod curves;
mod growth;
mod held_by;
mod hot;
mod inputs;
mod leaks;
mod levels;
mod lost;
mod order;
mod own_frames;
mod peak;
mod ranking;
mod rss_gap;
mod rss_gaps;
mod site_steps;
mod stalls;
mod step_clock;
mod suppression;
mod touched;
mod waste;
mod wording;

use memtrace_model::suppressions::Suppressions;

use crate::error::Result;
use crate::profile::Profile;
use curves::HeapCurves;
use own_frames::ProfileFrames;

pub use curves::MIN_POINTS;
pub use inputs::{FindingInputs, Wait};
pub use leaks::find as find_leaks;
pub use levels::{Levels, ProcessFigures, ProcessLevels};
pub use order::replace_leaks;
pub use rss_gaps::{ProcessSample, RssGaps};
pub use site_steps::{SiteMean, SiteSteps};
pub use step_clock::MAX_STEPS;
pub use suppression::{SuppressionReason, suppression_reasons, with_held_blocks};
pub use wording::NS_PER_DUMP;

/// Adds the findings, the verdict on growth and the attributions to a profile whose locations have their names.
/// `add_snapshots` runs in between, since it names blocks by their attributions.
pub fn add_to(
    profile: &mut Profile,
    inputs: &FindingInputs,
    add_snapshots: impl FnOnce(&mut Profile) -> Result<()>,
) -> Result<()> {
    let frames = ProfileFrames::new(&profile.code);
    let mut findings = Vec::new();
    if profile.summary.heap.is_some() {
        let callers;
        (profile.attributions, callers) = attribution::past_wrappers(profile, &frames, &inputs.levels);
        let curves = HeapCurves::new(profile, inputs);
        let growth = growth::judge(profile, &frames, &callers, inputs, &curves);
        profile.summary.growth = Some(growth.verdict);
        profile.summary.growth_note = growth.note;
        findings.extend(growth.findings);
        findings.extend(rss_gap::find(profile, inputs));
        findings.extend(peak::find(profile, &inputs.levels, &curves));
        findings.extend(churn::find(profile, &inputs.levels, &curves));
    }
    if !profile.summary.events.is_empty() || profile.summary.flow.is_some() {
        // What makes a wrapper is the way in which it allocates, so time goes to the innermost own function.
        let attributions = attribution::innermost(profile, &frames);
        findings.extend(stalls::find(profile, &inputs.longest_waits, &attributions));
        findings.extend(hot::find(profile, &attributions));
        findings.extend(touched::find(profile, &attributions));
    }
    drop(frames);
    add_snapshots(profile)?;
    findings.iter_mut().for_each(|finding| held_by::add_holder(profile, finding));
    findings.extend(leaks::find(profile, &Suppressions::default()));
    findings.extend(waste::find(profile));
    profile.summary.findings = order::merge_and_order(findings);
    profile.summary.unjudged = Some(coverage::unjudged(profile, inputs));
    Ok(())
}

/// Adds the attributions to a profile that has only the means of its levels, as a service's has.
pub fn attribute_means(profile: &mut Profile, levels: &Levels) {
    profile.attributions = attribution::past_wrappers(profile, &ProfileFrames::new(&profile.code), levels).0;
}

/// Adds the findings about growth and deaths to such a profile. The others need single events.
pub fn judge_means(profile: &mut Profile, inputs: &FindingInputs) {
    let frames = ProfileFrames::new(&profile.code);
    let callers;
    (profile.attributions, callers) = attribution::past_wrappers(profile, &frames, &inputs.levels);
    let growth = growth::judge(profile, &frames, &callers, inputs, &HeapCurves::new(profile, inputs));
    profile.summary.growth = Some(growth.verdict);
    profile.summary.growth_note = growth.note;
    profile.summary.findings = growth.findings;
}
