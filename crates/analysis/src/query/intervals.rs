//! The extremes of the selected entries within each step of time.

use super::selection::Selection;
use super::steps::Steps;
use crate::error::Result;
use crate::profile::Gauges;
use crate::store::TraceData;
use crate::store::history::{Cursor, IntervalStats};

/// The whole selection as one interval.
pub fn whole_range(trace: &TraceData, selection: &Selection) -> Result<IntervalStats> {
    Ok(by_step(trace, selection, selection.steps(1))?[0])
}

/// One interval for each step. A batch that lies within one step is not decoded, unless sites are filtered.
pub fn by_step(trace: &TraceData, selection: &Selection, steps: Steps) -> Result<Vec<IntervalStats>> {
    let history = trace.history()?;
    let positions = selection.positions();
    let start = Cursor { time_ns: selection.from_ns, ..selection.start };
    let mut intervals = vec![IntervalStats::starting(start, gauges_at_start(trace, selection)?)];
    // A step begins with the state that the last one ended in, which is also its peak unless the heap rises in it.
    let open_steps_up_to = |intervals: &mut Vec<IntervalStats>, step: usize, position: u64| {
        if step >= intervals.len() {
            let state = intervals[intervals.len() - 1].end;
            intervals.resize(step + 1, IntervalStats::starting(Cursor { position, ..start }, state));
        }
    };

    for batch in history.batches_in(&positions) {
        let held = batch.start.batch_positions();
        let mut step = steps.index_of(batch.start.time_ns);
        let is_all_selected = positions.start <= held.start && held.end <= positions.end && !selection.filters_sites();
        if is_all_selected && step == steps.index_of(batch.last_time_ns) {
            open_steps_up_to(&mut intervals, step, held.start);
            intervals[step].append(batch);
            continue;
        }
        let add_tick = |tick: &IntervalStats| {
            let step = steps.index_of(tick.start.time_ns);
            open_steps_up_to(&mut intervals, step, tick.start.position);
            intervals[step].append(tick);
        };
        if is_all_selected && history.for_each_tick(batch, add_tick)? {
            continue;
        }
        // The step is found once for each tick, which spares most entries a division.
        let mut tick_of_step = u64::MAX;
        history.replay_batch(batch, &positions, |cursor, entry| {
            if selection.has_site(entry.site.0 as usize) {
                if cursor.tick != tick_of_step {
                    tick_of_step = cursor.tick;
                    step = steps.index_of(cursor.time_ns);
                    open_steps_up_to(&mut intervals, step, cursor.position);
                }
                intervals[step].include(cursor, &entry);
            }
        })?;
    }
    let end_position = positions.end.min(history.end_position()).max(positions.start);
    open_steps_up_to(&mut intervals, steps.count - 1, end_position);
    Ok(intervals)
}

/// The state of the selected sites at the range's start. Its counts of allocations and samples have an arbitrary
/// origin, so only differences from them have meaning.
pub fn gauges_at_start(trace: &TraceData, selection: &Selection) -> Result<Gauges> {
    if !selection.filters_sites() {
        return trace.history()?.gauges_at(selection.start.position);
    }
    let totals = trace.totals_at(Some(selection.start.position))?;
    let mut gauges = Gauges::default();
    for site in (0..trace.profile.sites.len()).filter(|&site| selection.has_site(site)) {
        gauges.add_site(&totals, site);
    }
    Ok(gauges)
}
