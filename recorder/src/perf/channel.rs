//! One CPU's buffer for one stream, and the events that write to it.

use std::io;

use perf_event_open_sys::bindings as sys;

use super::buffer::Buffer;
use super::event::{Event, attribute};
use super::{IntelPt, Stream};

pub const MIN_BUFFER: usize = 32 << 10;

pub struct Channel {
    pub stream: Stream,
    pub cpu: u32,
    pub buffer: Buffer,
    pub events: Vec<Event>,
    pub lost: u64,
    pub trace_losses: Vec<u64>,
}

impl Channel {
    /// The buffer belongs to an idle event of the recorder's, so that it outlives any thread of the program.
    pub fn open(stream: Stream, cpu: u32, size: usize, flow: Option<IntelPt>) -> io::Result<Self> {
        let flow = flow.filter(|_| stream == Stream::Flow);
        let mut idle = flow.map_or_else(|| attribute(sys::PERF_COUNT_SW_DUMMY), |flow| flow.attribute());
        idle.set_disabled(1);
        let size = match stream {
            Stream::Changes => (size / 4).max(MIN_BUFFER),
            Stream::Flow => MIN_BUFFER,
            Stream::Samples | Stream::WaitStacks => size,
        };
        let mut buffer = Buffer::map(Event::open(idle, 0, Some(cpu))?, size)?;
        flow.into_iter().try_for_each(|flow| buffer.map_packets(flow.buffer_bytes, flow.is_streaming))?;
        Ok(Self { stream, cpu, buffer, events: Vec::new(), trace_losses: Vec::new(), lost: 0 })
    }
}
