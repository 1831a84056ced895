//! Each site's level over time, as its mean within each of a bounded number of equal steps.
//!
//! Unlike samples, means do not alias with a sawtooth. Unlike minima, they add up over sites and do not dip at a
//! realloc. A mean costs one multiplication for each entry: a change that comes after a share of the step is missing
//! from the mean by that share, so the mean is the level at the step's end less the sum of those. The trace's length is
//! not known in advance, so the steps start short, and pairs of them are merged whenever there are too many.

use crate::arch::prefetch;
use crate::profile::{Entry, EntryKind, Gauges, Series, SiteId, Totals, get_or_grow};

const FIRST_STEP_NS: u64 = 10_000_000;
const MAX_STEPS: usize = 96;
/// With more means than this in all, pairs are merged as soon as the steps are a multiple of [`HEAVY_STEPS`].
const MAX_MEANS: usize = 4_000_000;
const HEAVY_STEPS: usize = 32;
/// A smaller mean is a rounding error.
const MIN_MEAN_BYTES: f32 = 0.001;

/// One site's mean level within one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SiteMean {
    pub site: u32,
    pub bytes: f32,
}

/// The steps of one kind of level.
#[derive(Default)]
pub struct MeanLevels {
    /// By site: the sum of its changes in the open step, each times the time from the step's start.
    weighted_changes: Vec<f64>,
    /// Each step lists the sites that are not at zero, in order.
    pub steps: Vec<Vec<SiteMean>>,
}

impl MeanLevels {
    #[inline(always)]
    pub fn prefetch(&self, site: SiteId) {
        prefetch(&self.weighted_changes, site.0 as usize);
    }

    /// `final_levels` are by site.
    fn close_step(&mut self, final_levels: impl Iterator<Item = i64>, step_ns: u64) {
        let weighted_changes = self.weighted_changes.iter().chain(std::iter::repeat(&0.0));
        let means = (0..).zip(final_levels.zip(weighted_changes)).map(|(site, (level, weighted))| SiteMean {
            site,
            bytes: (level as f64 - weighted / step_ns as f64) as f32,
        });
        self.steps.push(means.filter(|mean| mean.bytes > MIN_MEAN_BYTES).collect());
        self.weighted_changes.fill(0.0);
    }

    fn merge_pairs(&mut self) {
        let merge_site = |means: &[SiteMean]| SiteMean {
            site: means[0].site,
            bytes: means.iter().map(|mean| mean.bytes / 2.0).sum(),
        };
        let merge_pair = |pair: &[Vec<SiteMean>]| {
            let mut both = pair.concat();
            both.sort_by_key(|mean| mean.site);
            both.chunk_by(|a, b| a.site == b.site).map(merge_site).collect()
        };
        self.steps = self.steps.chunks(2).map(merge_pair).collect();
    }
}

/// The closed steps, and the sums for the open one. The step that is open at the end of the trace is left out.
pub struct LevelSteps {
    pub step_ns: u64,
    pub heap: MeanLevels,
    pub mapped: MeanLevels,
    /// The live bytes and the RSS at the end of each step.
    pub gauges: Vec<Gauges>,
}

impl Default for LevelSteps {
    fn default() -> Self {
        Self { step_ns: FIRST_STEP_NS, heap: MeanLevels::default(), mapped: MeanLevels::default(), gauges: Vec::new() }
    }
}

impl LevelSteps {
    #[inline(always)]
    fn step_start_ns(&self) -> u64 {
        self.step_ns * self.gauges.len() as u64
    }

    /// The open step must be closed before an entry of this time or later is observed.
    #[inline(always)]
    pub fn step_end_ns(&self) -> u64 {
        self.step_start_ns() + self.step_ns
    }

    #[inline(always)]
    pub fn observe(&mut self, entry: &Entry, time_ns: u64) {
        // A signed number converts in one instruction.
        let elapsed_ns = (time_ns - self.step_start_ns()) as i64 as f64;
        let (levels, change) = match entry.kind {
            EntryKind::Add(Series::MAPPED) => (&mut self.mapped, entry.amount),
            EntryKind::Add(_) => return,
            _ => (&mut self.heap, entry.live_change()),
        };
        *get_or_grow(&mut levels.weighted_changes, entry.site.0 as usize) += change as f64 * elapsed_ns;
    }

    /// `totals` and `gauges` are the state at the step's end.
    pub fn close_step(&mut self, totals: &Totals, gauges: Gauges) {
        self.heap.close_step(totals.heap.iter().map(|counts| counts.live), self.step_ns);
        self.mapped.close_step(totals.series(Series::MAPPED).iter().map(|sum| sum.amount), self.step_ns);
        self.gauges.push(gauges);

        let is_heavy = self.heap.steps.iter().map(Vec::len).sum::<usize>() > MAX_MEANS;
        if self.gauges.len() == MAX_STEPS || (is_heavy && self.gauges.len().is_multiple_of(HEAVY_STEPS)) {
            self.heap.merge_pairs();
            self.mapped.merge_pairs();
            self.gauges = self.gauges.iter().copied().skip(1).step_by(2).collect();
            self.step_ns *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_weighs_levels_by_their_time_also_after_merging() {
        let mut levels = LevelSteps::default();
        let mut totals = Totals::default();
        let entry = Entry::new(EntryKind::Alloc, SiteId(1), 1000);
        levels.observe(&entry, FIRST_STEP_NS / 4);
        totals.apply(&entry);

        levels.close_step(&totals, Gauges::default());
        assert_eq!(levels.heap.steps, [[SiteMean { site: 1, bytes: 750.0 }]]);

        for _ in 1..MAX_STEPS {
            levels.close_step(&totals, Gauges::default());
        }
        assert_eq!((levels.heap.steps.len(), levels.step_ns), (MAX_STEPS / 2, 2 * FIRST_STEP_NS));
        assert_eq!([levels.heap.steps[0][0].bytes, levels.heap.steps[1][0].bytes], [875.0, 1000.0]);
    }
}
