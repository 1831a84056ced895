//! Hands each record to the part that understands it: at once if it describes the file, and else in order of time.

use memtrace_model::diagnostic;
use memtrace_model::units::counted;
use memtrace_perf::auxtrace::{Auxtrace, IntelPtInfo};
use memtrace_perf::sideband::{Comm, Mmap, Task, lost_count};
use memtrace_perf::{Record, Sample, kind, misc};

use super::framing::{DataEnd, FileRecord, damaged};
use super::header::Header;
use super::intel_pt::PtCollector;
use super::machine::Machine;
use super::reorder::{ReorderQueue, TimedRecord};
use super::samples::SampleWeights;
use super::stacks::StackBuilder;
use crate::build::Builder;
use crate::error::Result;
use crate::flow;
use crate::import::perf_samples::is_made_up_time;
use crate::symbolize::SymbolSource;

const TOO_SHORT: &str = "it is too short for its fields";
/// The size of the first `perf_event_attr`, which left its size field at 0.
const FIRST_ATTRIBUTE_BYTES: u32 = 64;

/// What the two kinds of record about losses report. Recent perf reports the same loss in both, so they are not added.
#[derive(Default)]
struct Losses {
    records: u64,
    samples: u64,
}

pub struct Reader<'a> {
    builder: &'a mut Builder,
    symbols: &'a mut dyn SymbolSource,
    header: Header,
    queue: ReorderQueue<'a>,
    machine: Machine,
    stacks: StackBuilder,
    weights: SampleWeights,
    intel_pt: Option<PtCollector>,
    losses: Losses,
    /// perf's time at the start of the trace.
    start_time: Option<u64>,
}

impl<'a> Reader<'a> {
    pub fn new(header: Header, builder: &'a mut Builder, symbols: &'a mut dyn SymbolSource) -> Self {
        Self {
            builder,
            symbols,
            header,
            queue: ReorderQueue::default(),
            machine: Machine::default(),
            stacks: StackBuilder::default(),
            weights: SampleWeights::default(),
            intel_pt: None,
            losses: Losses::default(),
            start_time: None,
        }
    }

    /// Takes the next record of the file.
    pub fn push(&mut self, record: FileRecord<'a>) -> Result<()> {
        match record.record().kind {
            kind::SAMPLE | kind::MMAP | kind::MMAP2 | kind::COMM | kind::FORK => self.enqueue(record),
            kind::AUX | kind::ITRACE_START | kind::SWITCH | kind::SWITCH_CPU_WIDE if self.intel_pt.is_some() => {
                self.enqueue(record)
            }
            kind::FINISHED_ROUND => {
                let due = self.queue.end_round();
                self.apply_all(due)
            }
            _ => self.apply_untimed(record.record(), record.offset),
        }
    }

    fn enqueue(&mut self, record: FileRecord<'a>) -> Result<()> {
        let time = self.header.events.sample_id(record.record()).and_then(|id| id.time());
        match time {
            // What perf read from /proc at the start has no time, and precedes all else.
            None | Some(0 | u64::MAX) => self.apply(&TimedRecord { time: 0, record }),
            Some(time) => {
                let due = self.queue.push(TimedRecord { time, record });
                self.apply_all(due)
            }
        }
    }

    /// Applies a record whose time does not matter.
    fn apply_untimed(&mut self, record: Record, offset: usize) -> Result<()> {
        let Header { events, features } = &mut self.header;
        let mut body = record.body;
        match record.kind {
            kind::HEADER_ATTR => {
                // The attribute states its own size, and the event's ids follow it.
                let size = body.at(4).and_then(|mut field| field.u32());
                let size = size.map(|size| if size == 0 { FIRST_ATTRIBUTE_BYTES } else { size });
                let attribute = size.and_then(|size| body.take(size.into()));
                events.add(attribute.ok_or_else(|| damaged(offset, "its event is longer than itself"))?, body)?;
            }
            kind::HEADER_FEATURE => {
                if let Some(feature) = body.u64() {
                    features.read(feature, body, events, self.builder);
                }
            }
            kind::HEADER_EVENT_TYPE => _ = events.read_event_type(body),
            kind::EVENT_UPDATE => _ = events.read_update(body),
            kind::HEADER_BUILD_ID => features.add_build_id(record),
            kind::LOST => self.losses.records = self.losses.records.saturating_add(lost_count(record).unwrap_or(0)),
            kind::LOST_SAMPLES if !record.has_flag(misc::LOST_SAMPLES_BPF) => {
                self.losses.samples = self.losses.samples.saturating_add(lost_count(record).unwrap_or(0));
            }
            kind::THROTTLE => {
                let message = "the kernel paused sampling at times; record at a lower rate with -F";
                self.builder.metadata.diagnose(diagnostic::THROTTLED_IMPORT, message);
            }
            kind::AUXTRACE_INFO => self.intel_pt = IntelPtInfo::parse(record).map(PtCollector::new),
            kind::AUXTRACE => match &mut self.intel_pt {
                Some(intel_pt) => {
                    intel_pt.add_packets(Auxtrace::parse(record).ok_or_else(|| damaged(offset, TOO_SHORT))?)
                }
                None => {
                    let message = "the file's hardware trace is not Intel PT, and is left out";
                    self.builder.metadata.diagnose(diagnostic::HARDWARE_TRACE, message);
                }
            },
            _ => {}
        }
        Ok(())
    }

