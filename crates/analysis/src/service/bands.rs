//! A view's heap over time, split by function or by a label, or narrowed to the stacks through one function.

use memtrace_model::api::{Query, given};
use memtrace_model::timeline::{Band, Level, Timeline};
use rustc_hash::FxHashMap;

use super::block::damaged;
use super::lives::{self, Lives, SiteNumbers};
use super::summary::summary;
use super::timeline::{Steps, means, series, timeline};
use super::view::View;
use super::{columns, rows};
use crate::error::Result;
use crate::findings;
use crate::query::{arrange_bands, sites_in_focus};

pub enum Split {
    Function,
    Label(String),
}

/// Splitting by a label needs no dictionaries, unless the query has a focus.
pub fn split_timeline(
    view: &View,
    query: &Query,
    wanted_steps: usize,
    split: &Split,
    max_bands: usize,
) -> Result<Timeline> {
    let mut whole = timeline(view, wanted_steps);
    let Some(heap) = whole.heap.as_mut() else { return Ok(whole) };
    let steps = Steps::new(view, wanted_steps);
    let mut curves: Vec<(String, Vec<Option<u64>>)> = Vec::new();
    if let Split::Label(key) = split {
        for (values, curve) in series(view, columns::LIVE, std::slice::from_ref(key), wanted_steps) {
            let live =
                curve.into_iter().zip(&*heap).map(|(bytes, all)| all.map(|_| bytes.unwrap_or(0.0).round() as u64));
            curves.push((format!("{key}={}", values[0]), live.collect()));
        }
    } else if max_bands > 0 || given(&query.focus).is_some() {
        let mut lives = lives::read(view, &summary(view))?;
        findings::attribute_means(&mut lives.profile, &lives.levels);
        let in_focus = sites_in_focus(&lives.profile, query);
        let function_of = |site: usize| {
            in_focus.as_ref().is_none_or(|sites| sites[site]).then(|| lives.profile.attributions[site].frame.function)
        };
        let seconds = steps.seconds_of(view.digests().filter(|digest| digest.heap.is_some()));
        let areas = areas_by_function(view, &lives, steps, function_of)?;
        if in_focus.is_some() {
            let sums = (0..steps.count).map(|step| areas.values().map(|areas| areas[step]).sum()).collect();
            *heap = means(sums, &seconds)
                .into_iter()
                .map(|mean| mean.map(|mean| Level { min: mean, max: mean, last: mean }))
                .collect();
            (whole.rss, whole.allocations, whole.samples) = (None, None, None);
        }
        let named = areas.into_iter().filter(|(function, _)| *function != 0);
        curves.extend(named.map(|(function, areas)| {
            (lives.profile.code.functions[function as usize].name.clone(), means(areas, &seconds))
        }));
    }

    let highest = |curve: &[Option<u64>]| curve.iter().flatten().copied().max().unwrap_or(0);
    let min_bytes = heap.iter().flatten().map(|level| level.max).max().unwrap_or(0)
        / if matches!(split, Split::Function) { 100 } else { 1000 };
    curves.retain(|(_, curve)| highest(curve) > min_bytes);
    whole.bands =
        arrange_bands(curves, max_bands).into_iter().map(|(function, live)| Band { function, live }).collect();
    Ok(whole)
}

/// The live area in each step, for each function that `function_of` gives for any site.
fn areas_by_function(
    view: &View,
    lives: &Lives,
    steps: Steps,
    function_of: impl Fn(usize) -> Option<u32>,
) -> Result<FxHashMap<u32, Vec<f64>>> {
    let mut areas = FxHashMap::<u32, Vec<f64>>::default();
    let mut numbers = SiteNumbers::new(view);
    let mut sites = lives.profile.sites.iter().zip(&lives.origins).zip(0..).peekable();
    let mut in_digest = FxHashMap::<u32, f64>::default();
    for (thread, instance) in (1..).zip(&view.instances) {
        while let Some(((_, &(dictionary, stack)), site)) = sites.next_if(|((site, _), _)| site.thread.0 == thread) {
            numbers.slot(dictionary, stack).into_iter().for_each(|slot| *slot = site);
        }
        for &member in &instance.members {
            let dictionary = view.blocks[member.block].dictionary;
            let add = |stack, area| {
                if let Some(function) = numbers.slot(dictionary, stack).and_then(|site| function_of(*site as usize)) {
                    *in_digest.entry(function).or_default() += area as f64;
                }
            };
            rows::for_each(lives.live_rows[member.block].of(member.index), add).map_err(damaged)?;
            for (function, area) in in_digest.drain() {
                steps.spread(
                    view.digest(member),
                    area * view.area_scale(member),
                    areas.entry(function).or_insert_with(|| vec![0.0; steps.count]),
                );
            }
        }
    }
    Ok(areas)
}
