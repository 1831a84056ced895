//! Notices a limit on `growth_bytes` that holds only because the program freed its memory at exit.
//!
//! Net growth is the difference between the two ends of a range, so a program that grows all its life and then cleans
//! up has none. Shutdown is taken to begin at the heap's last high point near the end of the selected processes,
//! or further back for as long as the heap was falling already. The limit is then judged again on the range that ends
//! there.

use anyhow::{Error, Result};
use memtrace_model::api::Query;
use memtrace_model::limit::Limit;
use memtrace_model::summary::Summary;
use memtrace_model::units::Unit;

use super::run::Run;

const STEPS: usize = 1000;
/// "Near the end" is the last tenth of the selection, and at least this long, since the kernel takes a while to end a
/// process after its last free.
const MIN_ENDING_NS: u64 = 100_000_000;

/// The net growth of a range that is cut off where shutdown begins.
struct GrowthBeforeShutdown {
    bytes: i64,
    /// How much was cut off, on the trace's clock.
    shutdown_length: u64,
}

/// A warning if the limit, which holds, would not hold without the shutdown. `query` asks for `growth_bytes`.
pub fn hidden_growth(limit: &Limit, candidate: &Run, baseline: Option<&Run>, query: &Query) -> Result<Option<String>> {
    let Some(growth) = growth_before_shutdown(candidate, query)? else { return Ok(None) };
    let baseline_growth = |run: &Run| -> Result<i64> {
        match growth_before_shutdown(run, query)? {
            Some(growth) => Ok(growth.bytes),
            None => Ok(run.measure(query)?.value),
        }
    };
    let baseline_bytes = baseline.map(baseline_growth).transpose()?;
    if i128::from(growth.bytes) <= limit.max_passing(Unit::Bytes, baseline_bytes).map_err(Error::msg)? {
        return Ok(None);
    }
    let shutdown = match &candidate.summary.clock {
        Some(clock) => format!("{}{}", growth.shutdown_length, clock.suffix),
        None => format!("{}ms", growth.shutdown_length.div_ceil(1_000_000)),
    };
    Ok(Some(format!(
        "this passes only because the program freed memory at exit, and the growth was {} before that; \
         leave the shutdown out with --to=-{shutdown} or more, or use --fail-on growth",
        Unit::Bytes.format(growth.bytes)
    )))
}

/// `None` if the range stops before the selected processes end, or the heap does not fall there.
fn growth_before_shutdown(run: &Run, query: &Query) -> Result<Option<GrowthBeforeShutdown>> {
    let summary = &run.summary;
    let length = summary.length();
    let (_, to) = query.range(summary).map_err(Error::msg)?;
    let (start, end) = summary.selected_span.unwrap_or((0, length));
    let was_still_running = end == length && summary.exit.is_none() && summary.partial_run().is_some();
    if !summary.timed || start >= end || was_still_running || to.is_some_and(|to| to < length && to <= end) {
        return Ok(None);
    }
    let suffix = summary.clock.as_ref().map_or("ns", |clock| &clock.suffix);
    let moment = |time: u64| Some(format!("{time}{suffix}"));
    let while_running = match summary.selected_span {
        Some(_) => Query { from: moment(start), to: moment(end), ..query.clone() },
        None => query.clone(),
    };
    let timeline = run.source.timeline(&while_running, STEPS)?;
    let levels: Vec<_> = timeline.heap.iter().flatten().flatten().map(|level| level.last).collect();
    let ending_steps = ending_length(summary, end - start).div_ceil(timeline.step_ns.max(1)) as usize;
    let Some(step) = last_step_before_shutdown(&levels, ending_steps) else { return Ok(None) };

    let cut = timeline.start_ns + (step as u64 + 1) * timeline.step_ns - 1;
    let bytes = run.measure(&Query { to: moment(cut), ..query.clone() })?.value;
    Ok(Some(GrowthBeforeShutdown { bytes, shutdown_length: length.saturating_sub(cut) }))
}

fn ending_length(summary: &Summary, selected_length: u64) -> u64 {
    let tenth = selected_length / 10;
    if summary.has_real_times() { tenth.max(MIN_ENDING_NS) } else { tenth }
}

/// `levels` are the live bytes at the end of each step. `None` if the last of them is the highest of the ending.
fn last_step_before_shutdown(levels: &[u64], ending_steps: usize) -> Option<usize> {
    let ending = levels.len().saturating_sub(ending_steps + 1)..levels.len();
    let mut step = ending.max_by_key(|&step| levels[step]).filter(|&step| step + 1 < levels.len())?;
    while step > 0 && levels[step - 1] > levels[step] {
        step -= 1;
    }
    Some(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shutdown_begins_where_the_last_fall_does() {
        assert_eq!(last_step_before_shutdown(&[1, 2, 3, 4, 5, 0, 0], 2), Some(4));
        assert_eq!(last_step_before_shutdown(&[1, 5, 9, 7, 5, 3, 1], 2), Some(2), "it may be longer than the ending");
        assert_eq!(last_step_before_shutdown(&[1, 9, 1, 1, 1, 1, 1], 2), None, "an earlier spike is no shutdown");
        assert_eq!(last_step_before_shutdown(&[1, 2, 3, 4, 5, 6, 7], 2), None);
        assert_eq!(last_step_before_shutdown(&[], 2), None);
    }
}
