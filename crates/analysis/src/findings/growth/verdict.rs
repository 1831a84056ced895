//! The verdict on a whole trace. That nothing grows is a claim, which is made only if no process leaves a doubt.

use memtrace_model::diagnostic::Data;
use memtrace_model::finding::{Finding, FindingKind, GrowthVerdict};
use memtrace_model::units::{bytes, counted};

use super::brief_lives;
use super::causes::{Cause, CauseFinder};
use super::deaths::{self, Death, LastRise};
use super::envelope::without_final_frees;
use super::idleness;
use super::life::Life;
use super::process::{ProcessJudge, ProcessVerdict};
use super::rise::Rise;
use super::sentences;
use super::siblings;
use super::trend;
use super::turnover::Turnover;
use crate::findings::curves::{HeapCurves, is_long_enough, median};
use crate::findings::inputs::FindingInputs;
use crate::findings::levels::{Levels, Memory};
use crate::findings::own_frames::ProfileFrames;
use crate::findings::wording::{in_process, rate};
use crate::profile::{HeapDetail, ProcessId, Profile};

const MAX_FINDINGS: usize = 5;
/// Less memory than this casts no doubt, in short processes or in their sum.
const MIN_DOUBT_BYTES: f64 = 1_000_000.0;

pub struct GrowthJudgement {
    pub verdict: GrowthVerdict,
    /// What the findings do not say: that nothing grows, or why that cannot be told.
    pub note: Option<String>,
    /// Deaths come first, and then the largest growth.
    pub findings: Vec<Finding>,
}

/// `callers` are by site: the caller of the function that it is attributed to.
pub fn judge(
    profile: &Profile,
    frames: &ProfileFrames,
    callers: &[u32],
    inputs: &FindingInputs,
    curves: &HeapCurves,
) -> GrowthJudgement {
    let unknown =
        |note: &str| GrowthJudgement { verdict: GrowthVerdict::Unknown, note: Some(note.into()), findings: Vec::new() };
    if profile.contents.heap == HeapDetail::Dumps && !profile.contents.has_dense_dumps {
        return unknown("Growth cannot be judged without 8 or more dumps that are spread over the run.");
    } else if !profile.summary.has_real_times() && !profile.summary.counts_dumps() {
        return unknown("Growth cannot be judged without times.");
    } else if profile.contents.heap == HeapDetail::Snapshots {
        return unknown("Growth is not judged from snapshots, since few of them have stacks.");
    }
    let judge_process = |(id, levels)| {
        let life = Life::new(profile, ProcessId(id), levels);
        ProcessJudge { life: &life, callers }.judge()
    };
    let processes = (0..).zip(&inputs.levels.processes).filter(|(_, levels)| is_long_enough(&levels.clock));
    let mut verdicts: Vec<_> = processes.map(judge_process).collect();
    siblings::excuse(profile, &inputs.levels, &mut verdicts);
    let rises: Vec<_> = verdicts.iter().flat_map(|verdict| &verdict.rises).collect();
    let deaths = deaths::find(profile, &inputs.levels, curves.noise_bytes);
    let mut findings = findings(&CauseFinder { profile, frames }, &rises, &deaths);
    findings.extend(sentences::other_deaths(profile, &findings));

    let (verdict, note) = if findings.iter().any(|finding| finding.kind == FindingKind::Growth) {
        (GrowthVerdict::Growing, None)
    } else if let Some(rise) = rises.first() {
        let rate = rate(profile, rise.bytes_per_second());
        let note =
            format!("Memory grows by {rate}{}, but its stacks are not known.", in_process(profile, rise.process));
        (GrowthVerdict::Growing, Some(note))
    } else if let Some(doubt) = doubt(profile, &inputs.levels, curves, &verdicts, &deaths) {
        (GrowthVerdict::Unknown, Some(doubt))
    } else {
        let brief_instances = brief_lives::instances(profile, &inputs.levels).count() as u64;
        (GrowthVerdict::Steady, Some(all_clear(&verdicts, curves, brief_instances)))
    };
    GrowthJudgement { verdict, note, findings }
}