    fn apply_all(&mut self, due: Vec<TimedRecord>) -> Result<()> {
        due.into_iter().try_for_each(|record| self.apply(&record))
    }

    fn apply(&mut self, timed: &TimedRecord) -> Result<()> {
        let record = timed.record.record();
        let time = if is_made_up_time(timed.time) { 0 } else { timed.time };
        self.update_trace(time, record).ok_or_else(|| damaged(timed.record.offset, TOO_SHORT))?;
        if let Some(intel_pt) = &mut self.intel_pt {
            // Flow may begin before the first sample.
            if time != 0 {
                self.start_time.get_or_insert(time);
            }
            intel_pt.add_sideband(time, record, &self.header.events, &mut self.machine, self.builder);
        }
        self.builder.check_limits()
    }

    /// Returns `None` if the record is too short.
    fn update_trace(&mut self, time: u64, record: Record) -> Option<()> {
        match record.kind {
            kind::SAMPLE => self.add_sample(time, record)?,
            kind::COMM => self.machine.rename(Comm::parse(record)?, self.builder),
            kind::FORK => self.machine.fork(Task::parse(record)?),
            kind::MMAP | kind::MMAP2 => self.machine.map(&Mmap::parse(record)?, &self.header.features, self.builder),
            _ => {}
        }
        Some(())
    }

    fn add_sample(&mut self, time: u64, record: Record) -> Option<()> {
        let Header { events, features } = &self.header;
        let Some(index) = events.index_of(record) else {
            self.weights.add_unattributed();
            return Some(());
        };
        self.weights.declare_events(events, self.builder);
        let attribute = &events.all()[index].attribute;
        let sample = Sample::parse(record, attribute)?;
        if time != 0 {
            let start_time = *self.start_time.get_or_insert(time);
            self.builder.advance_to(time.saturating_sub(start_time));
        }
        let thread = self.machine.thread_id(sample.thread, self.builder);
        let stack = self.stacks.stack_of(&sample, attribute, features, &self.machine, self.builder, self.symbols);
        let site = self.builder.site(thread, stack);
        self.weights.add(&sample, index, site, events, self.builder);
        Some(())
    }

    pub fn finish(mut self, end: DataEnd) -> Result<()> {
        let due = self.queue.finish();
        self.apply_all(due)?;
        self.weights.declare_events(&self.header.events, self.builder);
        self.diagnose_end(end);
        if let lost @ 1.. = self.losses.records.max(self.losses.samples) {
            let lost = counted(lost, "record");
            let message = format!("perf lost {lost}; record with a larger buffer (-m) or a lower rate (-F)");
            self.builder.metadata.diagnose(diagnostic::LOST_EVENTS, message);
        }
        self.weights.finish(&self.header.events, self.builder);
        self.stacks.finish(self.builder);

        let Some(intel_pt) = self.intel_pt else { return Ok(()) };
        let capture = intel_pt.finish(self.start_time.unwrap_or(0), &self.header, &mut self.machine, self.builder);
        flow::decode(capture, self.builder, self.symbols)
    }

    fn diagnose_end(&mut self, end: DataEnd) {
        match end {
            DataEnd::Complete if self.header.events.all().is_empty() => {
                self.builder.metadata.diagnose(diagnostic::TRUNCATED, "the file ends before it lists its events");
            }
            DataEnd::Complete => {}
            DataEnd::Truncated(offset) => {
                self.builder
                    .metadata
                    .diagnose(diagnostic::TRUNCATED, format!("the record at byte {offset} is cut off"));
            }
            DataEnd::Text(offset) => {
                let message = format!("perf's own messages follow the records, at byte {offset}");
                self.builder.metadata.diagnose(diagnostic::TRAILING_TEXT, message);
            }
        }
    }
}
