//! Findings that follow from how each function's live bytes move: growth, the peak and churn.

use std::collections::BTreeMap;

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::units::{bytes, count, duration};

use super::shape::{self, Growth};
use super::{Culprit, finding, moment, rank};
use crate::builder::{Clues, Curves};
use crate::profile::{HeapDetail, Profile};

const MIN_RUN_NS: u64 = 500_000_000;
const MIN_GROWTH: f64 = 50_000.0;
const MAX_GROWERS: usize = 5;
const MIN_SPIKE: f64 = 4_000_000.0;
const MIN_CHURN: i64 = 100_000;
const MIN_CHURN_RATE: f64 = 50_000.0;
const SHORT_LIFE_NS: f64 = 1_000_000.0;

pub struct Heap<'a> {
    profile: &'a Profile,
    clues: &'a Clues,
    /// By owning function.
    curves: BTreeMap<u32, Vec<f64>>,
    total: Vec<f64>,
}

fn by_function(profile: &Profile, curves: &Curves) -> BTreeMap<u32, Vec<f64>> {
    let mut all = vec![Vec::new(); profile.functions.len()];
    for (index, step) in curves.steps.iter().enumerate() {
        for &(site, mean) in step {
            let curve = &mut all[profile.owners[site as usize].frame.function as usize];
            curve.resize(curves.steps.len(), 0.0);
            curve[index] += f64::from(mean);
        }
    }
    (0..).zip(all).filter(|(_, curve)| !curve.is_empty()).collect()
}

fn quantile(curve: &[f64], share: f64) -> f64 {
    let mut sorted = curve.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() as f64 * share) as usize).copied().unwrap_or(0.0)
}

impl<'a> Heap<'a> {
    pub fn new(profile: &'a Profile, clues: &'a Clues) -> Self {
        let total = clues.heap.steps.iter().map(|step| step.iter().map(|(_, mean)| f64::from(*mean)).sum()).collect();
        Self { profile, clues, curves: by_function(profile, &clues.heap), total }
    }

