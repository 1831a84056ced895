//! Adds the samples' weights to the trace, each under its own event.

use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::units::{Unit, counted};
use memtrace_perf::{Sample, sample_type};
use rustc_hash::FxHashMap;

use super::events::EventTable;
use crate::build::{Builder, EventId};
use crate::import::perf_samples::diagnose_missing_callers;
use crate::profile::SiteId;

#[derive(PartialEq, Eq, Hash)]
struct CounterKey {
    event_id: u64,
    /// An inherited event counts apart in each thread. For any other event this is 0.
    tid: u32,
}

#[derive(Default)]
pub struct SampleWeights {
    /// The trace's id of each event, by its index in the file.
    event_ids: Vec<EventId>,
    /// For leader sampling, the last value of each counter.
    last_values: FxHashMap<CounterKey, u64>,
    /// The number of samples that belong to no listed event.
    unattributed: u64,
    /// Some sample has no period, and weighs 1.
    lacks_periods: bool,
}

impl SampleWeights {
    /// Adds the events that the trace does not have yet. That is done as late as possible, since a pipe names its
    /// events after it lists them.
    pub fn declare_events(&mut self, events: &EventTable, builder: &mut Builder) {
        for event in &events.all()[self.event_ids.len()..] {
            let name = event.name();
            let id = if event.attribute.is_clock() {
                builder.declare_event(&name, Metric::CpuTime.name(), Unit::Nanoseconds)
            } else if event.attribute.lacks_periods() {
                builder.declare_event(&name, &format!("{name}#samples"), Unit::Count)
            } else {
                builder.declare_event(&name, &name, Unit::Count)
            };
            self.event_ids.push(id);
        }
    }

    /// Adds a sample of the event at `index`, which has been declared.
    ///
    /// With leader sampling, a sample holds the running counts of a whole group. As in perf, each member that has
    /// advanced then gets a sample of its own, which weighs what it has advanced by.
    pub fn add(&mut self, sample: &Sample, index: usize, site: SiteId, events: &EventTable, builder: &mut Builder) {
        if sample.counters.is_empty() {
            self.lacks_periods |= events.all()[index].attribute.lacks_periods();
            builder.add_sample(self.event_ids[index], site, sample.period.into());
        }
        for counter in &sample.counters {
            let tid = if events.all()[index].attribute.inherit { sample.thread.tid } else { 0 };
            let key = CounterKey { event_id: counter.event_id, tid };
            let last_value = self.last_values.insert(key, counter.value).unwrap_or(0);
            // A count that has gone back has started again.
            let period = counter.value.checked_sub(last_value).unwrap_or(counter.value);
            if period == 0 {
                continue;
            }
            let only_event = (self.event_ids.len() == 1).then_some(0);
            match events.index_of_id(counter.event_id).or(only_event) {
                Some(member) => builder.add_sample(self.event_ids[member], site, period.into()),
                None => self.add_unattributed(),
            }
        }
    }

    pub fn add_unattributed(&mut self) {
        self.unattributed += 1;
    }

    /// Says what the samples lack.
    pub fn finish(self, events: &EventTable, builder: &mut Builder) {
        if self.unattributed > 0 {
            let message = format!("left out {} of no listed event", counted(self.unattributed, "sample"));
            builder.metadata.diagnose(diagnostic::LOST_EVENTS, message);
        }
        if self.lacks_periods {
            let message = "samples were taken by frequency without their periods, so they are counted and not \
                           weighed, which overstates threads that often sleep; record with --period";
            builder.metadata.diagnose(diagnostic::UNKNOWN_PERIODS, message);
        }
        let caller_fields = sample_type::CALLCHAIN | sample_type::STACK_USER;
        if builder.has_samples() && !events.all().iter().any(|event| event.attribute.has(caller_fields)) {
            diagnose_missing_callers(&mut builder.metadata);
        }
    }
}
