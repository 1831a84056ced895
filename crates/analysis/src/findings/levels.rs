//! Each process's levels over its own life, in a bounded number of steps.
//!
//! A mean costs one multiplication for each entry. The area under a site's level up to some time is its level then,
//! times that time, less the sum of its changes, each times its own time. The mean within a step is the difference of
//! two such areas, so each process can close its steps when it likes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::site_steps::{SiteState, SiteSteps};
use super::step_clock::{MAX_STEPS, StepClock, keep_every_second};
use crate::profile::{BlockChange, Entry, EntryKind, Gauges, ProcessId, Series, SiteId, Totals, get_or_grow};

/// With more means than this in all, running processes get fewer steps, and ended ones keep their sites' means only if
/// they have risen. Beyond twice as many, no ended process does.
const MAX_MEANS: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    Heap,
    Mapped,
}

/// A process's figures at the end of a step. The counts are those so far.
#[derive(Clone, Copy, Default)]
pub struct ProcessFigures {
    pub allocations: i64,
    pub live_blocks: i64,
    /// Frees of blocks whose allocation was not seen, since it came before the attach or the fork.
    pub older_frees: i64,
    pub anonymous_rss: i64,
}

pub struct ProcessLevels {
    pub clock: StepClock,
    /// `None` while it runs.
    pub end_ns: Option<u64>,
    /// It began with blocks whose allocation was not seen, since it was forked or attached to.
    pub has_older_blocks: bool,
    pub heap: SiteSteps,
    pub mapped: SiteSteps,
    /// By step.
    pub figures: Vec<ProcessFigures>,
    /// By step: the highest live bytes, which the means of long steps hide. Empty unless it is a service's instance.
    pub heap_peaks: Vec<f64>,
    /// For a service's instance. What one release has held says nothing about how far another will rise.
    pub release: Option<String>,
    sites: Vec<u32>,
}

impl ProcessLevels {
    fn starting_at(start_ns: u64) -> Self {
        Self {
            clock: StepClock::starting_at(start_ns),
            end_ns: None,
            has_older_blocks: false,
            heap: SiteSteps::default(),
            mapped: SiteSteps::default(),
            figures: Vec::new(),
            heap_peaks: Vec::new(),
            release: None,
            sites: Vec::new(),
        }
    }

    /// For a life whose means are known already. It has as many steps as `figures`.
    pub fn of_means(life: Range<u64>, heap: SiteSteps, mapped: SiteSteps, figures: Vec<ProcessFigures>) -> Self {
        let steps = figures.len();
        let clock = StepClock { start_ns: life.start, step_ns: (life.end - life.start) / steps.max(1) as u64, steps };
        Self { clock, end_ns: Some(life.end), heap, mapped, figures, ..Self::starting_at(life.start) }
    }

    pub fn of(&self, memory: Memory) -> &SiteSteps {
        match memory {
            Memory::Heap => &self.heap,
            Memory::Mapped => &self.mapped,
        }
    }

    fn mean_count(&self) -> usize {
        self.heap.mean_count() + self.mapped.mean_count()
    }

    /// Whether its memory is higher in its last quarter than in its second.
    fn has_risen(&self) -> bool {
        let highest_from = |totals: &[f64], first: usize| {
            totals.iter().skip(first).take(totals.len() / 4).copied().fold(0.0, f64::max)
        };
        [&self.heap.totals, &self.mapped.totals]
            .into_iter()
            .any(|totals| highest_from(totals, totals.len() * 3 / 4) > 1.01 * highest_from(totals, totals.len() / 4))
    }
}

/// By site: the sum of its changes, each times its time.
#[derive(Default)]
struct TimedChanges {
    heap: Vec<f64>,
    mapped: Vec<f64>,
}

impl TimedChanges {
    /// Empty if no site has had this kind of memory.
    fn states<'a>(
        &'a self,
        memory: Memory,
        sites: &'a [u32],
        totals: &'a Totals,
        time_ns: u64,
    ) -> impl ExactSizeIterator<Item = SiteState> {
        let sums = if memory == Memory::Heap { &self.heap } else { &self.mapped };
        let used_sites = &sites[..sites.partition_point(|&site| (site as usize) < sums.len())];
        used_sites.iter().map(move |&site| {
            let level = match memory {
                Memory::Heap => totals.heap_of(site as usize).live,
                Memory::Mapped => totals.sum_of(Series::MAPPED, site as usize).amount,
            };
            SiteState { site, level, area: level as f64 * time_ns as f64 - sums[site as usize] }
        })
    }
}

