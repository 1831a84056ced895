//! A view's levels and counts in equal steps of time.
//!
//! A step's level is the sum of the instances' means, over the part of the step in which any of them was recorded. A
//! restart thus makes no dip, and a step without any instance has no level.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memtrace_model::metric::Metric;
use memtrace_model::timeline::{Level, Rss, Timeline};

use super::columns::{self, Merge};
use super::digest::{Digest, Gauge};
use super::spans::{self, Span};
use super::view::{Member, View};

const MAX_STEPS: usize = 5000;
const PEAK_STEPS: usize = 1000;

#[derive(Clone, Copy)]
pub(super) struct Steps {
    start_us: i64,
    step_us: i64,
    pub count: usize,
}

impl Steps {
    pub fn new(view: &View, wanted: usize) -> Self {
        let range = &view.scope.range;
        let length_us = (range.end - range.start).max(1) as u64;
        let step_us = length_us.div_ceil(wanted.clamp(1, MAX_STEPS) as u64);
        Self { start_us: range.start, step_us: step_us as i64, count: length_us.div_ceil(step_us) as usize }
    }

    /// Calls `visit` with each step that the spans reach into, and for how many seconds they do.
    pub fn for_each_overlap(self, spans: &[Span], mut visit: impl FnMut(usize, f64)) {
        for span in spans {
            let step_of = |time_us: i64| ((time_us - self.start_us).max(0) / self.step_us) as usize;
            for step in step_of(span.start_us)..(step_of(span.end_us) + 1).min(self.count) {
                let start_us = self.start_us + step as i64 * self.step_us;
                if let overlap_us @ 1.. = span.overlap_us(Span { start_us, end_us: start_us + self.step_us }) {
                    visit(step, overlap_us as f64 / 1e6);
                }
            }
        }
    }

    /// By step: how long any of the digests was recorded in it.
    pub fn seconds_of<'a>(self, digests: impl Iterator<Item = &'a Digest>) -> Vec<f64> {
        let mut seconds = vec![0.0; self.count];
        let recorded = spans::union(digests.flat_map(|digest| digest.spans.iter().copied()));
        self.for_each_overlap(&recorded, |step, overlap| seconds[step] += overlap);
        seconds
    }

    /// Spreads an amount evenly over its digest's time.
    pub fn spread(self, digest: &Digest, amount: f64, sums: &mut [f64]) {
        let per_second = amount / spans::seconds_of(&digest.spans);
        self.for_each_overlap(&digest.spans, |step, seconds| sums[step] += per_second * seconds);
    }
}

pub(super) fn means(areas: Vec<f64>, seconds: &[f64]) -> Vec<Option<u64>> {
    areas
        .into_iter()
        .zip(seconds)
        .map(|(area, &seconds)| (seconds > 0.0).then(|| (area / seconds).round() as u64))
        .collect()
}

/// By step, or `None` if no digest has the gauge. Peaks do not add up, so only a step with one instance shows its own.
fn levels(view: &View, steps: Steps, gauge_of: fn(&Digest) -> Option<Gauge>) -> Option<Vec<Option<Level>>> {
    let measured = || view.digests().filter(|digest| gauge_of(digest).is_some());
    measured().next()?;
    let (mut areas, mut peaks) = (vec![0.0; steps.count], vec![0; steps.count]);
    for (member, gauge) in view.members().filter_map(|member| Some((member, gauge_of(view.digest(member))?))) {
        let digest = view.digest(member);
        steps.spread(digest, gauge.area * view.area_scale(member), &mut areas);
        steps.for_each_overlap(&digest.spans, |step, _| peaks[step] = gauge.peak.max(peaks[step]));
    }
    let level = |((mean, peak), count): ((Option<u64>, u64), u32)| {
        let max = mean.map(|mean| if count == 1 { peak } else { mean })?;
        mean.map(|mean| Level { min: mean.min(max), max, last: mean.min(max) })
    };
    Some(
        means(areas, &steps.seconds_of(measured()))
            .into_iter()
            .zip(peaks)
            .zip(instances(view, steps))
            .map(level)
            .collect(),
    )
}

