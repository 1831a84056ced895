//! Questions about control flow within a range.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memtrace_model::api::Query;
use memtrace_model::call_chart::{CallChart, Run, ThreadCalls};
use memtrace_model::stacks::Function;
use rustc_hash::FxHashMap;

use super::Selection;
use crate::history::{Chunk, Lane, Slice};
use crate::ledger::{Series, add};
use crate::profile::SiteId;
use crate::{Error, Result, Trace};

const MAX_ROWS: usize = 200;
const MAX_THREADS: usize = 32;
/// In steps of the chart. A narrower chunk is drawn without being decoded, and narrower calls are merged.
const NARROWEST_CHUNK: u64 = 4;
const NARROWEST_CALL: u64 = 2;

/// By site: calls, instructions and time.
pub struct FlowSums(Vec<[i64; 3]>);

impl FlowSums {
    pub fn take(self, series: Series) -> Vec<i64> {
        self.0.iter().map(|sums| sums[(series.0 - Series::CALLS.0) as usize]).collect()
    }

    pub fn sums(&self) -> [i64; 3] {
        std::array::from_fn(|index| self.0.iter().fold(0, |sum: i64, sums| sum.wrapping_add(sums[index])))
    }
}

impl Trace {
    /// The chunks of control flow that touch the selection.
    pub(crate) fn flow_chunks<'a>(&'a self, selection: &'a Selection) -> Result<impl Iterator<Item = &'a Chunk>> {
        self.profile
            .summary
            .flow
            .as_ref()
            .and_then(|flow| flow.span)
            .ok_or_else(|| Error::Query("this trace has no control flow with times; record one with --flow".into()))?;
        let chunks = self.history()?.chunks_in(selection.from_ns..selection.to_ns);
        Ok(chunks.filter(|chunk| selection.has_thread(chunk.thread.0 as usize)))
    }

    /// A call counts where it starts. Instructions are spread evenly over their step.
    pub(super) fn flow_in(&self, selection: &Selection) -> Result<FlowSums> {
        let (range, mut sums) = (selection.from_ns..selection.to_ns, vec![[0; 3]; self.profile.sites.len()]);
        for chunk in self.flow_chunks(selection)?.filter(|chunk| chunk.lane == Lane::STEPS) {
            self.history()?.slices(chunk, |slice| {
                let (length, starts_inside) =
                    (slice.end_ns - slice.start_ns, (range.start..=range.end).contains(&slice.start_ns));
                let done_by = |time: u64| {
                    (u128::from(slice.instructions)
                        * u128::from(time.clamp(slice.start_ns, slice.end_ns) - slice.start_ns)
                        / u128::from(length)) as u64
                };
                let instructions = match slice.overlap(&range) {
                    overlap if overlap == length => {
                        if starts_inside {
                            slice.instructions
                        } else {
                            0
                        }
                    }
                    _ => done_by(range.end) - done_by(range.start),
                };
                let amounts = [u64::from(slice.is_call && starts_inside), instructions, slice.overlap(&range)];
                sums[slice.site.0 as usize].iter_mut().zip(amounts).for_each(|(sum, amount)| add(sum, amount as i64));
            })?;
        }
        Ok(FlowSums(sums))
    }

    pub(super) fn calls_by_step(&self, selection: &Selection, step_ns: u64, count: usize) -> Result<Vec<u64>> {
        let (range, mut calls) = (selection.from_ns..=selection.to_ns, vec![0; count]);
        let step_of =
            |time: u64| range.contains(&time).then(|| (((time - selection.from_ns) / step_ns) as usize).min(count - 1));
        for chunk in self.flow_chunks(selection)?.filter(|chunk| chunk.lane == Lane::STEPS) {
            match step_of(chunk.start_ns).filter(|&step| step_of(chunk.end_ns) == Some(step)) {
                Some(step) => calls[step] += chunk.calls,
                None => self.history()?.slices(chunk, |slice| {
                    step_of(slice.start_ns).into_iter().for_each(|step| calls[step] += u64::from(slice.is_call));
                })?,
            }
        }
        Ok(calls)
    }

