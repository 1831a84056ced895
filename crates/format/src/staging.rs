//! Small buffers in front of the columns that every allocation or free writes to.
//!
//! Appending to a vector checks its capacity and keeps its length in memory. These have a fixed place and room for the
//! longest values, so the encoder's inner loop needs only their lengths, which fit in registers.

use crate::chunk::Chunk;
use crate::varint;

/// An op puts at most one value into each buffer.
pub const MAX_OPS: usize = 200;
const BYTES: usize = (MAX_OPS * varint::MAX_BYTES).next_power_of_two();

/// The remainders in its indexes change nothing, but spare the bounds checks.
pub struct Buffer([u8; BYTES + varint::MAX_BYTES]);

impl Default for Buffer {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Buffer {
    #[inline(always)]
    pub fn put_byte(&mut self, length: &mut usize, byte: u8) {
        self.0[*length % BYTES] = byte;
        *length += 1;
    }

    #[inline(always)]
    pub fn put_number(&mut self, length: &mut usize, value: u64) {
        *length += varint::write(&mut self.0[*length % BYTES..][..varint::MAX_BYTES], value);
    }
}

/// One `T` for each of the staged columns of a [`Chunk`].
#[derive(Clone, Copy, Default)]
pub struct Staged<T> {
    pub ops: T,
    pub threads: T,
    pub stacks: T,
    pub sizes: T,
    pub distances: T,
    pub alloc_steps: T,
    pub free_steps: T,
}

/// Appends the used part of each buffer to its column.
#[cold]
#[inline(never)]
pub fn flush(buffers: &Staged<Buffer>, lengths: Staged<usize>, chunk: &mut Chunk) {
    chunk.ops.extend_from_slice(&buffers.ops.0[..lengths.ops]);
    chunk.threads.extend_from_slice(&buffers.threads.0[..lengths.threads]);
    chunk.stacks.extend_from_slice(&buffers.stacks.0[..lengths.stacks]);
    chunk.sizes.extend_from_slice(&buffers.sizes.0[..lengths.sizes]);
    chunk.distances.extend_from_slice(&buffers.distances.0[..lengths.distances]);
    chunk.alloc_steps.extend_from_slice(&buffers.alloc_steps.0[..lengths.alloc_steps]);
    chunk.free_steps.extend_from_slice(&buffers.free_steps.0[..lengths.free_steps]);
}
