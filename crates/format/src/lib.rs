//! The `.mtrace` file. `docs/format.md` is the specification.
//!
//! An [`Encoder`] splits events into the columns of a [`Chunk`], and a [`Writer`] compresses chunks into a file. A
//! [`Reader`] and a [`Decoder`] do the reverse. The frequent events have compact codings of their own, and all others
//! are a [`Record`]. [`segments`] cuts an endless stream of events into files, and joins those again.

#![forbid(unsafe_code)]

mod addresses;
mod chunk;
mod container;
mod decoder;
mod encoder;
mod error;
mod heap;
mod heap_encoder;
mod ids;
mod packer;
mod record;
mod record_coding;
pub mod segments;
mod snapshot;
mod staging;
pub mod varint;

pub use chunk::Chunk;
pub use container::{MAGIC, ReadError, Reader, VERSION, Writer};
pub use decoder::{Decoder, Event};
pub use encoder::Encoder;
pub use error::Malformed;
pub use heap::{REPORTED_BLOCK, sample_weight};
pub use heap_encoder::{HeapEncoder, HeapEvent};
pub use ids::{GENERATED_MODULE, KERNEL_MODULE, LocationId, ModuleId, PYTHON_MODULE, ProcessId, StackId, ThreadId};
pub use packer::{Effort, PackedChunk, Packer};
pub use record::{FlowSetup, ProcessEnding, Record, References, SegmentHeader, ThreadState};
pub use record_coding::encode as encode_record;
pub use snapshot::{Area, AreaKind, PairEncoder, SnapshotList, for_each_pair};

#[cfg(test)]
mod tests;