/// The step that is open at the end of a process is left out.
pub struct Levels {
    /// The steps of the trace as a whole.
    pub clock: StepClock,
    /// The live bytes and the RSS at the end of each of those.
    pub gauges: Vec<Gauges>,
    /// By process.
    pub processes: Vec<ProcessLevels>,
    changes: TimedChanges,
    /// When the running processes' open steps end.
    step_ends: BinaryHeap<Reverse<(u64, u32)>>,
    /// The earliest of those and of the trace's own.
    next_step_end_ns: u64,
    known_sites: u32,
    mean_count: usize,
}

impl Default for Levels {
    fn default() -> Self {
        let clock = StepClock::starting_at(0);
        Self {
            clock,
            gauges: Vec::new(),
            processes: vec![ProcessLevels::starting_at(0)],
            changes: TimedChanges::default(),
            step_ends: BinaryHeap::new(),
            next_step_end_ns: clock.step_end_ns(),
            known_sites: 0,
            mean_count: 0,
        }
    }
}

impl Levels {
    /// For processes whose means are known already, within a trace of this length.
    pub fn of_means(length_ns: u64, processes: Vec<ProcessLevels>) -> Self {
        let clock = StepClock { start_ns: 0, step_ns: length_ns.div_ceil(MAX_STEPS as u64).max(1), steps: MAX_STEPS };
        let mut levels = Self { clock, ..Self::default() };
        levels.processes.extend(processes);
        levels
    }

    /// A step must be closed before an entry of this time or later is observed.
    #[inline(always)]
    pub fn next_step_end_ns(&self) -> u64 {
        self.next_step_end_ns
    }

    /// The process whose step ends next. `None` if that is the trace's own.
    pub fn next_process(&self) -> Option<ProcessId> {
        let &Reverse((end_ns, process)) = self.step_ends.peek()?;
        (end_ns < self.clock.step_end_ns()).then_some(ProcessId(process))
    }

    #[inline(always)]
    pub fn observe(&mut self, entry: &Entry, time_ns: u64) {
        let (sums, change) = match entry.kind {
            EntryKind::Add(Series::MAPPED) => (&mut self.changes.mapped, entry.amount),
            EntryKind::Add(_) => return,
            _ => (&mut self.changes.heap, entry.live_change()),
        };
        // A signed number converts in one instruction.
        *get_or_grow(sums, entry.site.0 as usize) += change as f64 * time_ns as i64 as f64;
    }

    /// Does what [`Self::observe`] would do with its entry.
    #[inline(always)]
    pub fn observe_change(&mut self, change: &BlockChange, time_ns: u64) {
        *get_or_grow(&mut self.changes.heap, change.site.0 as usize) += change.live_change as f64 * time_ns as f64;
    }

    /// Processes must be added in the order of their ids.
    pub fn add_process(&mut self, start_ns: u64) {
        let process = ProcessLevels::starting_at(start_ns);
        self.step_ends.push(Reverse((process.clock.step_end_ns(), self.processes.len() as u32)));
        self.processes.push(process);
        self.find_next_step_end();
    }

    /// Gives the sites that are new since the last call to their processes. `count` is the number of all sites.
    pub fn learn_sites(&mut self, count: usize, process_of: impl Fn(SiteId) -> ProcessId) {
        for site in self.known_sites..count as u32 {
            self.processes[process_of(SiteId(site)).0 as usize].sites.push(site);
        }
        self.known_sites = count as u32;
    }

    /// Closes the trace's own step. `gauges` are the state at its end.
    pub fn close_trace_step(&mut self, gauges: Gauges) {
        self.gauges.push(gauges);
        if self.clock.close_step(false) {
            keep_every_second(&mut self.gauges);
        }
        self.find_next_step_end();
    }

