//! Tells which kinds of finding a trace could not have shown, so that nobody takes their absence for good news.

use memtrace_model::diagnostic::{Data, NO_WAIT_STACKS, PEAK_WITHOUT_STACKS};
use memtrace_model::finding::{FindingKind, GrowthVerdict, Unjudged};
use memtrace_model::summary::{Ending, Summary};

use super::hot;
use super::inputs::FindingInputs;
use super::leaks::has_exited;
use crate::profile::{HeapDetail, Profile};

const NO_HEAP: &str = "the trace has no heap";

/// The profile must have its verdict on growth.
pub fn unjudged(profile: &Profile, inputs: &FindingInputs) -> Vec<Unjudged> {
    let unjudged = |kind| Some(Unjudged { kind, reason: reason(kind, profile, inputs)? });
    FindingKind::ALL.into_iter().filter_map(unjudged).collect()
}

fn reason(kind: FindingKind, profile: &Profile, inputs: &FindingInputs) -> Option<String> {
    let summary = &profile.summary;
    let reason = match kind {
        FindingKind::Killed => return killed_reason(profile),
        FindingKind::Stall if profile.contents.waits.is_none() => Some("the trace has no waits; record with --waits"),
        FindingKind::Stall => summary.message_of(NO_WAIT_STACKS),
        FindingKind::Hot => {
            (!hot::is_measured(summary)).then_some("the trace has too few CPU samples or none; record with --cpu")
        }
        FindingKind::Waste => {
            summary.snapshot_totals.is_none().then_some("the trace has no snapshot; record with --snapshot")
        }
        FindingKind::Leak if has_exited_after_snapshot(summary) => {
            let advice = summary.exit_snapshot_advice();
            return Some(format!("a process exited after its last snapshot, and may have leaked since; {advice}"));
        }
        FindingKind::Leak if has_snapshots_of_all(summary) => None,
        _ if summary.heap.is_none() => Some(NO_HEAP),
        FindingKind::Growth if matches!(summary.growth, Some(GrowthVerdict::Growing | GrowthVerdict::Steady)) => None,
        FindingKind::Growth => Some(summary.growth_note.as_deref().unwrap_or("growth cannot be told")),
        FindingKind::Leak => leak_reason(profile),
        FindingKind::RssGap => rss_gap_reason(summary, inputs),
        FindingKind::Peak if profile.contents.heap == HeapDetail::Dumps => Some("a peak can pass between two dumps"),
        FindingKind::Peak => summary.message_of(PEAK_WITHOUT_STACKS),
        FindingKind::Churn => {
            (profile.contents.heap < HeapDetail::Events).then_some("this format does not have single allocations")
        }
    };
    reason.map(String::from)
}

/// The leaks of a process with a snapshot are only those that the snapshot has found.
fn has_exited_after_snapshot(summary: &Summary) -> bool {
    summary.snapshot_totals.as_ref().is_some_and(|totals| totals.processes_exited_since > 0)
}

fn has_snapshots_of_all(summary: &Summary) -> bool {
    summary.snapshot_totals.as_ref().is_some_and(|totals| totals.processes_without == 0)
        && !summary.may_lack(Data::Heap)
}

fn killed_reason(profile: &Profile) -> Option<String> {
    if profile.summary.exit.is_none() {
        return Some("the trace does not say how the program ended".into());
    }
    // Process 0 stands for none.
    let unknown = profile.processes.iter().skip(1).find(|process| process.ending.is_none())?;
    Some(format!("the trace does not say how {} ({}) ended", unknown.name, unknown.pid))
}

fn leak_reason(profile: &Profile) -> Option<&'static str> {
    let summary = &profile.summary;
    if !summary.complete {
        Some("leaks are not looked for where data is missing")
    } else if summary.partial_run().is_some() {
        Some("the trace covers only a part of the run, so blocks may yet be freed; use --fail-on growth")
    } else if !has_exited(profile) {
        Some("the program did not exit, and so had no chance to free its blocks")
    } else if profile.processes.iter().any(|process| matches!(process.ending, Some(Ending::Killed { .. }))) {
        Some("one of the processes was killed, and so had no chance to free its blocks")
    } else if profile.contents.heap == HeapDetail::Dumps {
        Some("a dump has the blocks in use, which may yet be freed; use --fail-on growth on several")
    } else if profile.contents.heap == HeapDetail::Snapshots {
        Some("this format has only snapshots of the heap, and few of them have stacks")
    } else if summary.estimated {
        Some("a sampled heap can miss a leak; record without --heap-sample, or limit leaked_bytes")
    } else {
        None
    }
}

/// A gap must last for a quarter of the run, so it cannot be ruled out with parts of RSS for less than that.
fn rss_gap_reason(summary: &Summary, inputs: &FindingInputs) -> Option<&'static str> {
    let gauges = &inputs.levels.gauges;
    let measured_steps = gauges.iter().filter(|gauges| gauges.rss.has_breakdown()).count();
    if !summary.complete {
        Some("a gap is not looked for where data is missing")
    } else {
        (measured_steps <= gauges.len() / 4).then_some("the trace does not have RSS in parts for long enough")
    }
}