fn instances(view: &View, steps: Steps) -> Vec<u32> {
    let mut counts = vec![0; steps.count];
    let mut counted = vec![usize::MAX; steps.count];
    for (index, instance) in view.instances.iter().enumerate() {
        for &member in &instance.members {
            steps.for_each_overlap(&view.digest(member).spans, |step, _| {
                counts[step] += u32::from(std::mem::replace(&mut counted[step], index) != index);
            });
        }
    }
    counts
}

fn counts(view: &View, steps: Steps, amount_of: impl Fn(Member) -> Option<f64>) -> Option<Vec<u64>> {
    let mut sums = None;
    for (member, amount) in view.members().filter_map(|member| Some((member, amount_of(member)?))) {
        steps.spread(view.digest(member), amount, sums.get_or_insert_with(|| vec![0.0; steps.count]));
    }
    Some(sums?.into_iter().map(|sum| sum.round() as u64).collect())
}

/// Its times count from the start of the view. It needs no dictionaries.
pub fn timeline(view: &View, wanted_steps: usize) -> Timeline {
    let steps = Steps::new(view, wanted_steps);
    let heap = levels(view, steps, |digest| digest.heap);
    let to_rss = |level: Option<Level>| level.map(|level| Rss { unsplit: level.max, ..Rss::default() });
    Timeline {
        step_ns: steps.step_us as u64 * 1000,
        heap,
        rss: levels(view, steps, |digest| digest.resident).map(|levels| levels.into_iter().map(to_rss).collect()),
        allocations: counts(view, steps, |member| Some(view.total(member, columns::ALLOCATIONS)?.value as f64)),
        samples: counts(view, steps, |member| Some(view.total(member, Metric::CpuTime.name())?.samples as f64)),
        instances: Some(instances(view, steps)),
        ..Timeline::default()
    }
}

pub(super) struct Peaks {
    /// With its time.
    pub heap: Option<(u64, u64)>,
    pub resident: Option<u64>,
}

/// The highest steps of the timeline.
pub(super) fn peaks(view: &View) -> Peaks {
    let steps = Steps::new(view, PEAK_STEPS);
    let highest = |gauge_of: fn(&Digest) -> Option<Gauge>| {
        let by_step = levels(view, steps, gauge_of)?.into_iter().zip(0..);
        by_step
            .filter_map(|(level, step)| Some((level?.max, step * steps.step_us as u64 * 1000)))
            .min_by_key(|&(bytes, _)| Reverse(bytes))
    };
    Peaks { heap: highest(|digest| digest.heap), resident: highest(|digest| digest.resident).map(|(bytes, _)| bytes) }
}

/// A metric's total in each step, for each set of values that the instances have for the labels `keys`. A level is its
/// mean, and a step without any of those instances is `None`.
pub fn series(
    view: &View,
    metric: &str,
    keys: &[String],
    wanted_steps: usize,
) -> BTreeMap<Vec<String>, Vec<Option<f64>>> {
    let steps = Steps::new(view, wanted_steps);
    let Some(column) = view.columns().into_iter().find(|column| column.name == metric) else { return BTreeMap::new() };
    let mut groups = BTreeMap::<Vec<String>, Vec<Member>>::new();
    for instance in &view.instances {
        let labels = instance.info.all_labels();
        let values = keys.iter().map(|key| labels.get(key).cloned().unwrap_or_default()).collect();
        groups
            .entry(values)
            .or_default()
            .extend(instance.members.iter().filter(|&&member| view.total(member, metric).is_some()));
    }
    let all_seconds = steps.seconds_of(groups.values().flatten().map(|&member| view.digest(member)));
    let curve_of = |members: Vec<Member>| {
        let mut sums = vec![0.0; steps.count];
        for &member in &members {
            let (digest, total) =
                (view.digest(member), view.total(member, metric).map_or(0.0, |total| total.value as f64));
            let scale = if column.is_from_snapshots() { digest.seconds() } else { view.area_scale(member) };
            steps.spread(digest, total * scale, &mut sums);
        }
        let seconds = steps.seconds_of(members.iter().map(|&member| view.digest(member)));
        let value = |(step, sum): (usize, f64)| {
            (seconds[step] > 0.0).then(|| if column.merge() == Merge::Sum { sum } else { sum / all_seconds[step] })
        };
        sums.into_iter().enumerate().map(value).collect()
    };
    groups
        .into_iter()
        .filter(|(_, members)| !members.is_empty())
        .map(|(values, members)| (values, curve_of(members)))
        .collect()
}
