//! Reconstructs control flow from packets and code.
//!
//! A trace holds only what the code cannot tell: a TNT bit for each conditional branch and compressed return, and a TIP
//! for each indirect branch. Interrupts and the like are a FUP that says where they struck, then a TIP or TIP.PGD that
//! says where they led. Each such packet proves that execution has come to some point. The `decoder` keeps track of
//! what the packets mean, and for each has the `walker` go through the code up to that point. Nothing is reported
//! beyond the last such point, so a trace that is cut gives a prefix of the true flow.
//!
//! Where packets and code disagree, or code is missing, the decoder reports a gap and goes on at the next packet with
//! an address. Only bytes that are no packets make it skip to the next PSB.

mod decoder;
mod event;
mod execution;
mod packet_reader;
mod walker;

pub use decoder::{Decoder, StopReason};
pub use event::{Event, FlowSink, Gap};
