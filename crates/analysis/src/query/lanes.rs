//! Questions that slices answer: what each thread did when, and the waits within a range.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memtrace_model::api::Query;
use memtrace_model::timeline::{Lanes, ThreadLane};

use super::Selection;
use crate::history::{Chunk, Lane};
use crate::ledger::{Sum, add};
use crate::{Result, Trace};

const MAX_LANES: usize = 1000;

/// A thread keeps its lane through an exec.
#[derive(Default)]
struct Member<'a> {
    running_ns: u64,
    chunks: Vec<&'a Chunk>,
}

impl Trace {
    /// At most `steps` equal steps over the selected range, for at most `limit` threads.
    pub fn lanes(&self, query: &Query, steps: usize, limit: usize) -> Result<Lanes> {
        let selection = Selection::new(self, query)?;
        let mut members = BTreeMap::<(u32, u32), Member>::new();
        let is_selected = |chunk: &&Chunk| {
            [Lane::RUNNING, Lane::BLOCKED].contains(&chunk.lane) && selection.has_thread(chunk.thread.0 as usize)
        };
        for chunk in self.history()?.chunks_in(0..u64::MAX).filter(is_selected) {
            let thread = &self.profile.threads[chunk.thread.0 as usize];
            let member =
                members.entry((self.profile.processes[thread.process.0 as usize].pid, thread.tid)).or_default();
            member.running_ns += if chunk.lane == Lane::RUNNING { chunk.covered_ns } else { 0 };
            if chunk.start_ns <= selection.to_ns && selection.from_ns <= chunk.end_ns {
                member.chunks.push(chunk);
            }
        }
        let mut members: Vec<_> = members.into_iter().filter(|(_, member)| !member.chunks.is_empty()).collect();
        members.sort_by_key(|(_, member)| Reverse(member.running_ns));
        let omitted = members.drain(members.len().min(limit).min(MAX_LANES)..).count() as u64;

        let (step_ns, count) = selection.steps(steps);
        let lane = |((pid, tid), member): ((u32, u32), Member<'_>)| {
            let latest = member.chunks.iter().map(|chunk| chunk.thread.0).max().unwrap_or(0);
            let name = self.profile.threads[latest as usize].name.clone();
            let shares = |lane| self.shares(&member.chunks, lane, &selection, step_ns, count);
            let blocked = self.profile.contents.waits.map(|_| shares(Lane::BLOCKED)).transpose()?;
            Ok(ThreadLane { pid, tid, name, running: shares(Lane::RUNNING)?, blocked })
        };
        let threads = members.into_iter().map(lane).collect::<Result<_>>()?;
        Ok(Lanes { start_ns: selection.from_ns, step_ns, threads, omitted })
    }

    fn shares(
        &self,
        chunks: &[&Chunk],
        lane: Lane,
        selection: &Selection,
        step_ns: u64,
        count: usize,
    ) -> Result<Vec<u8>> {
        let (from_ns, to_ns) = (selection.from_ns, selection.to_ns);
        let step_of = |time_ns: u64| ((time_ns.saturating_sub(from_ns) / step_ns) as usize).min(count - 1);
        let bounds = |step: usize| from_ns + step as u64 * step_ns..(from_ns + (step as u64 + 1) * step_ns).min(to_ns);
        let mut covered = vec![0; count];
        for chunk in chunks.iter().filter(|chunk| chunk.lane == lane) {
            let first = step_of(chunk.start_ns);
            if bounds(first).start <= chunk.start_ns && chunk.end_ns <= bounds(first).end {
                covered[first] += chunk.covered_ns;
                continue;
            }
            self.history()?.slices(chunk, |slice| {
                let steps = step_of(slice.start_ns)..=step_of(slice.end_ns);
                steps.for_each(|step| covered[step] += slice.overlap(&bounds(step)));
            })?;
        }
        let percent = |(step, covered_ns): (usize, u64)| {
            let share = 100.0 * covered_ns as f64 / (bounds(step).end - bounds(step).start).max(1) as f64;
            (share.round() as u8).clamp(u8::from(covered_ns > 0), 100)
        };
        Ok(covered.into_iter().enumerate().map(percent).collect())
    }

    /// By site: the part of its waits that lies within the range, and how many those are.
    pub(super) fn waits_in(&self, selection: &Selection) -> Result<Vec<Sum>> {
        let (history, range) = (self.history()?, selection.from_ns..selection.to_ns);
        let mut sums = vec![Sum::default(); self.profile.sites.len()];
        let is_meant = |chunk: &&Chunk| chunk.lane == Lane::BLOCKED && selection.has_thread(chunk.thread.0 as usize);
        for chunk in history.chunks_in(range.clone()).filter(is_meant) {
            history.slices(chunk, |slice| {
                let (sum, overlap) = (&mut sums[slice.site.0 as usize], slice.overlap(&range));
                add(&mut sum.amount, overlap as i64);
                sum.entries += i64::from(overlap > 0);
            })?;
        }
        Ok(sums)
    }
}
