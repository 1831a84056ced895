//! A load that ends in the first half of a recording. The rules for shapes take its rise for start-up.

use memtrace_model::units::bytes;

use super::envelope::without_final_frees;
use crate::findings::curves::{MIN_RUN_NS, for_each_overlap, median};
use crate::findings::levels::{Levels, Memory};
use crate::findings::site_steps::sum_of;
use crate::findings::wording::moment;
use crate::profile::Profile;

/// Fewer steps do not tell a rise that goes on from one that is over at once.
const MIN_BUSY_STEPS: usize = 4;
/// An idle program allocates less than this share of what it did under load.
const MAX_IDLE_SHARE: f64 = 0.01;
/// The second half of the load must add this share of the level.
const MIN_LATE_SHARE: f64 = 0.05;

/// Says so if memory rose by `min_gain` or more until all processes went idle, and was kept.
pub fn doubt(profile: &Profile, levels: &Levels, min_gain: f64) -> Option<String> {
    let clock = levels.clock;
    let busy = busy_steps(&allocations_by_step(levels)).filter(|&steps| clock.start_of(steps) >= MIN_RUN_NS)?;
    let mut curve = vec![0.0; clock.steps];
    for memory in [Memory::Heap, Memory::Mapped] {
        for_each_overlap(levels, memory, |step, share, means| curve[step] += share * sum_of(means));
    }
    let [middle, late, top] = [busy / 2, busy * 3 / 4, busy].map(|step| curve[step]);
    let gain = top - middle;
    let is_rising =
        gain >= min_gain.max(MIN_LATE_SHARE * top) && late - middle >= gain / 8.0 && top - late >= gain / 8.0;
    let is_kept = *without_final_frees(&curve).last()? >= top - gain / 4.0;
    (is_rising && is_kept).then(|| {
        format!(
            "Growth cannot be told. Memory has risen to {}, and stopped only when the program went idle at {}. Keep the \
             load on to the end.",
            bytes(top as u64),
            moment(profile, clock.start_of(busy)),
        )
    })
}

/// Those of all processes, in each step of the whole trace.
fn allocations_by_step(levels: &Levels) -> Vec<f64> {
    let mut counts = vec![0.0; levels.clock.steps];
    for process in &levels.processes {
        let mut earlier = 0;
        for (step, figures) in process.figures.iter().enumerate() {
            let added = figures.allocations - std::mem::replace(&mut earlier, figures.allocations);
            if let Some(count) = counts.get_mut((process.clock.middle_of(step) / levels.clock.step_ns) as usize) {
                *count += added as f64;
            }
        }
    }
    counts
}

/// The number of steps after which the program stays idle for at least half of the trace. Its shutdown does not count.
fn busy_steps(counts: &[f64]) -> Option<usize> {
    let before_shutdown = &counts[..counts.len().saturating_sub(2)];
    (MIN_BUSY_STEPS..=counts.len() / 2).find(|&steps| {
        let (busy, idle) = before_shutdown.split_at(steps);
        let limit = MAX_IDLE_SHARE * median(&busy[steps / 2..]);
        idle.iter().all(|&count| count < limit)
    })
}
