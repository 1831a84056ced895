//! What findings need to know besides the totals. It is gathered while reading, so they need no history.

use super::Builder;
use crate::history::Gauges;
use crate::ledger::{Change, Entry, Series, Sum, grown, prefetch};

const FIRST_STEP_NS: u64 = 10_000_000;
/// At this many steps, pairs of them are merged; earlier if they hold many points.
const MAX_STEPS: usize = 96;
const FEWEST_STEPS: usize = 32;
const MAX_POINTS: usize = 4_000_000;
/// The allocator must hold this much for pinned pages to be looked for.
const MIN_HELD: u64 = 4_000_000;
const FREE_VISITS: usize = 1_000_000;

/// Each site's level over time, as its mean within each step. Unlike samples, means do not beat against a sawtooth,
/// and unlike minima they add up and do not dip at a realloc.
#[derive(Default)]
pub struct Curves {
    /// By site: its changes in the open step, each times the time from the step's start.
    moments: Vec<f64>,
    /// Each has the sites that are not at zero, in order.
    pub steps: Vec<Vec<(u32, f32)>>,
}

impl Curves {
    #[inline(always)]
    pub fn expect(&self, site: usize) {
        prefetch(&self.moments, site);
    }

    fn close_step(&mut self, levels: impl Iterator<Item = i64>, step_ns: u64) {
        let moments = self.moments.iter().chain(std::iter::repeat(&0.0));
        let means = levels.zip(moments).map(|(level, moment)| (level as f64 - moment / step_ns as f64) as f32);
        self.steps.push((0..).zip(means).filter(|(_, mean)| *mean > 0.001).collect());
        self.moments.fill(0.0);
    }

    fn merge_pairs(&mut self) {
        let merge = |pair: &[Vec<(u32, f32)>]| {
            let mut both = pair.concat();
            both.sort_by_key(|(site, _)| *site);
            both.chunk_by(|a, b| a.0 == b.0).map(|it| (it[0].0, it.iter().map(|(_, mean)| mean / 2.0).sum())).collect()
        };
        self.steps = self.steps.chunks(2).map(merge).collect();
    }
}

pub struct Clues {
    pub step_ns: u64,
    pub heap: Curves,
    pub mapped: Curves,
    /// At the end of each step.
    pub gauges: Vec<Gauges>,
    /// What the allocator held when pinned pages were last counted.
    pub held_when_pinned: u64,
    /// Of blocks, for that.
    visits: usize,
    /// By site: the length and start of its longest wait.
    pub longest_waits: Vec<(u64, u64)>,
    pub sample_bytes: u64,
}

impl Default for Clues {
    fn default() -> Self {
        let (heap, mapped, gauges, longest_waits) = Default::default();
        Self {
            step_ns: FIRST_STEP_NS,
            heap,
            mapped,
            gauges,
            held_when_pinned: 0,
            visits: 0,
            longest_waits,
            sample_bytes: 0,
        }
    }
}

impl Clues {
    #[inline(always)]
    pub fn step_end_ns(&self) -> u64 {
        self.step_ns * (self.gauges.len() as u64 + 1)
    }

    #[inline(always)]
    pub fn observe(&mut self, entry: &Entry, time_ns: u64) {
        let elapsed = (time_ns + self.step_ns - self.step_end_ns()) as i64 as f64;
        let (curves, change) = match entry.change {
            Change::Add(Series::MAPPED) => (&mut self.mapped, entry.amount),
            Change::Add(_) => return,
            _ => (&mut self.heap, entry.live_change()),
        };
        *grown(&mut curves.moments, entry.site.0 as usize) += change as f64 * elapsed;
    }
}

impl Builder {
    #[cold]
    pub(super) fn close_steps(&mut self, time_ns: u64) {
        while time_ns >= self.clues.step_end_ns() {
            let (end_ns, clues, totals) = (self.clues.step_end_ns(), &mut self.clues, &self.profile.totals);
            let mapped = totals.series.get(Series::MAPPED.0 as usize).into_iter().flatten();
            clues.heap.close_step(totals.heap.iter().map(|counts| counts.live), clues.step_ns);
            clues.mapped.close_step(mapped.map(|sum| sum.amount), clues.step_ns);
            clues.gauges.push(Gauges { live: self.peak.live, rss: self.memory.rss, ..Gauges::default() });
            let is_heavy = clues.heap.steps.iter().map(Vec::len).sum::<usize>() > MAX_POINTS;
            if clues.gauges.len() == MAX_STEPS || (is_heavy && clues.gauges.len().is_multiple_of(FEWEST_STEPS)) {
                [&mut clues.heap, &mut clues.mapped].into_iter().for_each(Curves::merge_pairs);
                clues.gauges = clues.gauges.iter().copied().skip(1).step_by(2).collect();
                clues.step_ns *= 2;
            }
            self.look_for_pins(end_ns);
        }
    }

    /// It visits every block, so it runs again only for a quarter more held memory, or after twice the time, and
    /// within a share of the work so far.
    fn look_for_pins(&mut self, time_ns: u64) {
        // A gap must last, or the frees at the program's end would always make the largest.
        let held = self.clues.gauges.iter().rev().take(5).map(|it| it.rss_parts().allocator).min().unwrap_or(0);
        let is_due = held > self.clues.held_when_pinned / 4 * 5
            || self.profile.contents.pinned_ns.is_some_and(|last| time_ns / 2 > last);
        if !is_due || held < MIN_HELD.max(self.peak.live as u64 / 4) || self.memory.sample_bytes > 0 {
            return;
        }
        let (allocations, visits) = (
            self.profile.totals.heap.iter().map(|it| it.allocations as usize).sum::<usize>(),
            self.clues.visits + self.memory.block_count(),
        );
        if visits <= FREE_VISITS + allocations / 8 {
            self.clues.visits = visits;
            let sum = |amount| Sum { amount, entries: i64::from(amount != 0) };
            *grown(&mut self.profile.totals.series, Series::PINNED.0 as usize) =
                self.memory.pinned().into_iter().map(sum).collect();
            (self.clues.held_when_pinned, self.profile.contents.pinned_ns) = (held, Some(time_ns));
        }
    }
}