    fn about(&self) -> &'static str {
        if self.profile.summary.estimated { "about " } else { "" }
    }

    /// Less than this may be chance, where the heap was sampled.
    fn noise(&self) -> f64 {
        10.0 * self.clues.sample_bytes as f64
    }

    fn has_curves(&self) -> bool {
        let summary = &self.profile.summary;
        summary.clock.is_none() && summary.duration_ns >= MIN_RUN_NS && self.total.len() >= shape::FEWEST_POINTS
    }

    /// The error says why growth cannot be judged.
    pub fn growth(&self) -> Result<Vec<Finding>, &'static str> {
        let summary = &self.profile.summary;
        if !summary.timed || summary.clock.is_some() {
            return Err("Growth cannot be judged without times.");
        } else if self.profile.contents.heap == HeapDetail::Snapshots {
            return Err("Growth is not judged from snapshots, since few of them have stacks.");
        } else if !self.has_curves() {
            return Err("The run is too short to tell growth from start-up.");
        }
        let least = MIN_GROWTH.max(quantile(&self.total, 0.5) / 1000.0);
        let mapped = by_function(self.profile, &self.clues.mapped);
        let kinds = [(&self.curves, false, least.max(self.noise())), (&mapped, true, least)];
        let mut growers: Vec<_> = (kinds.into_iter())
            .flat_map(|(curves, is_mapped, least)| {
                curves
                    .iter()
                    .filter_map(move |(&function, curve)| Some((function, is_mapped, shape::growth(curve, least)?)))
            })
            .collect();
        growers.sort_by(|a, b| b.2.gain.total_cmp(&a.2.gain));
        let findings: Vec<_> = growers
            .iter()
            .take(MAX_GROWERS)
            .filter_map(|(function, is_mapped, growth)| self.grower(*function, *is_mapped, growth))
            .collect();
        let small_gains =
            || self.curves.values().filter_map(|curve| shape::growth(curve, 1.0)).map(|it| it.gain).sum::<f64>();
        match findings.is_empty() {
            true if small_gains() > 2.0 * least.max(self.noise()) => {
                Err("The heap grows, by a little in each of many functions.")
            }
            true if !summary.complete => Err("Nothing grows in what was recorded, but data is missing."),
            _ => Ok(findings),
        }
    }

    fn grower(&self, function: u32, is_mapped: bool, growth: &Growth) -> Option<Finding> {
        let (profile, step_ns) = (self.profile, self.clues.step_ns);
        let steps = if is_mapped { &self.clues.mapped.steps } else { &self.clues.heap.steps };
        let signed =
            |step: usize, sign: i64| steps[step].iter().map(move |&(site, mean)| (site as usize, sign * mean as i64));
        let gains = signed(growth.to, 1).chain(signed(growth.from, -1));
        let owner = rank(&profile.owners, gains.filter(|(site, _)| profile.owners[*site].frame.function == function))
            .first()?
            .owner;
        let [from_ns, to_ns] = [growth.from, growth.to].map(|step| step as u64 * step_ns + step_ns / 2);
        let rate = growth.gain * 1e9 / (to_ns - from_ns) as f64;
        let message = format!(
            "{} {} {}/s{} since {}{}",
            owner.name(profile),
            if is_mapped { "maps a further".into() } else { format!("grows by {}", self.about()) }.trim_end(),
            bytes(rate as u64),
            if growth.is_stepwise { ", in steps," } else { "" },
            duration(from_ns),
            owner.via(profile),
        );
        let metric = if is_mapped { "mapped_bytes" } else { "growth_bytes" };
        // Without start-up, in which caches fill too.
        let view = [("metric", metric.into()), ("from", moment(from_ns.max(to_ns / 5))), ("to", moment(to_ns))];
        Some(finding(profile, FindingKind::Growth, Some(owner), message, &view))
    }

    /// A peak is news if it stands out and passes. Without curves, that cannot be told, so any large one is.
    pub fn peak(&self) -> Option<Finding> {
        let (profile, heap) = (self.profile, self.profile.summary.heap.as_ref()?);
        let curve_of = |it: &Culprit| self.curves.get(&it.owner.frame.function).map_or(&[][..], Vec::as_slice);
        let usual = |it: &Culprit| if self.has_curves() { quantile(curve_of(it), 0.5) } else { 0.0 };
        let holders = rank(&profile.owners, profile.at_peak.iter().copied().enumerate());
        let (culprit, excess) =
            holders.into_iter().map(|it| (it, it.value as f64 - usual(&it))).max_by(|a, b| a.1.total_cmp(&b.1))?;
        if excess < MIN_SPIKE.max(self.noise()) {
            return None;
        }
        let mut passing = String::new();
        if self.has_curves() {
            let (curve, peak_ns, peak) = (curve_of(&culprit), heap.peak_ns?, culprit.value as f64);
            let stands_out = excess > heap.peak_bytes as f64 / 10.0
                && (peak > 1.3 * quantile(curve, 0.9) || peak > 3.0 * usual(&culprit));
            let mut later = curve.iter().enumerate().skip((peak_ns / self.clues.step_ns) as usize + 1);
            let (step, _) = later
                .find(|(_, level)| **level < peak - 0.9 * excess)
                .filter(|(step, _)| stands_out && step + 2 < curve.len())?;
            passing = format!(
                ", gone within {}",
                duration(((step as u64 + 1) * self.clues.step_ns - peak_ns).next_multiple_of(10_000_000))
            );
        }
        let when = heap.peak_ns.map(|time| format!(" at {}", duration(time))).unwrap_or_default();
        let (all, share, name) = (bytes(heap.peak_bytes), bytes(culprit.value as u64), culprit.owner.name(profile));
        let message = format!("{}{all}{when}; {share} from {name}{passing}", self.about());
        Some(finding(profile, FindingKind::Peak, Some(culprit.owner), message, &[("metric", "peak_bytes".into())]))
    }

    pub fn churn(&self) -> Option<Finding> {
        let (profile, summary) = (self.profile, &self.profile.summary);
        let all = summary.heap.as_ref()?.allocations?;
        let seconds = (summary.timed && summary.clock.is_none()).then_some(summary.duration_ns as f64 / 1e9);
        let is_busy = |it: &Culprit| {
            it.value >= MIN_CHURN.max((all / 10) as i64)
                && seconds.is_none_or(|seconds| it.value as f64 >= MIN_CHURN_RATE * seconds)
        };
        let is_short_lived = |it: &Culprit| {
            let function = it.owner.frame.function;
            let own =
                profile.totals.heap.iter().zip(&profile.owners).filter(|(_, owner)| owner.frame.function == function);
            let (allocated, temporary) =
                own.fold((0.0, 0), |sums, (it, _)| (sums.0 + it.allocated as f64, sums.1 + it.temporary));
            // The area under its curve is each byte's lifetime, summed.
            let area =
                self.curves.get(&function).map_or(0.0, |curve| curve.iter().sum::<f64>()) * self.clues.step_ns as f64;
            temporary > it.value / 2 || (self.has_curves() && area < SHORT_LIFE_NS * allocated)
        };
        let counts = profile.totals.heap.iter().map(|counts| counts.allocations).enumerate();
        let Culprit { owner, value } =
            rank(&profile.owners, counts).into_iter().take_while(is_busy).find(is_short_lived)?;
        let message = format!(
            "{} makes {}{} mostly short-lived blocks, {:.0}% of all allocations{}",
            owner.name(profile),
            self.about(),
            count(value as u64),
            100.0 * value as f64 / all as f64,
            owner.via(profile),
        );
        Some(finding(profile, FindingKind::Churn, Some(owner), message, &[("metric", "allocations".into())]))
    }
}