    pub(crate) fn function_of(&self, site: SiteId) -> (u32, &Function) {
        let location = self.profile.stacks[self.profile.sites[site.0 as usize].stack.0 as usize].location;
        let function = self.profile.locations[location.0 as usize].frames.first().map_or(0, |frame| frame.function);
        (function, &self.profile.functions[function as usize])
    }

    /// The calls of the selection, for a chart that is `steps` wide.
    pub fn call_chart(&self, query: &Query, steps: usize) -> Result<CallChart> {
        let (selection, mut chart) = (Selection::new(self, query)?, CallChart::default());
        let mut by_thread = BTreeMap::<u32, Vec<(usize, &Chunk)>>::new();
        for (depth, chunk) in self.flow_chunks(&selection)?.filter_map(|chunk| Some((chunk.lane.depth()?, chunk))) {
            chart.is_cut |= depth >= MAX_ROWS;
            by_thread.entry(chunk.thread.0).or_default().extend((depth < MAX_ROWS).then_some((depth, chunk)));
        }
        let mut threads: Vec<_> = by_thread.into_iter().collect();
        threads.sort_by_key(|(_, chunks)| Reverse(chunks.iter().map(|(_, chunk)| chunk.calls).sum::<u64>()));
        chart.omitted_threads = threads.drain(threads.len().min(MAX_THREADS)..).count() as u64;
        threads.sort_by_key(|(thread, _)| *thread);

        // Not rounded up, since at the closest zoom a tick of the clock is many steps wide.
        let step = (selection.to_ns - selection.from_ns) / selection.steps(steps).1 as u64
            * u64::from(selection.steps(steps).0 > 1);
        let mut numbers = FxHashMap::default();
        for (thread, chunks) in threads {
            let mut rows = vec![Row::default(); chunks.iter().map(|(depth, _)| depth + 1).max().unwrap_or(0)];
            for (depth, chunk) in chunks {
                if chunk.end_ns - chunk.start_ns < step.saturating_mul(NARROWEST_CHUNK) && chunk.calls > 1 {
                    rows[depth].add(Run(chunk.start_ns, chunk.end_ns, None, chunk.calls), true, step);
                    continue;
                }
                self.history()?.slices(chunk, |slice @ Slice { start_ns, end_ns, .. }| {
                    if start_ns <= selection.to_ns && selection.from_ns <= end_ns {
                        let run = Run(start_ns, end_ns, Some(self.function_of(slice.site).0), slice.is_call.into());
                        rows[depth].add(run, end_ns - start_ns < step.saturating_mul(NARROWEST_CALL), step);
                    }
                })?;
            }
            let mut rows: Vec<_> = rows.into_iter().map(|row| row.runs).collect();
            while rows.pop_if(|row| row.is_empty()).is_some() {}
            for function in rows.iter_mut().flatten().filter_map(|run| run.2.as_mut()) {
                *function = *numbers.entry(*function).or_insert_with(|| {
                    chart.functions.push(self.profile.functions[*function as usize].clone());
                    chart.functions.len() as u32 - 1
                });
            }
            let info = &self.profile.threads[thread as usize];
            let (pid, name) = (self.profile.processes[info.process.0 as usize].pid, info.name.clone());
            chart.threads.extend((!rows.is_empty()).then_some(ThreadCalls { pid, tid: info.tid, name, rows }));
        }
        Ok(chart)
    }
}

#[derive(Clone, Default)]
struct Row {
    runs: Vec<Run>,
    /// The last run is made of narrow calls.
    is_open: bool,
}

impl Row {
    fn add(&mut self, run: Run, is_narrow: bool, step: u64) {
        let was_open = std::mem::replace(&mut self.is_open, is_narrow);
        match self.runs.last_mut().filter(|last| was_open && is_narrow && run.0 - last.1 <= step) {
            Some(last) => *last = Run(last.0, run.1, last.2.filter(|_| last.2 == run.2), last.3 + run.3),
            None => self.runs.push(run),
        }
    }
}
