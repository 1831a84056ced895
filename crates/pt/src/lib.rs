//! Intel Processor Trace (PT), in stages that know nothing of files, processes or symbols.
//!
//! [`packet`] splits the bytes, and [`Clock`] follows their time. [`Decoder`] walks along them through the code that a
//! [`CodeReader`] gives, block by block, and [`CallStack`] turns the blocks into calls and returns. [`Encoder`] writes
//! the packets for a known flow.
//!
//! Packets have their names from volume 3 of Intel's Software Developer's Manual. Codes such as SKD007 name errata in
//! Intel's specification updates.

#![forbid(unsafe_code)]

mod block;
mod call_stack;
mod clock;
mod code;
mod config;
mod encoder;
mod flow;
mod instruction;
pub mod packet;
mod return_stack;

pub use block::{Block, BlockCache};
pub use call_stack::{CallStack, StackChange};
pub use clock::Clock;
pub use code::{CodeReader, CodeRole, FunctionTag};
pub use config::{Config, Errata};
pub use encoder::Encoder;
pub use flow::{Decoder, Event, FlowSink, Gap, StopReason};
pub use instruction::{ExecutionMode, Instruction, InstructionKind};

#[cfg(test)]
mod tests;
