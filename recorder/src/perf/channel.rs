//! One CPU's buffer for one stream, and the events that write to it.

use std::collections::VecDeque;
use std::io;

use perf_event_open_sys::bindings as sys;

use super::attribute::{Attribute, record_layout, software_event};
use super::buffer::Buffer;
use super::duplicates::DuplicateFilter;
use super::event::{CALLING_THREAD, Event};
use super::plan::{BufferSize, Plan, Stream};
use super::record::{Message, Parser, PerfRecord};
use super::ring::PacketRun;

/// Intel PT packets from one CPU.
pub struct TraceData {
    pub cpu: u32,
    /// Some packets were lost just before these.
    pub follows_loss: bool,
    pub bytes: Vec<u8>,
}

/// When a thread's events begin to count.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Now,
    AtExec,
}

pub struct Channel {
    pub stream: Stream,
    cpu: u32,
    /// What each of `events` is opened with.
    attribute: Attribute,
    buffer: Buffer,
    /// One for each thread that is followed. The threads that those start inherit theirs.
    events: Vec<Event>,
    /// Only attaching needs it.
    pub duplicate_filter: Option<DuplicateFilter>,
    /// The sum of the kernel's notices of lost records.
    announced_losses: u64,
    /// The positions in the AUX area at which tracing has stopped since its packets were last read.
    trace_losses: Vec<u64>,
    pub was_throttled: bool,
}

impl Channel {
    pub fn open(plan: &Plan, stream: Stream, cpu: u32, size: BufferSize) -> io::Result<Self> {
        let flow = plan.flow.filter(|_| stream == Stream::Flow);
        // The buffer belongs to an idle event of the recorder's, so that it outlives any thread of the program.
        let mut idle = flow.map_or_else(|| software_event(sys::PERF_COUNT_SW_DUMMY), |flow| flow.attribute());
        idle.set_disabled(1);
        let mut buffer = Buffer::map(Event::open(idle, CALLING_THREAD, Some(cpu))?, size.bytes_for(stream))?;
        if let Some(flow) = flow {
            buffer.map_aux(flow.buffer_bytes, flow.is_streaming)?;
        }
        Ok(Self {
            stream,
            cpu,
            attribute: plan.attribute(stream, cpu, size.stack_bytes()),
            buffer,
            events: Vec::new(),
            duplicate_filter: None,
            announced_losses: 0,
            trace_losses: Vec::new(),
            was_throttled: false,
        })
    }

    /// Follows a thread, and all that it starts.
    pub fn follow(&mut self, tid: u32, start: Start) -> io::Result<()> {
        let waits_for_exec = u64::from(start == Start::AtExec);
        let mut attribute = self.attribute;
        attribute.set_inherit(1);
        attribute.set_disabled(waits_for_exec);
        attribute.set_enable_on_exec(waits_for_exec);
        let event = Event::open(attribute, tid, Some(self.cpu))?;
        self.buffer.connect(&event)?;
        self.events.push(event);
        Ok(())
    }

    pub fn disable(&self) {
        for event in &self.events {
            event.disable();
        }
    }

    /// Appends the new records to `queue`. Returns how full the buffer was, from 0 to 1.
    pub fn read_records(&mut self, queue: &mut VecDeque<PerfRecord>) -> f64 {
        let parser = Parser { stream: self.stream, cpu: self.cpu, layout: record_layout(&self.attribute) };
        self.buffer.read_records(|raw| match parser.parse(raw) {
            Some(Message::Record { record, event_id }) => {
                let is_wanted = self.duplicate_filter.as_mut().is_none_or(|filter| filter.accepts(&record, event_id));
                if is_wanted {
                    queue.push_back(record);
                }
            }
            Some(Message::Lost(count)) => self.announced_losses += count,
            Some(Message::Throttled) => self.was_throttled = true,
            Some(Message::TraceLoss(position)) => self.trace_losses.push(position),
            None => {}
        })
    }

    /// The new packets of a streamed trace. If the kernel had to stop that, it is started again.
    pub fn read_packets(&mut self) -> Vec<TraceData> {
        let losses = std::mem::take(&mut self.trace_losses);
        let runs = self.buffer.read_packets(&losses);
        if !losses.is_empty() {
            for event in &self.events {
                event.enable();
            }
        }
        runs.into_iter()
            .map(|PacketRun { follows_loss, bytes }| TraceData { cpu: self.cpu, follows_loss, bytes })
            .collect()
    }

    /// The packets of a trace that overwrites itself, once it is disabled.
    pub fn snapshot(&self) -> Option<TraceData> {
        Some(TraceData { cpu: self.cpu, follows_loss: false, bytes: self.buffer.snapshot()? })
    }

    /// The kernel announces a loss only with the next record, and older kernels do not count it otherwise. So the
    /// larger of the two counts is the better one.
    pub fn lost_records(&self) -> u64 {
        self.announced_losses.max(self.events.iter().map(Event::lost_records).sum())
    }
}
