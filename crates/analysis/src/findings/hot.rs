//! The function in which the program spends most of its running time.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::summary::Summary;
use memtrace_model::units::Unit;

use super::attribution::is_real_code;
use super::ranking::{FunctionCost, rank_functions};
use super::wording::{FindingLink, new_finding, short_name};
use crate::profile::{Attribution, Profile, Series};

/// An event with a smaller total says too little.
const MIN_EVENT_TOTAL: i128 = 50;
/// CPU time says enough if it reaches either of these, so a short run counts if it was sampled often.
const MIN_CPU_NS: i128 = 50_000_000;
const MIN_CPU_SAMPLES: u64 = 50;

pub fn find(profile: &Profile, attributions: &[Attribution]) -> Option<Finding> {
    let (series, metric) = work_metric(&profile.summary)?;
    let values = profile.totals.series(series).iter().map(|sum| sum.amount).enumerate();
    let total: f64 = values.clone().map(|(_, value)| value as f64).sum();
    let ranked =
        rank_functions(profile, attributions, values.filter(|&(site, _)| is_real_code(profile, attributions[site])));
    let &FunctionCost { culprit, value } =
        ranked.first().filter(|hottest| total > 0.0 && hottest.value as f64 >= total / 4.0)?;

    let unit = profile.summary.metrics.iter().find(|info| info.name == metric)?.unit;
    let message = format!(
        "{} takes {:.0}% of the {} ({}), with the libraries that it calls",
        short_name(profile, culprit.attribution),
        100.0 * value as f64 / total,
        if unit == Unit::Nanoseconds { "time" } else { metric },
        unit.format(value),
    );
    let evidence = FindingLink::default().metric(metric).with("view", "flame");
    Some(new_finding(profile, FindingKind::Hot, culprit, message, evidence))
}

/// Whether the trace has enough samples or control flow to show a hot function, or that the program was idle.
pub fn is_measured(summary: &Summary) -> bool {
    let mut cpu_events = summary.events.iter().filter(|event| event.metric == Metric::CpuTime.name());
    let was_idle = cpu_events.any(|event| event.samples > 0 && event.period < (summary.duration_ns / 4).into());
    was_idle || work_metric(summary).is_some()
}

/// The series that says best where the program ran, and its metric's name. `None` for a program that was mostly idle.
fn work_metric(summary: &Summary) -> Option<(Series, &str)> {
    let cpu_time = Metric::CpuTime.name();
    let is_work = |name: &str| {
        name == cpu_time || name == Metric::Samples.name() || name.contains("cycles") || name.contains("-clock")
    };
    let events = summary.events.iter().enumerate();
    let candidates = events.filter(|(_, event)| is_work(&event.metric) && event.period >= MIN_EVENT_TOTAL);
    if let Some((index, event)) = candidates.min_by_key(|(_, event)| event.metric != cpu_time) {
        let is_enough = event.period >= MIN_CPU_NS || event.samples >= MIN_CPU_SAMPLES;
        let is_busy = is_enough && event.period >= (summary.duration_ns / 4).into();
        return (is_busy || event.metric != cpu_time).then_some((Series::of_event(index), event.metric.as_str()));
    }
    let metric = if summary.flow.as_ref()?.time_ns.is_some() { Metric::FlowTime } else { Metric::Instructions };
    Some((Series::of_metric(metric), metric.name()))
}
