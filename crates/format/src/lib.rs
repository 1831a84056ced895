//! The `.mtrace` file. `docs/format.md` is the specification.

mod addresses;
mod chunk;
mod decoder;
mod encoder;
mod record;
pub mod varint;

pub use chunk::{Chunk, MAGIC, ReadError, Reader, VERSION, Writer};
pub use decoder::{Decoder, Event};
pub use encoder::Encoder;
pub use record::{FlowSetup, Record, ThreadState};

/// The path of the module that holds all kernel functions.
pub const KERNEL_MODULE: &str = "[kernel]";

/// Set in the address of a block that the program reported itself, since it may lie inside a malloc block.
pub const REPORTED_BLOCK: u64 = 1 << 63;

/// How many blocks of this size a sampled one stands for. A block counts as one byte more, so empty ones are seen.
pub fn sample_weight(size: u64, sample_bytes: u64) -> f64 {
    if sample_bytes == 0 { 1.0 } else { -1.0 / (-(size as f64 + 1.0) / sample_bytes as f64).exp_m1() }
}

macro_rules! id {
    ($(#[$doc:meta] $name:ident)*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub u32);
    )*};
}

// Each is numbered from 1 in order of definition.
id! {
    /// A binary file; 0 is code outside any.
    ModuleId
    /// An address in a module; 0 is the mark at the root of a truncated stack.
    LocationId
    /// A parent stack and a location; 0 is the empty stack.
    StackId
    /// One program image in one process; 0 is none.
    ProcessId
    /// A thread of one program image.
    ThreadId
}

/// The bytes of the `ops` column.
mod op {
    pub const RECORD: u8 = 0;
    pub const TIME: u8 = 1;
    pub const THREAD: u8 = 2;
    pub const LOCATION: u8 = 3;
    pub const STACK: u8 = 4;
    /// The low two bits of `ALLOC` and `FREE` say how the address is coded.
    pub const ALLOC: u8 = 8;
    pub const FREE: u8 = 12;
}

/// The data does not follow the specification although its checksum holds.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("a record is malformed")]
pub struct Malformed;

#[cfg(test)]
mod tests;
