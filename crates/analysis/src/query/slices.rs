//! The costs that the history holds as slices, cut to a range: waits and control flow.

use memtrace_model::metric::Metric;

use super::selection::Selection;
use super::steps::Steps;
use crate::error::{Error, Result};
use crate::profile::{Series, SeriesSum, Slice, Track, add_wrapping};
use crate::store::TraceData;
use crate::store::history::SliceChunk;

/// The chunks of the selected threads that touch the range.
fn selected_chunks<'a>(trace: &'a TraceData, selection: &'a Selection) -> Result<impl Iterator<Item = &'a SliceChunk>> {
    Ok(trace.history()?.chunks_in(selection.times()).filter(|chunk| selection.has_thread(chunk.thread)))
}

/// The same chunks, but an error for a trace whose control flow has no slices.
pub fn flow_chunks<'a>(trace: &'a TraceData, selection: &'a Selection) -> Result<impl Iterator<Item = &'a SliceChunk>> {
    if !trace.profile.summary.has_timed_flow() {
        return Err(Error::Query("this trace has no control flow with times; record one with --flow".into()));
    }
    selected_chunks(trace, selection)
}

/// By site: the part of its waits that lies within the range, and how many waits those are.
pub fn waits_by_site(trace: &TraceData, selection: &Selection) -> Result<Vec<SeriesSum>> {
    let mut sums = vec![SeriesSum::default(); trace.profile.sites.len()];
    for chunk in selected_chunks(trace, selection)?.filter(|chunk| chunk.track == Track::BLOCKED) {
        trace.history()?.for_each_slice(chunk, |slice| {
            let overlap_ns = slice.overlap_ns(&selection.times());
            let sum = &mut sums[slice.site.0 as usize];
            add_wrapping(&mut sum.amount, overlap_ns as i64);
            sum.entries += i64::from(overlap_ns > 0);
        })?;
    }
    Ok(sums)
}

/// The metrics of control flow, which one pass over the slices gives together.
#[derive(Clone, Copy, Default)]
pub struct FlowSums {
    pub calls: i64,
    pub instructions: i64,
    pub time_ns: i64,
}

impl FlowSums {
    /// 0 for a series that is not about control flow.
    pub fn of(&self, series: Series) -> i64 {
        match series.metric() {
            Some(Metric::Calls) => self.calls,
            Some(Metric::Instructions) => self.instructions,
            Some(Metric::FlowTime) => self.time_ns,
            _ => 0,
        }
    }
}

/// By site: its control flow within the range. A call counts where it starts.
pub fn flow_by_site(trace: &TraceData, selection: &Selection) -> Result<Vec<FlowSums>> {
    let mut by_site = vec![FlowSums::default(); trace.profile.sites.len()];
    for chunk in flow_chunks(trace, selection)?.filter(|chunk| chunk.track == Track::SELF_TIME) {
        trace.history()?.for_each_slice(chunk, |slice| {
            let sums = &mut by_site[slice.site.0 as usize];
            sums.calls += i64::from(slice.is_call && selection.has_time(slice.start_ns));
            add_wrapping(&mut sums.instructions, instructions_in_range(&slice, selection) as i64);
            add_wrapping(&mut sums.time_ns, slice.overlap_ns(&selection.times()) as i64);
        })?;
    }
    Ok(by_site)
}

/// Instructions are spread evenly over their slice. Those of a slice without length count where it is.
fn instructions_in_range(slice: &Slice, selection: &Selection) -> u64 {
    if slice.overlap_ns(&selection.times()) == slice.length_ns() {
        return if selection.has_time(slice.start_ns) { slice.instructions } else { 0 };
    }
    let done_by = |time_ns: u64| {
        let elapsed_ns = time_ns.clamp(slice.start_ns, slice.end_ns) - slice.start_ns;
        (u128::from(slice.instructions) * u128::from(elapsed_ns) / u128::from(slice.length_ns())) as u64
    };
    done_by(selection.to_ns) - done_by(selection.from_ns)
}

/// The number of calls that start in each step. A chunk that lies within one step is not decoded.
pub fn calls_by_step(trace: &TraceData, selection: &Selection, steps: Steps) -> Result<Vec<u64>> {
    let step_of = |time_ns: u64| selection.has_time(time_ns).then(|| steps.index_of(time_ns));
    let mut calls = vec![0; steps.count];
    for chunk in flow_chunks(trace, selection)?.filter(|chunk| chunk.track == Track::SELF_TIME) {
        match step_of(chunk.start_ns).filter(|&step| step_of(chunk.end_ns) == Some(step)) {
            Some(step) => calls[step] += chunk.calls,
            None => trace.history()?.for_each_slice(chunk, |slice| {
                if let Some(step) = step_of(slice.start_ns) {
                    calls[step] += u64::from(slice.is_call);
                }
            })?,
        }
    }
    Ok(calls)
}