fn findings(finder: &CauseFinder, rises: &[&Rise], deaths: &[Death]) -> Vec<Finding> {
    let profile = finder.profile;
    let causes_of =
        |memory| finder.causes(&rises.iter().copied().filter(|rise| rise.memory == memory).collect::<Vec<_>>());
    let mut causes = causes_of(Memory::Heap);
    // An allocator of the program's own maps arenas for the blocks that it reports.
    let has_heap_cause = |mapped: &Cause| {
        causes
            .iter()
            .any(|heap| heap.rise.process == mapped.rise.process && (0.5..2.0).contains(&(heap.gain / mapped.gain)))
    };
    let mapped: Vec<_> = causes_of(Memory::Mapped).into_iter().filter(|mapped| !has_heap_cause(mapped)).collect();
    causes.extend(mapped);
    causes.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    // An interpreter's arenas, for example, come with a little heap.
    let is_beside_larger = |cause: &Cause| {
        let is_larger = |other: &Cause| other.rise.memory != cause.rise.memory && other.gain > 10.0 * cause.gain;
        causes.iter().any(|other| other.rise.process == cause.rise.process && is_larger(other))
    };
    let mut causes: Vec<_> = causes.iter().copied().filter(|cause| !is_beside_larger(cause)).collect();

    let mut findings = Vec::new();
    for death in deaths {
        let growing = causes.iter().position(|cause| cause.rise.process == death.rise.process);
        let last = finder.causes(&[&death.rise]).into_iter().next();
        match (growing, last) {
            (_, Some(last)) if death.kind == LastRise::Burst && (!death.was_asked() || growing.is_none()) => {
                findings.push(sentences::death(profile, death, &last));
                causes.retain(|cause| cause.rise.process != last.rise.process || !is_same_function(cause, &last));
            }
            (Some(index), _) if !death.was_asked() => {
                findings.push(sentences::growth(profile, &causes.remove(index), 0, Some(death)));
            }
            (_, Some(last)) if !death.was_asked() => findings.push(sentences::death(profile, death, &last)),
            _ => {}
        }
    }
    while !causes.is_empty() && findings.len() < MAX_FINDINGS {
        let cause = causes.remove(0);
        let is_alike = |other: &&Cause| is_same_function(&cause, other) && other.gain >= cause.gain / 4.0;
        findings.push(sentences::growth(profile, &cause, causes.iter().filter(is_alike).count(), None));
        causes.retain(|other| !is_same_function(&cause, other));
    }
    findings
}

fn is_same_function(a: &Cause, b: &Cause) -> bool {
    let function_of = |cause: &Cause| cause.main.culprit.attribution.frame.function;
    function_of(a) == function_of(b) && a.rise.memory == b.rise.memory
}

/// Why it cannot be claimed that nothing grows, in a trace in which nothing was found to.
fn doubt(
    profile: &Profile,
    levels: &Levels,
    curves: &HeapCurves,
    verdicts: &[ProcessVerdict],
    deaths: &[Death],
) -> Option<String> {
    let mean_heap = |are_judged: bool| {
        let processes = levels.processes.iter().filter(|process| is_long_enough(&process.clock) == are_judged);
        let areas = processes.map(|process| process.heap.totals.iter().sum::<f64>() * process.clock.step_ns as f64);
        areas.sum::<f64>() / profile.summary.duration_ns.max(1) as f64
    };
    let doubts = verdicts.iter().filter_map(|verdict| verdict.doubt.as_ref());
    let has_turnover = verdicts.iter().any(|verdict| verdict.turnover.is_some());
    // A process's open step is missing from the sum, which therefore dips at the very end.
    let sum = without_final_frees(&curves.total);
    let min_gain = MIN_DOUBT_BYTES.max(curves.noise_bytes).max(median(sum) / 20.0);

    if verdicts.is_empty() && !curves.are_usable {
        Some("The run is too short to tell growth from start-up.".into())
    } else if let Some(doubt) = doubts.max_by(|a, b| a.bytes.total_cmp(&b.bytes)) {
        Some(format!("Growth cannot be told. {}", doubt.sentence))
    } else if deaths.iter().any(|death| !death.was_asked() && rose_late(levels, death)) {
        Some("Growth cannot be told, since the process was killed after a rise.".into())
    } else if let Some(growth) = trend::growth(sum, min_gain).filter(|_| profile.summary.processes > 1 && !has_turnover)
    {
        let gain = bytes(growth.gain as u64);
        Some(format!(
            "Growth cannot be told. The sum of the processes has risen by {gain}, though none shows it alone. They may pile up."
        ))
    } else if let Some(doubt) = idleness::doubt(profile, levels, MIN_DOUBT_BYTES.max(curves.noise_bytes)) {
        Some(doubt)
    } else if verdicts.is_empty() || mean_heap(false) > MIN_DOUBT_BYTES.max(mean_heap(true)) {
        Some("The processes that hold the memory live too briefly to tell growth from start-up.".into())
    } else if let Some(doubt) = brief_lives::doubt(profile, levels, MIN_DOUBT_BYTES.max(curves.noise_bytes)) {
        Some(doubt)
    } else if profile.summary.may_lack(Data::Heap) {
        Some("Nothing grows in what was recorded, but data is missing.".into())
    } else {
        None
    }
}

/// Whether the process's last rise ended in the second half of its life.
fn rose_late(levels: &Levels, death: &Death) -> bool {
    let clock = levels.processes[death.rise.process.0 as usize].clock;
    death.kind == LastRise::Earlier && death.rise.to_ns > clock.start_of(clock.steps / 2)
}

fn all_clear(verdicts: &[ProcessVerdict], curves: &HeapCurves, brief_instances: u64) -> String {
    let mut note = String::from("Nothing is growing.");
    if brief_instances > 0 {
        note += &format!(" That leaves out {} with too short a life.", counted(brief_instances, "instance"));
    }
    if verdicts.iter().any(|verdict| verdict.turnover == Some(Turnover::OfOlderBlocks)) {
        note += " The new blocks replace as many from before the recording, and RSS is level.";
    }
    if curves.noise_bytes > 0.0 {
        note += &format!(" Sampling would hide a gain below {}.", bytes(curves.noise_bytes as u64));
    }
    note
}
