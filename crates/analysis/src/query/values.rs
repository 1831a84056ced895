//! A metric's value for each site.
//!
//! Most metrics follow from the totals at the two ends of the range, by how they add up over time. Waits and control
//! flow are slices that the range may cut, and leaks depend on when each block was allocated.

use memtrace_model::api::Query;
use memtrace_model::metric::{Aggregation, Metric, Source};
use memtrace_model::summary::MetricInfo;
use memtrace_model::units::duration;

use super::default_moment::DefaultMoment;
use super::selection::{Selection, sites_in_focus};
use super::{intervals, metric, slices, snapshots};
use crate::error::{Error, Result};
use crate::profile::{Column, HeapDetail, HeapField, Measure, Series};
use crate::store::TraceData;

/// The query's metric, and its value by site. Sites past the end of the list have none.
///
/// The focus is applied last. It thus does not move the peak, and a function has the same figure with and without it.
pub fn values_for_query(trace: &TraceData, query: &Query) -> Result<(MetricInfo, Vec<i64>)> {
    let mut metric = metric::choose(&trace.profile, query)?;
    let selection = Selection::new(trace, query)?;
    snapshots::check_holders(&trace.profile, metric.measure.snapshot_field(), query)?;
    let mut values = match metric.measure.snapshot_field() {
        Some(field) => snapshots::values_by_site(&trace.profile, field, &selection, query)?,
        None => values_by_site(trace, metric.measure, &selection)?,
    };
    if let Some(moment) = DefaultMoment::of(trace, &metric.info.name, query, &selection)? {
        moment.rewind(&mut values);
        moment.describe_in(&mut metric.info, &trace.profile);
    }
    if let Some(is_in_focus) = sites_in_focus(&trace.profile, query) {
        clear_unless(&mut values, |site| is_in_focus[site]);
    }
    Ok((metric.info, values))
}

/// For any metric but those of snapshots. A site that is not selected has the value 0.
pub fn values_by_site(trace: &TraceData, measure: Measure, selection: &Selection) -> Result<Vec<i64>> {
    let is_wait = |series| selection.has_range() && trace.profile.contents.waits.map(Series::of_event) == Some(series);
    let is_flow = |series: Series| selection.has_range() && series.metric().map(Metric::source) == Some(Source::Flow);
    let mut values = match measure.column {
        Column::Amount(series) if is_wait(series) => {
            slices::waits_by_site(trace, selection)?.iter().map(|sum| sum.amount).collect()
        }
        Column::Entries(series) if is_wait(series) => {
            slices::waits_by_site(trace, selection)?.iter().map(|sum| sum.entries).collect()
        }
        Column::Amount(series) if is_flow(series) => {
            slices::flow_by_site(trace, selection)?.iter().map(|sums| sums.of(series)).collect()
        }
        Column::Heap(HeapField::Leaked) if selection.skips_entries() => leaked_in_range(trace, selection)?,
        _ => from_totals(trace, measure, selection)?,
    };
    clear_unless(&mut values, |site| selection.has_site(site));
    Ok(values)
}

fn clear_unless(values: &mut [i64], is_kept: impl Fn(usize) -> bool) {
    for (site, value) in values.iter_mut().enumerate() {
        if !is_kept(site) {
            *value = 0;
        }
    }
}

fn from_totals(trace: &TraceData, measure: Measure, selection: &Selection) -> Result<Vec<i64>> {
    let column_at = |position: Option<u64>| -> Result<Vec<i64>> {
        let totals = trace.totals_at(position)?;
        Ok((0..trace.profile.sites.len()).map(|site| totals.value_of(measure.column, site)).collect())
    };
    match measure.aggregation {
        Aggregation::Sum | Aggregation::Change => {
            let mut before = column_at(Some(selection.start.position))?;
            if measure.aggregation == Aggregation::Change && selection.start.position == 0 {
                before[..trace.profile.at_opening.len()].copy_from_slice(&trace.profile.at_opening);
            }
            let after = column_at(selection.end)?;
            Ok(after.into_iter().zip(before).map(|(after, before)| after.wrapping_sub(before)).collect())
        }
        Aggregation::Level => column_at(selection.end),
        Aggregation::Peak if selection.is_everything() => Ok(trace.profile.at_peak.clone()),
        Aggregation::Peak => column_at(Some(intervals::whole_range(trace, selection)?.peak_position)),
        Aggregation::Moment => match trace.profile.contents.pinned_ns {
            Some(time_ns) if !selection.has_time(time_ns) => {
                Err(Error::Query(format!("pinned pages were counted only at {}; widen the range", duration(time_ns))))
            }
            _ => column_at(None),
        },
    }
}

fn leaked_in_range(trace: &TraceData, selection: &Selection) -> Result<Vec<i64>> {
    if trace.profile.contents.heap != HeapDetail::Blocks {
        return Err(Error::Query(format!(
            "{} files do not say which block a free ends, so {} cannot start at `from`; use {}",
            trace.profile.summary.format,
            Metric::LeakedBytes.name(),
            Metric::GrowthBytes.name(),
        )));
    }
    trace.history()?.leaked_between(selection.start, selection.positions().end)
}
