//! A service's instances that have too few digests to be judged. Each of their steps is one digest, of up to a day.
//!
//! Every restart makes one, so most cast no doubt. But a canary that leaked and was rolled back is one too.

use memtrace_model::units::bytes;

use super::envelope::highest;
use crate::findings::curves::is_long_enough;
use crate::findings::levels::{Levels, Memory, ProcessLevels};
use crate::findings::wording::in_process;
use crate::profile::{ProcessId, Profile};

/// A rise must be this share of the level that it is measured from.
const MIN_SHARE: f64 = 0.1;
/// A sum of sampled blocks wanders by the root of their number, and this many times that may be chance.
const MAX_WANDER_DEVIATIONS: f64 = 4.0;

/// There are none in a trace that is no service.
pub fn instances<'a>(profile: &Profile, levels: &'a Levels) -> impl Iterator<Item = (ProcessId, &'a ProcessLevels)> {
    let is_service = profile.contents.service_start_us.is_some();
    let all = (0..).map(ProcessId).zip(&levels.processes);
    all.filter(move |(_, life)| is_service && life.clock.steps > 0 && !is_long_enough(&life.clock))
}

/// Names the instance that has risen most, if that is by `min_gain` or more.
pub fn doubt(profile: &Profile, levels: &Levels, min_gain: f64) -> Option<String> {
    let mut rises = Vec::new();
    for memory in [Memory::Heap, Memory::Mapped] {
        let judged = levels.processes.iter().filter(|life| is_long_enough(&life.clock));
        let first_judged_start = judged.clone().map(|life| life.clock.start_ns).min();
        let judged: Vec<_> = judged.map(|life| (&life.release, highest(&life.of(memory).totals))).collect();
        let sample_bytes = if memory == Memory::Heap { profile.contents.sample_bytes as f64 } else { 0.0 };
        for (process, life) in instances(profile, levels) {
            let curve = &life.of(memory).totals;
            // The first digest has the start-up. Without two more, only the other instances tell what is usual.
            let usual = match curve[..] {
                [_, second, _, ..] => {
                    let peers = judged.iter().filter(|(release, _)| **release == life.release);
                    peers.map(|&(_, level)| level).fold(second, f64::max)
                }
                // The range may begin with the end of a long life, as that of an earlier and larger release.
                _ if first_judged_start.is_some_and(|start| life.clock.start_ns <= start) => continue,
                _ => judged.iter().map(|&(_, level)| level).fold(0.0, f64::max),
            };
            // The last digest may have little but the shutdown.
            let level = highest(&curve[curve.len().saturating_sub(2)..]);
            let wander = MAX_WANDER_DEVIATIONS * (usual * sample_bytes).sqrt();
            if level - usual >= min_gain.max(MIN_SHARE * usual).max(wander) {
                rises.push((level - usual, level, memory, process));
            }
        }
    }
    let (_, level, memory, process) = rises.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "Growth cannot be told. {} risen to {}{}, in an instance with too few segments or roll-ups to be judged. Record for \
         longer, or choose a range of under 8 hours, which is read by segments while they are kept.",
        if memory == Memory::Heap { "The heap has" } else { "Mappings have" },
        bytes(level as u64),
        in_process(profile, process),
    ))
}
