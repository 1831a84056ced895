//! What a curve means within the life of one process: where that ends, goes idle, or is only sampled.

use memtrace_model::diagnostic::ATTACHED;
use memtrace_model::summary::Ending;

use super::envelope::{changes_of, highest, largest_fall, without_final_frees};
use super::shape::{Growth, start_of};
use super::trend;
use super::turnover::{OlderBlocks, may_replace_older};
use crate::findings::curves::{median, noise_bytes};
use crate::findings::levels::{Memory, ProcessLevels};
use crate::profile::{ProcessId, Profile};

const MIN_GAIN_BYTES: f64 = 50_000.0;
/// A process that has ended while others went on has given its memory back, so only a larger gain matters.
const MIN_PAST_GAIN_BYTES: f64 = 1_000_000.0;

/// One process that has lived long enough to be judged.
pub struct Life<'a> {
    pub profile: &'a Profile,
    pub process: ProcessId,
    pub levels: &'a ProcessLevels,
    /// The mean distance between heap samples, or 0.
    sample_bytes: f64,
    usual_heap_bytes: f64,
    busy_steps: Option<usize>,
}

impl<'a> Life<'a> {
    pub fn new(profile: &'a Profile, process: ProcessId, levels: &'a ProcessLevels) -> Self {
        let usual_heap_bytes = median(&levels.heap.totals);
        Self {
            profile,
            process,
            levels,
            sample_bytes: profile.contents.sample_bytes as f64,
            usual_heap_bytes,
            busy_steps: busy_steps(levels),
        }
    }

    /// Whether it ended well before the trace did. That never excuses an instance of a service, which is restarted.
    pub fn is_past(&self) -> bool {
        let is_instance = self.profile.contents.service_start_us.is_some();
        !is_instance && self.levels.end_ns.is_some_and(|end_ns| end_ns < self.profile.summary.duration_ns / 10 * 9)
    }

    pub fn never_falls(&self, curve: &[f64]) -> bool {
        let judged = &self.before_shutdown(curve)[start_of(curve)..];
        largest_fall(judged) <= (highest(judged) - judged[0]) / 25.0
    }

    /// Whether the live heap after start-up shows all that was freed.
    pub fn is_heap_known(&self) -> bool {
        let steps = self.levels.figures.len();
        !may_replace_older(self.levels, self.older_blocks(), steps / 5, steps - 1)
    }

    /// The curve's growth, and whether that has ended because the process went idle.
    pub fn growth(&self, curve: &[f64], min_gain: f64) -> Option<(Growth, bool)> {
        let to_the_end = trend::growth(self.before_shutdown(curve), min_gain).map(|growth| (growth, false));
        to_the_end.or_else(|| {
            let growth = self.growth_until_idle(curve, min_gain)?;
            let idle_steps = curve.len() - 1 - growth.to;
            (idle_steps <= curve.len() / 5 && growth.to - growth.from >= 3 * idle_steps).then_some((growth, true))
        })
    }

    /// Growth that lasts until the whole process stops allocating, in the second half of its life, and is kept. People
    /// often stop the load a while before they stop the recording.
    pub fn growth_until_idle(&self, curve: &[f64], min_gain: f64) -> Option<Growth> {
        let growth = trend::growth(&curve[..self.busy_steps?], min_gain)?;
        (*self.before_shutdown(curve).last()? >= curve[growth.to] - growth.gain / 4.0).then_some(growth)
    }

    pub fn before_shutdown<'c>(&self, curve: &'c [f64]) -> &'c [f64] {
        let info = &self.profile.processes[self.process.0 as usize];
        let has_shut_down = match info.ending {
            Some(ending) => !matches!(ending, Ending::Killed { .. }),
            None => info.end_ns.is_some() || !self.profile.contents.records_exit,
        };
        if has_shut_down { without_final_frees(curve) } else { curve }
    }

    pub fn min_gain(&self, memory: Memory, curve: &[f64]) -> f64 {
        let absolute = if self.is_past() { MIN_PAST_GAIN_BYTES } else { MIN_GAIN_BYTES };
        let min_gain = absolute.max(self.usual_heap_bytes / 1000.0);
        if memory == Memory::Mapped || self.sample_bytes == 0.0 {
            return min_gain;
        }
        // Where sampled blocks come and go, their sum wanders by the square root of their number.
        let comes_and_goes = largest_fall(self.before_shutdown(&curve[start_of(curve)..])) > self.sample_bytes / 2.0;
        let wander = if comes_and_goes { 4.0 * (median(curve) * self.sample_bytes).sqrt() } else { 0.0 };
        min_gain.max(noise_bytes(self.profile)).max(wander)
    }

    pub fn older_blocks(&self) -> OlderBlocks {
        let is_attached = self.profile.summary.message_of(ATTACHED).is_some();
        let is_hidden = self.sample_bytes > 0.0 && (is_attached || self.levels.has_older_blocks);
        if is_hidden { OlderBlocks::Hidden } else { OlderBlocks::Counted }
    }
}

/// The number of steps before the process stopped allocating, if it did so in the second half of its life.
fn busy_steps(levels: &ProcessLevels) -> Option<usize> {
    let allocations: Vec<_> = levels.figures.iter().map(|figures| figures.allocations as f64).collect();
    let in_step = changes_of(&allocations);
    let usual = median(&in_step);
    let busy_steps = in_step.iter().rposition(|&count| count > usual / 10.0)? + 1;
    (usual > 0.0 && busy_steps < allocations.len() - 2).then_some(busy_steps)
}
