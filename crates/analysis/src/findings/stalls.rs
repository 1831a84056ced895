//! Long waits that hold a thread up.

use std::cmp::Reverse;

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::stacks::Origin;
use memtrace_model::units::duration;

use super::inputs::Wait;
use super::ranking::Culprit;
use super::wording::{FindingLink, new_finding, short_name};
use crate::profile::{Attribution, Profile, Series};

const MIN_STALL_NS: u64 = 25_000_000;
const MAX_FINDINGS: usize = 2;
/// Parts of the names of the runtime's functions in which a thread waits for work, or for others to end.
const IDLE_WORDS: [&str; 16] = [
    "poll",
    "select",
    "accept",
    "join",
    "wait4",
    "waitpid",
    "waitid",
    "cond_",
    "condition_variable",
    "Condvar",
    "sigwait",
    "sigsuspend",
    "pause",
    "park",
    "sem_",
    "barrier",
];
/// Parts of the names of those in which it waits for a lock.
const LOCK_WORDS: [&str; 4] = ["mutex", "Mutex", "rwlock", "RwLock"];
/// These wait for a lock whatever else their stack holds. The parking_lot crate parks a thread for it.
const PARKING_LOCKS: [&str; 2] = ["RawMutex::lock", "RawRwLock::lock"];

/// A long wait is a stall, unless it is for work, or waiting there is what its thread mostly does.
pub fn find(profile: &Profile, longest_waits: &[Wait], attributions: &[Attribution]) -> Vec<Finding> {
    let Some(wait_event) = profile.contents.waits else { return Vec::new() };
    let is_idle = ends_in_function_with(profile, &IDLE_WORDS);
    let is_lock = ends_in_function_with(profile, &LOCK_WORDS);
    let is_parked_on_lock = ends_in_function_with(profile, &PARKING_LOCKS);
    let lifetimes = thread_lifetimes(profile, wait_event);
    let is_stall = |&site: &usize| {
        let lifetime_ns = lifetimes[profile.sites[site].thread.0 as usize];
        let is_unusual = is_lock[site] || time_in(profile, wait_event, site) < lifetime_ns / 4.0;
        longest_waits[site].length_ns >= MIN_STALL_NS
            && (!is_idle[site] || is_parked_on_lock[site])
            && is_unusual
            && profile.code.function_of(&attributions[site].frame).origin == Origin::Own
    };
    let mut sites: Vec<_> = (0..longest_waits.len()).filter(is_stall).collect();

    // Each function is reported once, with its longest stall.
    sites.sort_by_key(|&site| (attributions[site].frame.function, Reverse(longest_waits[site])));
    sites.dedup_by_key(|site| attributions[*site].frame.function);
    sites.sort_by_key(|&site| Reverse(longest_waits[site]));

    let describe = |site: usize| {
        let Wait { length_ns, start_ns } = longest_waits[site];
        let thread = profile.thread_of(site);
        let message = format!(
            "thread {} blocked{} for {} in {}, at {}",
            thread.name,
            if is_lock[site] { " on a lock" } else { "" },
            duration(length_ns),
            short_name(profile, attributions[site]),
            duration(start_ns),
        );
        let evidence = FindingLink::default()
            .metric(Metric::WaitTime.name())
            .starting_at(start_ns)
            .ending_at(start_ns + length_ns)
            .with("thread", thread.tid.to_string());
        let culprit = Culprit { attribution: attributions[site], site, process: Some(thread.process) };
        new_finding(profile, FindingKind::Stall, culprit, message, evidence)
    };
    sites.into_iter().take(MAX_FINDINGS).map(describe).collect()
}

fn time_in(profile: &Profile, event: usize, site: usize) -> f64 {
    profile.totals.sum_of(Series::of_event(event), site).amount as f64
}

/// By thread: the time for which it ran or waited. Without CPU samples, the length of the trace stands in for that.
fn thread_lifetimes(profile: &Profile, wait_event: usize) -> Vec<f64> {
    let Some(cpu_event) = profile.summary.events.iter().position(|event| event.metric == Metric::CpuTime.name()) else {
        return vec![profile.summary.duration_ns as f64; profile.threads.len()];
    };
    let mut lifetimes = vec![0.0; profile.threads.len()];
    for (id, site) in profile.sites.iter().enumerate() {
        lifetimes[site.thread.0 as usize] += time_in(profile, wait_event, id) + time_in(profile, cpu_event, id);
    }
    lifetimes
}

/// By site: whether a function that its innermost own frame leads to has one of the words in its name.
fn ends_in_function_with(profile: &Profile, words: &[&str]) -> Vec<bool> {
    let has_word: Vec<_> =
        profile.code.functions.iter().map(|function| words.iter().any(|word| function.name.contains(word))).collect();
    profile.fold_stacks(|is_found, frame| match profile.code.function_of(frame).origin {
        Origin::Own => false,
        Origin::Kernel | Origin::Marker => is_found,
        Origin::Runtime | Origin::Library => is_found || has_word[frame.function as usize],
    })
}
