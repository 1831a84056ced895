//! The kinds of sample that a trace has, such as perf's events and pprof's sample types.

use memtrace_model::metric::{Metric, Source};
use memtrace_model::summary::{EventTotal, MetricInfo};
use memtrace_model::units::Unit;

use crate::profile::{Entry, EntryKind, Series, SiteId};

#[derive(Clone, Copy)]
pub struct EventId(usize);

impl EventId {
    /// Its index in the summary's events.
    pub(super) fn index(self) -> usize {
        self.0
    }
}

/// Both lists are indexed by event.
#[derive(Default)]
pub struct EventTable {
    totals: Vec<EventTotal>,
    metrics: Vec<MetricInfo>,
}

impl EventTable {
    /// If `metric` is taken, the event is queried by its own name, and failing that by `metric` with a number.
    pub fn declare(&mut self, name: &str, metric: &str, unit: Unit) -> EventId {
        let is_free = |candidate: &String| !self.metrics.iter().any(|taken| taken.name == *candidate);
        let numbered = (2..).map(|number| format!("{metric}#{number}"));
        let unique = [metric.to_owned(), name.to_owned()].into_iter().chain(numbered).find(is_free).unwrap_or_default();
        let info = match Metric::named(&unique)
            .filter(|known| matches!(known.source(), Source::Cpu | Source::Waits | Source::PageFaults))
        {
            Some(known) => MetricInfo { unit, ..known.info() },
            None => MetricInfo { name: unique.clone(), label: unique.clone(), unit, folds: false, is_at_peak: false },
        };
        self.metrics.push(info);
        self.totals.push(EventTotal { name: name.into(), metric: unique, samples: 0, period: 0 });
        EventId(self.totals.len() - 1)
    }

    pub fn fold_by_default(&mut self, event: EventId) {
        self.metrics[event.0].folds = true;
    }

    pub fn is_metric(&self, event: EventId, metric: Metric) -> bool {
        self.totals[event.0].metric == metric.name()
    }

    pub fn has_samples(&self) -> bool {
        self.totals.iter().any(|total| total.samples > 0)
    }

    /// Adds a sample to the event's total, and returns the entry that is to be recorded for it.
    pub fn count_sample(&mut self, event: EventId, site: SiteId, weight: i128) -> Entry {
        let total = &mut self.totals[event.0];
        total.samples += 1;
        total.period = total.period.saturating_add(weight);
        let amount = weight.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Entry::new(EntryKind::Add(Series::of_event(event.0)), site, amount)
    }

    /// Renames the events that have the name of a metric of control flow, as perf's `instructions` has.
    pub fn free_names_of_flow_metrics(&mut self) {
        for (info, total) in self.metrics.iter_mut().zip(&mut self.totals) {
            if Metric::named(&info.name).is_some_and(|metric| metric.source() == Source::Flow) {
                info.name.push_str("#samples");
                total.metric.clone_from(&info.name);
            }
        }
    }

    pub fn finish(self) -> (Vec<EventTotal>, Vec<MetricInfo>) {
        (self.totals, self.metrics)
    }
}