    /// Closes the step of [`Self::next_process`]. `totals` and `figures` are the state at its end.
    pub fn close_process_step(&mut self, totals: &Totals, figures: ProcessFigures) {
        let Some(Reverse((end_ns, id))) = self.step_ends.pop() else { return };
        let process = &mut self.processes[id as usize];
        if process.end_ns.is_none() {
            self.mean_count -= process.mean_count();
            let step_ns = process.clock.step_ns;
            process.heap.close_step(self.changes.states(Memory::Heap, &process.sites, totals, end_ns), step_ns);
            process.mapped.close_step(self.changes.states(Memory::Mapped, &process.sites, totals, end_ns), step_ns);
            process.figures.push(figures);
            if process.clock.close_step(self.mean_count + process.mean_count() > MAX_MEANS) {
                process.heap.merge_pairs();
                process.mapped.merge_pairs();
                keep_every_second(&mut process.figures);
            }
            self.mean_count += process.mean_count();
            self.step_ends.push(Reverse((process.clock.step_end_ns(), id)));
        }
        self.find_next_step_end();
    }

    /// Takes the process's last levels, before its memory is released. A later call for it does nothing.
    pub fn end_process(&mut self, process: ProcessId, totals: &Totals, end_ns: u64) {
        let process = &mut self.processes[process.0 as usize];
        if process.end_ns.is_some() {
            return;
        }
        process.end_ns = Some(end_ns);
        let sites = std::mem::take(&mut process.sites);
        process.heap.end(self.changes.states(Memory::Heap, &sites, totals, end_ns));
        process.mapped.end(self.changes.states(Memory::Mapped, &sites, totals, end_ns));
    }

    /// Gives up the detail of a process that has ended while others go on, if there is too much of it.
    pub fn limit_memory(&mut self, process: ProcessId) {
        let process = &mut self.processes[process.0 as usize];
        if self.mean_count > if process.has_risen() { 2 * MAX_MEANS } else { MAX_MEANS } {
            self.mean_count -= process.mean_count();
            process.heap.collapse();
            process.mapped.collapse();
            self.mean_count += process.mean_count();
        }
    }

    /// The sum of the lifetimes of a site's bytes up to the end of the trace, at which it has `live_bytes`.
    pub fn heap_area(&self, site: usize, live_bytes: i64, end_ns: u64) -> f64 {
        live_bytes as f64 * end_ns as f64 - self.changes.heap.get(site).copied().unwrap_or(0.0)
    }

    /// The same for its direct mappings.
    pub fn mapped_area(&self, site: usize, mapped_bytes: i64, end_ns: u64) -> f64 {
        mapped_bytes as f64 * end_ns as f64 - self.changes.mapped.get(site).copied().unwrap_or(0.0)
    }

    fn find_next_step_end(&mut self) {
        let earliest = self.step_ends.peek().map_or(u64::MAX, |Reverse((end_ns, _))| *end_ns);
        self.next_step_end_ns = earliest.min(self.clock.step_end_ns());
    }
}

#[cfg(test)]
mod tests {
    use super::super::site_steps::SiteMean;
    use super::*;

    const STEP_NS: u64 = 10_000_000;

    #[test]
    fn a_mean_weighs_levels_by_their_time_since_the_process_began_also_after_merging() {
        let mut levels = Levels::default();
        let mut totals = Totals::default();
        let start_ns = 7 * 24 * 3600 * 1_000_000_000;
        levels.add_process(start_ns);
        levels.learn_sites(2, |_| ProcessId(1));
        let entry = Entry::new(EntryKind::Alloc, SiteId(1), 1000);
        levels.observe(&entry, start_ns + STEP_NS / 4);
        totals.apply(&entry);

        levels.close_process_step(&totals, ProcessFigures::default());
        assert_eq!(levels.processes[1].heap.steps, [[SiteMean { site: 1, bytes: 750.0 }]]);

        for _ in 1..96 {
            levels.close_process_step(&totals, ProcessFigures::default());
        }
        let process = &levels.processes[1];
        assert_eq!((process.heap.steps.len(), process.clock.step_ns), (48, 2 * STEP_NS));
        assert_eq!(process.heap.totals[..2], [875.0, 1000.0]);
    }
}
