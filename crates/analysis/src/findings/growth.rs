//! Functions whose live bytes or direct mappings still rise at the end of the run.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::units::{bytes, duration};

use super::curves::{HeapCurves, curves_by_function, quantile};
use super::levels::LevelSteps;
use super::ranking::rank_functions;
use super::trend::{self, Growth};
use super::wording::{Evidence, about, new_finding, short_name, through_wrapper};
use crate::profile::{HeapDetail, Profile};

const MIN_GAIN_BYTES: f64 = 50_000.0;
const MAX_FINDINGS: usize = 5;

#[derive(Clone, Copy)]
enum Memory {
    Heap,
    Mapped,
}

struct GrowingFunction {
    function: u32,
    memory: Memory,
    growth: Growth,
}

/// An empty list means that nothing grows. The error says why that cannot be claimed.
pub fn find(profile: &Profile, levels: &LevelSteps, curves: &HeapCurves) -> Result<Vec<Finding>, &'static str> {
    if !profile.summary.has_real_times() {
        return Err("Growth cannot be judged without times.");
    } else if profile.contents.heap == HeapDetail::Snapshots {
        return Err("Growth is not judged from snapshots, since few of them have stacks.");
    } else if !curves.are_usable {
        return Err("The run is too short to tell growth from start-up.");
    }
    let min_mapped_gain = MIN_GAIN_BYTES.max(quantile(&curves.total, 0.5) / 1000.0);
    let min_heap_gain = min_mapped_gain.max(curves.noise_bytes);
    let mapped_curves = curves_by_function(profile, &levels.mapped);

    let mut growing = Vec::new();
    for (memory, by_function, min_gain) in
        [(Memory::Heap, &curves.by_function, min_heap_gain), (Memory::Mapped, &mapped_curves, min_mapped_gain)]
    {
        for (&function, curve) in by_function {
            growing.extend(trend::growth(curve, min_gain).map(|growth| GrowingFunction { function, memory, growth }));
        }
    }
    growing.sort_by(|a, b| b.growth.gain.total_cmp(&a.growth.gain));
    let findings: Vec<_> =
        growing.iter().take(MAX_FINDINGS).filter_map(|growing| describe(profile, levels, growing)).collect();
    if !findings.is_empty() {
        return Ok(findings);
    }

    let small_gains = curves.by_function.values().filter_map(|curve| trend::growth(curve, 1.0));
    if small_gains.map(|growth| growth.gain).sum::<f64>() > 2.0 * min_heap_gain {
        Err("The heap grows, by a little in each of many functions.")
    } else if !profile.summary.complete {
        Err("Nothing grows in what was recorded, but data is missing.")
    } else {
        Ok(Vec::new())
    }
}

fn describe(profile: &Profile, levels: &LevelSteps, growing: &GrowingFunction) -> Option<Finding> {
    let GrowingFunction { function, memory, growth } = growing;
    let (steps, metric, verb) = match memory {
        Memory::Heap => (&levels.heap.steps, Metric::GrowthBytes, format!("grows by {}", about(profile))),
        Memory::Mapped => (&levels.mapped.steps, Metric::MappedBytes, "maps a further ".into()),
    };

    // The line to name is the one that gained most.
    let signed_means =
        |step: usize, sign: i64| steps[step].iter().map(move |mean| (mean.site as usize, sign * mean.bytes as i64));
    let gains = signed_means(growth.to, 1).chain(signed_means(growth.from, -1));
    let own_gains = gains.filter(|(site, _)| profile.attributions[*site].frame.function == *function);
    let attribution = rank_functions(&profile.attributions, own_gains).first()?.attribution;

    let [from_ns, to_ns] = [growth.from, growth.to].map(|step| step as u64 * levels.step_ns + levels.step_ns / 2);
    let bytes_per_second = growth.gain * 1e9 / (to_ns - from_ns) as f64;
    let message = format!(
        "{} {verb}{}/s{} since {}{}",
        short_name(profile, attribution),
        bytes(bytes_per_second as u64),
        if growth.is_stepwise { ", in steps," } else { "" },
        duration(from_ns),
        through_wrapper(profile, attribution),
    );
    // The link leaves out start-up, in which caches fill too.
    let evidence = Evidence::default().metric(metric.name()).starting_at(from_ns.max(to_ns / 5)).ending_at(to_ns);
    Some(new_finding(profile, FindingKind::Growth, Some(attribution), message, evidence))
}
