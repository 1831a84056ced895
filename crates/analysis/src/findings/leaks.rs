//! Leaks: the unreachable blocks of the processes that have a snapshot, and what the others left unfreed at their exit.

use memtrace_model::diagnostic::{Data, NO_SNAPSHOT};
use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::summary::{Ending, Exit};
use memtrace_model::suppressions::Suppressions;
use memtrace_model::units::bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::attribution::is_real_code;
use super::curves::noise_bytes;
use super::lost;
use super::ranking::{FunctionCost, rank_functions};
use super::suppression::{SuppressionReason, suppression_reasons, with_held_blocks};
use super::wording::{FindingLink, about, new_finding, short_name, through_wrapper};
use crate::profile::{HeapDetail, ProcessId, ProcessKey, Profile, add_wrapping, wrapping_sum};

const MIN_LEAK_BYTES: i64 = 1000;
const MAX_FINDINGS: usize = 3;
/// A program that leaves most of its heap unfreed, in this many functions or after this long, makes no attempt to free it.
const MIN_UNCLEANED_FUNCTIONS: usize = 20;
const MIN_UNCLEANED_RUN_NS: u64 = 5_000_000_000;

/// It needs only the stored profile, so a query can ask again with its own suppressions.
pub fn find(profile: &Profile, suppressions: &Suppressions) -> Vec<Finding> {
    let can_find_lost = !profile.snapshots.list.is_empty() && !profile.summary.may_lack(Data::Heap);
    // These formats have the heap only at some moments of the run.
    let has_last_blocks = ![HeapDetail::Dumps, HeapDetail::Snapshots].contains(&profile.contents.heap);
    let can_find_unfreed =
        has_exited(profile) && has_last_blocks && profile.summary.complete && !profile.attributions.is_empty();
    if !can_find_lost && !can_find_unfreed {
        return Vec::new();
    }
    let reasons = suppression_reasons(profile, suppressions);
    let lost = can_find_lost.then(|| lost::find(profile, &with_held_blocks(profile, &reasons)));
    let has_failed = profile.summary.message_of(NO_SNAPSHOT).is_some();
    let missed_snapshot = has_failed || !profile.snapshots.list.is_empty();
    let unfreed = can_find_unfreed.then(|| find_unfreed(profile, &reasons)).into_iter().flatten();
    lost.into_iter().flatten().chain(unfreed.map(|finding| Finding { missed_snapshot, ..finding })).collect()
}

fn find_unfreed(profile: &Profile, reasons: &[Option<SuppressionReason>]) -> Vec<Finding> {
    let with_snapshot: FxHashSet<_> = profile.snapshots.list.iter().map(|snapshot| snapshot.process).collect();
    // An image that called exec has had no chance to free, so only the last image of each process counts.
    let keys = ProcessKey::of_all(&profile.processes);
    let last_images: FxHashMap<_, _> = keys.iter().zip(0..).collect();
    let is_reported = |site: usize| {
        let thread = profile.thread_of(site);
        let process = profile.process_of(thread);
        let could_free = last_images[&keys[thread.process.0 as usize]] == thread.process.0
            && !matches!(process.ending, Some(Ending::Killed { .. }))
            && (process.end_ns.is_some() || !profile.contents.records_exit);
        let is_judged = could_free && !with_snapshot.contains(&thread.process.0);
        reasons[site].is_none() && is_judged && is_real_code(profile, profile.attributions[site])
    };
    let leaked = profile.totals.heap.iter().map(|counts| counts.leaked).enumerate();
    let unfreed: Vec<_> = leaked.filter(|&(site, bytes)| bytes != 0 && is_reported(site)).collect();
    // One small block that a sample has hit would else pass for a large leak.
    let min_bytes = MIN_LEAK_BYTES.max(noise_bytes(profile) as i64);
    let rank = |is_selected: &dyn Fn(ProcessId) -> bool| {
        let selected = unfreed.iter().copied().filter(|&(site, _)| is_selected(profile.thread_of(site).process));
        let leaks = rank_functions(profile, &profile.attributions, selected);
        Some(leaks).filter(|leaks| leaks.first().is_some_and(|largest| largest.value >= min_bytes))
    };
    // A sum over workers that ran one after another would be memory that never existed.
    let describe_largest_process = |leaks: Vec<FunctionCost>| {
        let largest = profile.thread_of(leaks[0].culprit.site).process;
        let own = unfreed.iter().copied().filter(|&(site, _)| profile.thread_of(site).process == largest);
        describe_uncleaned(profile, &rank_functions(profile, &profile.attributions, own))
    };
    let Some(all) = rank(&|_| true) else { return Vec::new() };
    if is_uncleaned(profile, &all) {
        return vec![describe_largest_process(all)];
    }

    let uncleaned_names = uncleaned_programs(profile, &unfreed);
    let cleans_up = |process: ProcessId| !uncleaned_names.contains(profile.processes[process.0 as usize].name.as_str());
    let (leaks, untold) = if uncleaned_names.is_empty() {
        (all, None)
    } else {
        (rank(&cleans_up).unwrap_or_default(), rank(&|process| !cleans_up(process)).map(describe_largest_process))
    };
    let min_bytes = min_bytes.max(leaks.first().map_or(0, |largest| largest.value / 100));
    let reported = leaks.into_iter().take(MAX_FINDINGS).filter(|leak| leak.value >= min_bytes);
    reported.map(|leak| describe(profile, leak)).chain(untold).collect()
}

