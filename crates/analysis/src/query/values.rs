//! A metric's value for each site.

use std::borrow::Cow;

use memtrace_model::units::duration;

use super::{Metric, Selection};
use crate::history::{BLOCK_ENTRIES, Gauges, Moment, Span};
use crate::ledger::{Series, Totals, add};
use crate::profile::HeapDetail;
use crate::{Error, Result, Trace};

impl Trace {
    pub(crate) fn values(&self, metric: Metric, selection: &Selection) -> Result<Vec<i64>> {
        let is_wait = |event| self.profile.contents.waits == Some(event) && selection.has_range();
        let mut values = match metric {
            Metric::Event(event) if is_wait(event) => self.waits_in(selection)?.iter().map(|sum| sum.amount).collect(),
            Metric::SampleCount(event) if is_wait(event) => {
                self.waits_in(selection)?.iter().map(|sum| sum.entries).collect()
            }
            Metric::Flow(series) if selection.has_range() => self.flow_in(selection)?.take(series),
            Metric::Peak if selection.is_everything() => self.profile.at_peak.clone(),
            Metric::Peak => self.column(Metric::Live, Some(self.span_of(selection)?.peak_position))?,
            Metric::Pinned => match self
                .profile
                .contents
                .pinned_ns
                .filter(|time| !(selection.from_ns..=selection.to_ns).contains(time))
            {
                Some(time) => {
                    return Err(Error::Query(format!(
                        "pinned pages were counted only at {}; widen the range",
                        duration(time)
                    )));
                }
                None => self.column(metric, None)?,
            },
            Metric::Leaked if selection.has_start() => self.leaked_in(selection)?,
            Metric::Leaked | Metric::Live | Metric::Mapped => self.column(metric, selection.end)?,
            _ => {
                let before = self.column(metric, Some(selection.start.position))?;
                self.column(metric, selection.end)?
                    .iter()
                    .zip(before)
                    .map(|(after, before)| after.wrapping_sub(before))
                    .collect()
            }
        };
        values.iter_mut().enumerate().filter(|(site, _)| !selection.has_site(*site)).for_each(|(_, value)| *value = 0);
        Ok(values)
    }

    /// `None` is the end of the trace.
    pub(crate) fn totals_at(&self, position: Option<u64>) -> Result<Cow<'_, Totals>> {
        Ok(match position {
            None => Cow::Borrowed(&self.profile.totals),
            Some(0) => Cow::Owned(Totals::default()),
            Some(position) => Cow::Owned(self.history()?.totals_at(position)?),
        })
    }

    /// The running total behind a metric.
    fn column(&self, metric: Metric, position: Option<u64>) -> Result<Vec<i64>> {
        let totals = self.totals_at(position)?;
        let value = |site| match metric {
            Metric::Peak | Metric::Live | Metric::Growth => totals.heap_of(site).live,
            Metric::Leaked => totals.heap_of(site).leaked,
            Metric::AllocatedBytes => totals.heap_of(site).allocated,
            Metric::Allocations => totals.heap_of(site).allocations,
            Metric::Temporary => totals.heap_of(site).temporary,
            Metric::Mapped => totals.sum_of(Series::MAPPED, site).amount,
            Metric::Pinned => totals.sum_of(Series::PINNED, site).amount,
            Metric::Flow(series) => totals.sum_of(series, site).amount,
            Metric::Event(index) => totals.sum_of(Series::of_event(index), site).amount,
            Metric::SampleCount(index) => totals.sum_of(Series::of_event(index), site).entries,
        };
        Ok((0..self.profile.sites.len()).map(value).collect())
    }

    fn leaked_in(&self, selection: &Selection) -> Result<Vec<i64>> {
        if self.profile.contents.heap != HeapDetail::Blocks {
            return Err(Error::Query(format!(
                "{} files do not say which block a free ends, so leaked_bytes cannot start at `from`; use growth_bytes",
                self.profile.summary.format
            )));
        }
        self.history()?.leaked_between(selection.start, selection.positions().end)
    }

    /// The whole selection as one span.
    pub(super) fn span_of(&self, selection: &Selection) -> Result<Span> {
        Ok(self.spans_of(selection, u64::MAX, 1)?[0])
    }

    /// The selection in `count` steps. A block that lies within one step is not decoded, unless sites are filtered.
    pub(super) fn spans_of(&self, selection: &Selection, step_ns: u64, count: usize) -> Result<Vec<Span>> {
        let (history, positions) = (self.history()?, selection.positions());
        let step_of = |time_ns: u64| ((time_ns.saturating_sub(selection.from_ns) / step_ns) as usize).min(count - 1);
        let start = Moment { time_ns: selection.from_ns, ..selection.start };
        let mut steps = vec![Span::starting(start, self.gauges_at_start(selection)?)];
        // A step in which the heap does not rise is highest where it begins.
        let reach = |steps: &mut Vec<Span>, step: usize, position: u64| {
            if step >= steps.len() {
                steps.resize(step + 1, Span::starting(Moment { position, ..start }, steps[steps.len() - 1].end));
            }
            step
        };
        for span in history.spans_in(&positions) {
            let block = span.start.position..span.start.position + BLOCK_ENTRIES;
            let step = step_of(span.start.time_ns);
            let is_whole = positions.start <= block.start && block.end <= positions.end && selection.sites.is_none();
            if is_whole && step == step_of(span.last_time_ns) {
                let step = reach(&mut steps, step, block.start);
                steps[step].append(span);
                continue;
            }
            let mut current = (u64::MAX, 0);
            history.replay(block.start.max(positions.start)..block.end.min(positions.end), |before, entry| {
                if selection.has_site(entry.site.0 as usize) {
                    if current.0 != before.tick {
                        current = (before.tick, reach(&mut steps, step_of(before.time_ns), before.position));
                    }
                    steps[current.1].include(before, &entry);
                }
            })?;
        }
        reach(&mut steps, count - 1, positions.end.min(history.end()).max(positions.start));
        Ok(steps)
    }

    /// Only differences of its counts of allocations and samples have meaning.
    pub(crate) fn gauges_at_start(&self, selection: &Selection) -> Result<Gauges> {
        if selection.sites.is_none() {
            return self.history()?.gauges_at(selection.start.position);
        }
        let (totals, mut gauges) = (self.totals_at(Some(selection.start.position))?, Gauges::default());
        for site in (0..self.profile.sites.len()).filter(|&site| selection.has_site(site)) {
            add(&mut gauges.live, totals.heap_of(site).live);
            add(&mut gauges.mapped, totals.sum_of(Series::MAPPED, site).amount);
            gauges
                .rss
                .iter_mut()
                .zip(Series::RSS)
                .for_each(|(part, series)| add(part, totals.sum_of(series, site).amount));
        }
        Ok(gauges)
    }
}
