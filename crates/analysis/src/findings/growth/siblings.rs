//! Tells from a process's siblings that its rise is what such a process does.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::envelope::highest;
use super::process::ProcessVerdict;
use super::site_curves::{by_function, curve_of, site_curves};
use crate::findings::levels::{Levels, Memory};
use crate::profile::{ProcessId, Profile};

/// This many processes of one name that each live for under a twentieth of the trace, and exit, are its jobs.
const MIN_JOBS: usize = 3;
/// A worker is compared with this many of its longest-lived siblings.
const MAX_SIBLINGS: usize = 3;

/// Clears the verdicts on brief jobs, and on workers that are only warming up.
///
/// A worker is warming up if a steady one of the same name and release lived half as long again, and held as much in
/// the same functions. The functions matter, since a parent has the name of its forked children, and other memory.
pub fn excuse(profile: &Profile, levels: &Levels, verdicts: &mut [ProcessVerdict]) {
    let name_of = |process: ProcessId| profile.processes[process.0 as usize].name.as_str();
    let kind_of = |process: ProcessId| (name_of(process), &levels.processes[process.0 as usize].release);
    let life_ns = |process: ProcessId| levels.processes[process.0 as usize].clock.length_ns();
    // An instance of a service that is restarted again and again is no job.
    let may_be_job = profile.contents.service_start_us.is_none();
    let is_brief = |process: ProcessId| may_be_job && life_ns(process) < profile.summary.duration_ns / 20;
    let mut jobs = FxHashMap::<&str, usize>::default();
    for (id, info) in (0..).zip(&profile.processes) {
        *jobs.entry(&info.name).or_default() += usize::from(info.end_ns.is_some() && is_brief(ProcessId(id)));
    }

    let (steady, suspects): (Vec<_>, Vec<_>) =
        verdicts.iter_mut().partition(|verdict| verdict.bytes_in_question() == 0.0);
    let mut steady: Vec<_> = steady.into_iter().map(|verdict| verdict.process).collect();
    steady.sort_by_key(|&process| Reverse(life_ns(process)));
    for verdict in suspects {
        let process = verdict.process;
        let is_warming_up = || {
            let longer_lived = steady.iter().take_while(|&&other| life_ns(other) >= life_ns(process) / 2 * 3);
            let mut siblings = longer_lived.filter(|&&other| kind_of(other) == kind_of(process)).take(MAX_SIBLINGS);
            verdict.rises.iter().all(|rise| rise.memory == Memory::Heap)
                && siblings
                    .any(|&sibling| excess_over(profile, levels, process, sibling) < verdict.bytes_in_question() / 4.0)
        };
        if (is_brief(process) && jobs[name_of(process)] >= MIN_JOBS) || is_warming_up() {
            verdict.rises.clear();
            verdict.doubt = None;
        }
    }
}

/// How much more a process's functions have held than they ever did in its sibling.
fn excess_over(profile: &Profile, levels: &Levels, process: ProcessId, sibling: ProcessId) -> f64 {
    let highest_by_function = |process: ProcessId| -> FxHashMap<u32, f64> {
        let heap = &levels.processes[process.0 as usize].heap;
        let sites = site_curves(heap, |site| (profile.attributions[site].frame.function, 0));
        by_function(&sites).map(|sites| (sites[0].function, highest(&curve_of(sites, heap.totals.len())))).collect()
    };
    let [own, other] = [process, sibling].map(highest_by_function);
    let excess_of = |(function, level): (&u32, &f64)| (level - other.get(function).unwrap_or(&0.0)).max(0.0);
    if own.is_empty() { f64::MAX } else { own.iter().map(excess_of).sum() }
}
