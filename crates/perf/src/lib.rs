//! Parses the records of Linux's perf events, whether from a live ring buffer or from a perf.data file.
//!
//! A [`Record`] is a kind, some flags and a body. What the body of a [`Sample`] holds, and which [`SampleId`] fields
//! end the other records, follows from the [`EventAttribute`] of the event that wrote it. The bodies of the other kinds
//! are in [`sideband`] and [`auxtrace`].
//!
//! Nothing here does I/O or copies a stack: results borrow from the record. A parser returns `None` if the record is
//! too short for its fields. The layouts are those of the kernel's `linux/perf_event.h` and of perf's own
//! `perf/event.h`.

#![forbid(unsafe_code)]

mod attribute;
pub mod auxtrace;
mod cursor;
mod record;
mod sample;
mod sample_id;
pub mod sideband;

pub use attribute::{EventAttribute, sample_type};
pub use cursor::{ByteOrder, Cursor};
pub use record::{CpuMode, Record, RecordHeader, kind, misc};
pub use sample::{CallChain, ChainEntry, Counter, HardwareCallStack, Sample, UserRegisters};
pub use sample_id::{SampleId, ThreadIds};

#[cfg(test)]
mod tests;
