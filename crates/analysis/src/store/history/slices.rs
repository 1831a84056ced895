//! The bytes of slices, which are stored in chunks of one thread and track.

use memtrace_format::varint::{put, take, take_u32};

use crate::error::Result;
use crate::profile::{SiteId, Slice, ThreadId, Track};

const CHUNK_SLICES: u32 = if cfg!(test) { 4 } else { 256 };

/// Sums up a run of slices. It stays in memory, so that most slices are never decoded.
#[derive(Clone, Copy, Debug, Default)]
pub struct SliceChunk {
    /// Its row in the index.
    pub(super) id: i64,
    pub thread: ThreadId,
    pub track: Track,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The summed lengths of its slices.
    pub covered_ns: u64,
    /// The number of its slices that start with a call.
    pub calls: u64,
}

pub struct SliceEncoder {
    pub chunk: SliceChunk,
    pub bytes: Vec<u8>,
    count: u32,
}

impl SliceEncoder {
    pub fn new(thread: ThreadId, track: Track, start_ns: u64) -> Self {
        let chunk = SliceChunk { thread, track, start_ns, end_ns: start_ns, ..SliceChunk::default() };
        Self { chunk, bytes: Vec::new(), count: 0 }
    }

    pub fn push(&mut self, slice: Slice) {
        put(&mut self.bytes, slice.start_ns - self.chunk.end_ns);
        put(&mut self.bytes, slice.length_ns());
        put(&mut self.bytes, slice.site.0.into());
        put(&mut self.bytes, slice.instructions << 1 | u64::from(slice.is_call));
        self.chunk.end_ns = slice.end_ns;
        self.chunk.covered_ns += slice.length_ns();
        self.chunk.calls += u64::from(slice.is_call);
        self.count += 1;
    }

    pub fn is_full(&self) -> bool {
        self.count == CHUNK_SLICES
    }
}

pub fn decode(chunk: &SliceChunk, mut bytes: &[u8], mut visit: impl FnMut(Slice)) -> Result<()> {
    let mut end_ns = chunk.start_ns;
    while !bytes.is_empty() {
        let start_ns = end_ns + take(&mut bytes)?;
        end_ns = start_ns + take(&mut bytes)?;
        let site = SiteId(take_u32(&mut bytes)?);
        let counts = take(&mut bytes)?;
        visit(Slice { start_ns, end_ns, site, instructions: counts >> 1, is_call: counts & 1 != 0 });
    }
    Ok(())
}
