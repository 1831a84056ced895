//! Findings about time: stalls and hot code.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::stacks::Origin;
use memtrace_model::summary::{CPU_METRIC, WAIT_METRIC};
use memtrace_model::units::{Unit, duration};

use super::{Culprit, finding, moment, owners, rank};
use crate::builder::Clues;
use crate::ledger::Series;
use crate::profile::{Owner, Profile};

const MIN_STALL_NS: u64 = 25_000_000;
const MAX_STALLS: usize = 2;
const FEWEST_SAMPLES: u64 = 50;
/// Parts of the names of the runtime's functions in which a thread waits for work, or for others to end.
const IDLING: [&str; 16] = [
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
const LOCKING: [&str; 4] = ["mutex", "Mutex", "rwlock", "RwLock"];

pub fn find(profile: &Profile, clues: &Clues) -> Vec<Finding> {
    if profile.summary.events.is_empty() && profile.summary.flow.is_none() {
        return Vec::new();
    }
    let owners = owners::innermost(profile);
    stalls(profile, clues, &owners).into_iter().chain(hot(profile, &owners)).collect()
}

/// By site: whether the runtime's frames at the end of its stack have one of the words.
fn ends_in(profile: &Profile, words: &[&str]) -> Vec<bool> {
    let has_word: Vec<_> = profile.functions.iter().map(|it| words.iter().any(|word| it.name.contains(word))).collect();
    profile.fold_stacks(|found, frame| match profile.function_of(frame).origin {
        Origin::Own => false,
        Origin::Kernel | Origin::Marker => found,
        Origin::Runtime | Origin::Library => found || has_word[frame.function as usize],
    })
}

/// A long wait is a stall, unless it is for work, or waiting there is what its thread mostly does.
fn stalls(profile: &Profile, clues: &Clues, owners: &[Owner]) -> Vec<Finding> {
    let Some(event) = profile.contents.waits else { return Vec::new() };
    let cpu = profile.summary.events.iter().position(|event| event.metric == CPU_METRIC);
    let time_in = |event, site| profile.totals.sum_of(Series::of_event(event), site).amount as f64;
    let (is_idle, is_lock) = (ends_in(profile, &IDLING), ends_in(profile, &LOCKING));
    let mut by_thread = vec![0.0; profile.threads.len()];
    for (id, site) in profile.sites.iter().enumerate() {
        by_thread[site.thread.0 as usize] += time_in(event, id) + cpu.map_or(0.0, |cpu| time_in(cpu, id));
    }
    let is_stall = |&(site, &(length, _)): &(usize, &(u64, u64))| {
        let known = by_thread[profile.sites[site].thread.0 as usize];
        let life = if cpu.is_some() { known } else { profile.summary.duration_ns as f64 };
        let is_unusual = is_lock[site] || time_in(event, site) < life / 4.0;
        length >= MIN_STALL_NS
            && !is_idle[site]
            && is_unusual
            && profile.function_of(&owners[site].frame).origin == Origin::Own
    };
    let mut waits: Vec<_> = clues.longest_waits.iter().enumerate().filter(is_stall).collect();
    waits.sort_by_key(|&(site, &longest)| (owners[site].frame.function, std::cmp::Reverse(longest)));
    waits.dedup_by_key(|(site, _)| owners[*site].frame.function);
    waits.sort_by_key(|&(_, &longest)| std::cmp::Reverse(longest));
    let stall = |(site, &(length, start_ns)): (usize, &(u64, u64))| {
        let (thread, owner) = (&profile.threads[profile.sites[site].thread.0 as usize], owners[site]);
        let cause = if is_lock[site] { " on a lock" } else { "" };
        let (name, length_text) = (owner.name(profile), duration(length));
        let message =
            format!("thread {} blocked{cause} for {length_text} in {name}, at {}", thread.name, duration(start_ns));
        let view = [
            ("metric", WAIT_METRIC.into()),
            ("from", moment(start_ns)),
            ("to", moment(start_ns + length)),
            ("thread", thread.tid.to_string()),
        ];
        finding(profile, FindingKind::Stall, Some(owner), message, &view)
    };
    waits.into_iter().take(MAX_STALLS).map(stall).collect()
}

/// The series that says best where the program ran, and its metric.
fn work(profile: &Profile) -> Option<(Series, &str)> {
    let summary = &profile.summary;
    let is_work = |name: &str| name == CPU_METRIC || name == "samples" || name.contains("cycles");
    let events = summary
        .events
        .iter()
        .enumerate()
        .filter(|(_, event)| is_work(&event.metric) && event.period >= FEWEST_SAMPLES.into());
    match (events.min_by_key(|(_, event)| event.metric != CPU_METRIC), &summary.flow) {
        (Some((_, event)), _)
            if event.metric == CPU_METRIC
                && (event.period < 50_000_000 || event.period < (summary.duration_ns / 4).into()) =>
        {
            None
        }
        (Some((index, event)), _) => Some((Series::of_event(index), &event.metric)),
        (None, Some(flow)) if flow.time_ns.is_some() => Some((Series::FLOW_TIME, "flow_ns")),
        (None, flow) => flow.as_ref().map(|_| (Series::INSTRUCTIONS, "instructions")),
    }
}

fn hot(profile: &Profile, owners: &[Owner]) -> Option<Finding> {
    let (series, metric) = work(profile)?;
    let values = (0..profile.sites.len()).map(|site| (site, profile.totals.sum_of(series, site).amount));
    let all: f64 = values.clone().map(|(_, value)| value as f64).sum();
    let &Culprit { owner, value } = rank(owners, values.filter(|&(site, _)| owners[site].is_code(profile)))
        .first()
        .filter(|it| all > 0.0 && it.value as f64 >= all / 4.0)?;
    let unit = profile.summary.metrics.iter().find(|it| it.name == metric)?.unit;
    let what = if unit == Unit::Nanoseconds { "time" } else { metric };
    let message = format!(
        "{} takes {:.0}% of the {what} ({}), with the libraries that it calls",
        owner.name(profile),
        100.0 * value as f64 / all,
        unit.format(value)
    );
    Some(finding(
        profile,
        FindingKind::Hot,
        Some(owner),
        message,
        &[("metric", metric.into()), ("view", "flame".into())],
    ))
}
