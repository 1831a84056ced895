//! Intel Processor Trace, in stages that know nothing of files, processes or symbols.
//!
//! [`packet`] splits the bytes and [`Clock`] follows their time. [`Decoder`] walks the [`Code`] along them, block by
//! block, and [`CallStack`] turns that into calls and returns. [`Encoder`] writes the packets for a known flow.

mod block;
mod calls;
mod clock;
mod config;
mod encoder;
mod flow;
pub mod packet;

pub use block::{Block, Blocks, Code, Instruction, Kind, Mode, Role, Tag};
pub use calls::{CallStack, Change};
pub use clock::Clock;
pub use config::{Config, Errata};
pub use encoder::Encoder;
pub use flow::{Decoder, Event, Gap, Pause, Sink};

#[cfg(test)]
mod tests;
