//! The heap over time, split by the functions that it is attributed to.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use memtrace_model::timeline::Band;
use rustc_hash::FxHashMap;

use super::selection::Selection;
use crate::error::Result;
use crate::parallel;
use crate::profile::{Profile, add_wrapping};
use crate::store::TraceData;
use crate::store::history::{History, IntervalStats};

const MAX_BANDS: usize = 32;
/// A range with more entries is not replayed. Instead, about [`SAMPLED_STEPS`] steps are restored from checkpoints.
const MAX_REPLAYED_ENTRIES: u64 = if cfg!(test) { 1000 } else { 12_000_000 };
const SAMPLED_STEPS: usize = 24;

/// The functions whose live bytes have changed since the last step that was visited, with those bytes. Listing all that
/// hold anything would take gigabytes for a million functions.
type Changes = Vec<(usize, i64)>;

/// The `max_bands` functions that reach the most live bytes, each with its bytes at the highest moment of each step.
pub fn bands(trace: &TraceData, selection: &Selection, steps: &[IntervalStats], max_bands: usize) -> Result<Vec<Band>> {
    let profile = &trace.profile;
    let mut changes: Vec<Option<Changes>> = vec![None; steps.len()];
    for (step, changed) in changes_at_step_peaks(trace, selection, steps)? {
        changes[step] = Some(changed);
    }

    // A function that never holds a hundredth of the highest heap gets no band.
    let min_bytes = steps.iter().map(|step| step.max_live).max().unwrap_or(0) / 100;
    let mut curves = FxHashMap::<usize, Vec<u64>>::default();
    for &(function, _) in changes.iter().flatten().flatten().filter(|(_, live)| *live > min_bytes) {
        curves.entry(function).or_insert_with(|| vec![0; steps.len()]);
    }
    for (step, changed) in changes.iter().enumerate() {
        for (function, live) in changed.iter().flatten() {
            if let Some(curve) = curves.get_mut(function) {
                curve[step..].fill(*live as u64);
            }
        }
    }

    let band = |(function, curve): (usize, Vec<u64>)| Band {
        function: profile.code.functions[function].name.clone(),
        live: curve.into_iter().zip(&changes).map(|(live, visited)| visited.is_some().then_some(live)).collect(),
    };
    Ok(arrange_bands(curves.into_iter().collect(), max_bands).into_iter().map(band).collect())
}

/// The highest `max_bands` curves, from the bottom of the chart up. Their keys decide between equal heights.
pub fn arrange_bands<Key: Ord, Point: Copy + Into<Option<u64>>>(
    mut curves: Vec<(Key, Vec<Point>)>,
    max_bands: usize,
) -> Vec<(Key, Vec<Point>)> {
    let height = |curve: &[Point]| curve.iter().filter_map(|&point| point.into()).max().unwrap_or(0);
    let area = |curve: &[Point]| curve.iter().filter_map(|&point| point.into()).map(u128::from).sum::<u128>();
    curves.sort_by(|a, b| a.0.cmp(&b.0));
    curves.sort_by_cached_key(|(_, curve)| Reverse(height(curve)));
    curves.truncate(max_bands.min(MAX_BANDS));
    // The steadiest lie lowest, so that they do not ride on the others' spikes.
    curves.sort_by_cached_key(|(_, curve)| Reverse(area(curve) * 100 / u128::from(height(curve).max(1))));
    curves
}

fn function_of(profile: &Profile, site: usize) -> usize {
    profile.attributions[site].frame.function as usize
}

/// The functions that any site is attributed to.
fn attributed_functions(profile: &Profile) -> Vec<usize> {
    let mut is_attributed = vec![false; profile.code.functions.len()];
    for attribution in &profile.attributions {
        is_attributed[attribution.frame.function as usize] = true;
    }
    (1..is_attributed.len()).filter(|&function| is_attributed[function]).collect()
}

fn live_by_function(trace: &TraceData, selection: &Selection, position: u64) -> Result<Vec<i64>> {
    let by_site = trace.history()?.live_at(position)?;
    let mut live = vec![0; trace.profile.code.functions.len()];
    for (site, &bytes) in by_site.iter().enumerate().filter(|&(site, &bytes)| bytes != 0 && selection.has_site(site)) {
        add_wrapping(&mut live[function_of(&trace.profile, site)], bytes);
    }
    Ok(live)
}

/// The functions of `candidates` whose bytes differ from `before`, which is brought up to date.
fn take_changes(candidates: &[usize], before: &mut [i64], live: &[i64]) -> Changes {
    let levels = candidates.iter().map(|&function| (function, live[function].max(0)));
    levels.filter(|&(function, level)| std::mem::replace(&mut before[function], level) != level).collect()
}

/// The steps that are visited, in order, each with the changes up to its highest moment.
fn changes_at_step_peaks(
    trace: &TraceData,
    selection: &Selection,
    steps: &[IntervalStats],
) -> Result<Vec<(usize, Changes)>> {
    let candidates = attributed_functions(&trace.profile);
    let function_count = trace.profile.code.functions.len();
    let positions = selection.start.position..steps[steps.len() - 1].peak_position;
    if positions.end.saturating_sub(positions.start) > MAX_REPLAYED_ENTRIES {
        let restore = |part: &[usize]| {
            // A part does not know the level before its first step, so that lists every function.
            let mut before = vec![-1; function_count];
            let changes_at = |&step: &usize| {
                let live = live_by_function(trace, selection, steps[step].peak_position)?;
                Ok((step, take_changes(&candidates, &mut before, &live)))
            };
            part.iter().map(changes_at).collect::<Vec<_>>()
        };
        let sampled = Vec::from_iter(sampled_steps(trace.history()?, steps)?);
        return parallel::map_parts(&sampled, restore).into_iter().flatten().collect();
    }
    let mut before = vec![0; function_count];
    let mut live = live_by_function(trace, selection, positions.start)?;
    let mut visited = Vec::new();
    trace.history()?.replay(positions, |cursor, entry| {
        while steps[visited.len()].peak_position <= cursor.position {
            visited.push(take_changes(&candidates, &mut before, &live));
        }
        let site = entry.site.0 as usize;
        if selection.has_site(site) {
            add_wrapping(&mut live[function_of(&trace.profile, site)], entry.live_change());
        }
    })?;
    visited.resize_with(steps.len(), || take_changes(&candidates, &mut before, &live));
    Ok(visited.into_iter().enumerate().collect())
}

/// The first and the last step, and the highest with its neighbours, so that the peak keeps its shape. Around evenly
/// spaced ones between them, it takes the step that is quickest to restore.
fn sampled_steps(history: &History, steps: &[IntervalStats]) -> Result<BTreeSet<usize>> {
    let last = steps.len() - 1;
    let highest = (0..=last).min_by_key(|&step| Reverse(steps[step].max_live)).unwrap_or(0);
    let mut sampled = BTreeSet::from([0, highest.saturating_sub(1), highest, last.min(highest + 1), last]);
    let stride = steps.len().div_ceil(SAMPLED_STEPS);
    for middle in (stride..last).step_by(stride) {
        let nearby = middle - stride / 3..=last.min(middle + stride / 3);
        let costs = nearby.map(|step| Ok((history.replay_length(steps[step].peak_position)?, step)));
        sampled.extend(costs.collect::<Result<Vec<_>>>()?.into_iter().min().map(|(_, step)| step));
    }
    Ok(sampled)
}
