//! Splits events into the columns of a chunk.

use crate::chunk::{Chunk, op};
use crate::heap_encoder::{Cursor, HeapEncoder, HeapEvent, OpenChunk};
use crate::ids::{LocationId, ModuleId, StackId, ThreadId};
use crate::record::Record;
use crate::{record_coding, varint};

// These bound both the memory of a chunk and what a truncated file loses.
const MAX_OPS_PER_CHUNK: usize = 1 << 18;
const MAX_RECORD_BYTES_PER_CHUNK: usize = 1 << 20;

/// Appends events to a chunk. Time, thread and address history start afresh in each chunk.
pub struct Encoder {
    open: Box<OpenChunk>,
    cursor: Cursor,
    time_us: u64,
    last_location: LocationId,
    last_stack: StackId,
}

impl Default for Encoder {
    fn default() -> Self {
        Self::resume(Chunk::default(), StackId(0))
    }
}

impl Encoder {
    /// Fills `empty` as a later chunk of a file, in which `last_stack` was defined last. Time and thread must be set
    /// again, and the caller numbers the locations.
    pub fn resume(empty: Chunk, last_stack: StackId) -> Self {
        let open = OpenChunk::new(empty);
        Self { open, cursor: Cursor::default(), time_us: 0, last_location: LocationId(0), last_stack }
    }

    pub fn into_chunk(mut self) -> Chunk {
        self.heap().flush();
        self.open.chunk
    }

    /// For many allocations and frees in a row, this is quicker than the encoder's own methods.
    #[inline(always)]
    pub fn heap(&mut self) -> HeapEncoder<'_> {
        HeapEncoder::new(&mut self.open, &mut self.cursor)
    }

    /// Dates the events that follow. Time never goes back.
    #[inline]
    pub fn advance_to(&mut self, time_us: u64) {
        if time_us > self.time_us {
            self.heap().end_op(op::TIME);
            varint::put(&mut self.open.chunk.times, time_us - self.time_us);
            self.time_us = time_us;
        }
    }

    /// Names the thread of the allocations, frees and mappings that follow.
    #[inline]
    pub fn switch_to(&mut self, thread: ThreadId) {
        self.heap().switch_to(thread);
    }

    /// `address` lies inside an instruction, and is numbered as in the module's ELF file.
    pub fn define_location(&mut self, module: ModuleId, address: u64) -> LocationId {
        self.heap().end_op(op::LOCATION);
        varint::put(&mut self.open.chunk.records, module.0.into());
        varint::put(&mut self.open.chunk.records, address);
        self.last_location.0 += 1;
        self.last_location
    }

    /// `parent` must have been defined, and is the caller of `location`.
    #[inline]
    pub fn define_stack(&mut self, parent: StackId, location: LocationId) -> StackId {
        self.heap().end_op(op::STACK);
        varint::put(&mut self.open.chunk.parents, (self.last_stack.0 - parent.0).into());
        varint::put(&mut self.open.chunk.locations, location.0.into());
        self.last_stack.0 += 1;
        self.cursor.unused_stack = u64::from(self.last_stack.0) + 1;
        self.last_stack
    }

    #[inline]
    pub fn alloc(&mut self, address: u64, size: u64, stack: StackId) {
        self.heap().put(HeapEvent::Alloc { address, size, stack });
    }

    #[inline]
    pub fn free(&mut self, address: u64) {
        self.heap().put(HeapEvent::Free { address });
    }

    pub fn record(&mut self, record: &Record) {
        self.heap().end_op(op::RECORD);
        record_coding::encode(record, &mut self.open.chunk.records);
    }

    /// Takes what [`crate::encode_record`] has made of one record.
    pub fn encoded_record(&mut self, bytes: &[u8]) {
        self.heap().end_op(op::RECORD);
        self.open.chunk.records.extend_from_slice(bytes);
    }

    /// Numbers stacks from 1 again. No file may have that, but a stream that is cut into segments does, between chunks.
    pub fn forget_stacks(&mut self) {
        self.last_stack = StackId(0);
        self.cursor.unused_stack = 0;
    }

    /// Whether it is time for [`Self::swap_chunk`]. A full chunk still takes events.
    #[inline]
    pub fn is_full(&self) -> bool {
        let Chunk { ops, records, .. } = &self.open.chunk;
        ops.len() + self.cursor.staged.ops >= MAX_OPS_PER_CHUNK || records.len() >= MAX_RECORD_BYTES_PER_CHUNK
    }

    /// Hands over the chunk, and goes on in `empty` at the same time and on the same thread.
    pub fn swap_chunk(&mut self, empty: Chunk) -> Chunk {
        self.heap().flush();
        let full = std::mem::replace(&mut self.open, OpenChunk::new(empty)).chunk;
        let time_us = std::mem::take(&mut self.time_us);
        let thread = std::mem::take(&mut self.cursor).thread;
        self.advance_to(time_us);
        self.switch_to(thread);
        full
    }
}
