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
pub use record::Record;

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
