//! Stretches of time, thread by thread. Unlike ledger entries they have a length, so a range can cut through them.

use std::ops::Range;

use memtrace_format::varint::{put, take, take_u32};

use crate::Result;
use crate::profile::{SiteId, ThreadId};

const CHUNK_SLICES: u32 = if cfg!(test) { 4 } else { 256 };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lane(pub u32);

impl Lane {
    pub const RUNNING: Self = Self(0);
    pub const BLOCKED: Self = Self(1);
    /// The stretches in which control flow stayed in one frame.
    pub const STEPS: Self = Self(2);

    pub fn of_calls_at(depth: usize) -> Self {
        Self(depth as u32 + Self::STEPS.0 + 1)
    }

    pub fn depth(self) -> Option<usize> {
        self.0.checked_sub(Self::STEPS.0 + 1).map(|depth| depth as usize)
    }
}

/// The slices of one thread and lane come in order and do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slice {
    pub start_ns: u64,
    pub end_ns: u64,
    pub site: SiteId,
    pub instructions: u64,
    /// Whether it starts with a call.
    pub is_call: bool,
}

impl Slice {
    pub fn overlap(&self, range: &Range<u64>) -> u64 {
        self.end_ns.min(range.end).saturating_sub(self.start_ns.max(range.start))
    }
}

/// Sums up a run of slices, so that most are never decoded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chunk {
    pub id: i64,
    pub thread: ThreadId,
    pub lane: Lane,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The summed lengths.
    pub covered_ns: u64,
    pub calls: u64,
}

pub struct ChunkEncoder {
    pub chunk: Chunk,
    pub bytes: Vec<u8>,
    count: u32,
}

impl ChunkEncoder {
    pub fn new(thread: ThreadId, lane: Lane, start_ns: u64) -> Self {
        let chunk = Chunk { thread, lane, start_ns, end_ns: start_ns, ..Chunk::default() };
        Self { chunk, bytes: Vec::new(), count: 0 }
    }

    /// Returns whether the chunk is full.
    pub fn push(&mut self, slice: Slice) -> bool {
        let length = slice.end_ns - slice.start_ns;
        [
            slice.start_ns - self.chunk.end_ns,
            length,
            slice.site.0.into(),
            slice.instructions << 1 | u64::from(slice.is_call),
        ]
        .into_iter()
        .for_each(|number| put(&mut self.bytes, number));
        self.chunk.end_ns = slice.end_ns;
        self.chunk.covered_ns += length;
        self.chunk.calls += u64::from(slice.is_call);
        self.count += 1;
        self.count == CHUNK_SLICES
    }
}

pub fn decode(chunk: &Chunk, mut bytes: &[u8], mut visit: impl FnMut(Slice)) -> Result<()> {
    let mut end_ns = chunk.start_ns;
    while !bytes.is_empty() {
        let start_ns = end_ns + take(&mut bytes)?;
        end_ns = start_ns + take(&mut bytes)?;
        let (site, counts) = (SiteId(take_u32(&mut bytes)?), take(&mut bytes)?);
        visit(Slice { start_ns, end_ns, site, instructions: counts >> 1, is_call: counts & 1 != 0 });
    }
    Ok(())
}