/// The names of the processes that do not clean up although the trace as a whole does, as a shell before a larger
/// program. `unfreed` are pairs of a site and its bytes.
fn uncleaned_programs<'a>(profile: &'a Profile, unfreed: &[(usize, i64)]) -> FxHashSet<&'a str> {
    let mut by_process = FxHashMap::<usize, (FxHashSet<u32>, i64)>::default();
    for &(site, bytes) in unfreed {
        let (functions, sum) = by_process.entry(profile.thread_of(site).process.0 as usize).or_default();
        functions.insert(profile.attributions[site].frame.function);
        add_wrapping(sum, bytes);
    }
    by_process.retain(|&process, (functions, sum)| {
        let peak = profile.process_peaks.get(process);
        functions.len() >= MIN_UNCLEANED_FUNCTIONS && peak.is_some_and(|peak| *sum > peak.heap / 2)
    });
    by_process.into_keys().map(|process| profile.processes[process].name.as_str()).collect()
}

/// Whether the program leaves its working memory to the kernel, as services and most large programs do.
fn is_uncleaned(profile: &Profile, leaks: &[FunctionCost]) -> bool {
    let summary = &profile.summary;
    let is_large = leaks.len() >= MIN_UNCLEANED_FUNCTIONS || summary.duration_ns >= MIN_UNCLEANED_RUN_NS;
    is_large && summary.heap.as_ref().is_some_and(|heap| sum_of(leaks) > heap.peak_bytes / 2)
}

fn sum_of(leaks: &[FunctionCost]) -> u64 {
    wrapping_sum(leaks.iter().map(|leak| leak.value)) as u64
}

/// A program that was killed or is still running has had no chance to free. Where the format does not say how the
/// program ended, it is taken to have exited.
pub fn has_exited(profile: &Profile) -> bool {
    profile.summary.exit.map_or(!profile.contents.records_exit, |exit| matches!(exit, Exit::Code(_)))
}

fn describe(profile: &Profile, FunctionCost { culprit, value }: FunctionCost) -> Finding {
    let message = format!(
        "{} allocated {}{} that was never freed{}",
        short_name(profile, culprit.attribution),
        about(profile),
        bytes(value as u64),
        through_wrapper(profile, culprit.attribution),
    );
    let evidence = FindingLink::default().metric(Metric::LeakedBytes.name());
    Finding { bytes: Some(value as u64), ..new_finding(profile, FindingKind::Leak, culprit, message, evidence) }
}

/// It has no `bytes` and no stack, since none of that memory is known to be lost. `leaks` are those of one process.
fn describe_uncleaned(profile: &Profile, leaks: &[FunctionCost]) -> Finding {
    let FunctionCost { culprit, value } = leaks[0];
    let message = format!(
        "cannot be told, since the program does not clean up: {} allocated {}{} of the {} that was never freed",
        short_name(profile, culprit.attribution),
        about(profile),
        bytes(value as u64),
        bytes(sum_of(leaks)),
    );
    let evidence = FindingLink::default().metric(Metric::LeakedBytes.name());
    Finding { stack: Vec::new(), ..new_finding(profile, FindingKind::Leak, culprit, message, evidence) }
}
