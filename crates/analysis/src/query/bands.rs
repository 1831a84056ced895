//! The heap over time, by the functions that answer for it.

use std::cmp::Reverse;

use memtrace_model::timeline::Band;
use rustc_hash::FxHashMap;

use super::Selection;
use crate::history::Span;
use crate::ledger::add;
use crate::{Result, Trace};

const MAX_BANDS: usize = 32;
/// A range with more entries is not replayed. Some of its steps are reached from checkpoints instead.
const MAX_REPLAYED: u64 = if cfg!(test) { 1000 } else { 12_000_000 };
const VISITED_STEPS: usize = 24;

impl Trace {
    /// By function.
    fn live_at(&self, selection: &Selection, position: u64) -> Result<Vec<i64>> {
        let (totals, mut live) = (self.totals_at(Some(position))?, vec![0; self.profile.functions.len()]);
        for (site, counts) in totals.heap.iter().enumerate().filter(|(site, _)| selection.has_site(*site)) {
            add(&mut live[self.profile.owners[site].frame.function as usize], counts.live);
        }
        Ok(live)
    }

    /// Calls `visit` with steps, and the live bytes by function at their highest moments.
    fn visit_peaks(&self, selection: &Selection, steps: &[Span], mut visit: impl FnMut(usize, &[i64])) -> Result<()> {
        let history = self.history()?;
        let position_of = |step: usize| steps[step].peak_position;
        let (first, last) = (selection.start.position, position_of(steps.len() - 1));
        if last.saturating_sub(first) > MAX_REPLAYED {
            let highest = (0..steps.len()).min_by_key(|&step| Reverse(steps[step].highest_live)).unwrap_or(0);
            let is_visited = |step: &usize| {
                step.is_multiple_of(steps.len().div_ceil(VISITED_STEPS))
                    || step.abs_diff(highest) <= 1
                    || step + 1 == steps.len()
            };
            return (0..steps.len())
                .filter(is_visited)
                .try_for_each(|step| self.live_at(selection, position_of(step)).map(|live| visit(step, &live)));
        }
        let (mut live, mut next) = (self.live_at(selection, first)?, 0);
        history.replay(first..last, |before, entry| {
            while position_of(next) <= before.position {
                visit(next, &live);
                next += 1;
            }
            if selection.has_site(entry.site.0 as usize) {
                add(&mut live[self.profile.owners[entry.site.0 as usize].frame.function as usize], entry.live_change());
            }
        })?;
        (next..steps.len()).for_each(|step| visit(step, &live));
        Ok(())
    }

    pub(super) fn bands(&self, selection: &Selection, steps: &[Span], count: usize) -> Result<Vec<Band>> {
        let mut is_owner = vec![false; self.profile.functions.len()];
        self.profile.owners.iter().for_each(|owner| is_owner[owner.frame.function as usize] = true);
        let functions: Vec<_> = (1..is_owner.len()).filter(|&id| is_owner[id]).collect();
        let (mut curves, mut is_known) = (FxHashMap::<usize, Vec<u64>>::default(), vec![false; steps.len()]);
        // One that never holds a hundredth of the highest heap gets no band.
        let least = steps.iter().map(|step| step.highest_live).max().unwrap_or(0) / 100;
        let mut holders = vec![Vec::new(); steps.len()];
        self.visit_peaks(selection, steps, |step, live| {
            is_known[step] = true;
            holders[step] = functions.iter().filter(|&&id| live[id] > 0).map(|&id| (id, live[id])).collect();
        })?;
        for &(id, _) in holders.iter().flatten().filter(|(_, live)| *live > least) {
            curves.entry(id).or_insert_with(|| vec![0; steps.len()]);
        }
        for (step, holders) in holders.iter().enumerate() {
            holders
                .iter()
                .for_each(|(id, live)| curves.get_mut(id).into_iter().for_each(|curve| curve[step] = *live as u64));
        }
        let mut curves: Vec<_> = curves.into_iter().collect();
        curves.sort_by_key(|(id, curve)| (Reverse(curve.iter().copied().max()), *id));
        curves.truncate(count.min(MAX_BANDS));
        // The steadiest lie lowest, so that they do not ride on the others' spikes.
        let steadiness = |curve: &[u64]| {
            curve.iter().map(|&live| u128::from(live)).sum::<u128>() * 100
                / u128::from(curve.iter().copied().max().unwrap_or(0).max(1))
        };
        curves.sort_by_key(|(_, curve)| Reverse(steadiness(curve)));
        let band = |(id, curve): (usize, Vec<u64>)| Band {
            function: self.profile.functions[id].name.clone(),
            live: curve.into_iter().zip(&is_known).map(|(live, is_known)| is_known.then_some(live)).collect(),
        };
        Ok(curves.into_iter().map(band).collect())
    }
}
