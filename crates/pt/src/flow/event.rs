//! What the decoder reports.

use crate::block::Block;

/// Takes the blocks and events in the order in which they happened.
pub trait FlowSink {
    /// All of the block's instructions have run.
    fn block(&mut self, block: &Block);
    fn event(&mut self, event: Event);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// Execution has entered the traced code.
    Enabled,
    /// Execution has left the traced code: by the last branch, or by an interrupt before the instruction at this
    /// address.
    Disabled(Option<u64>),
    /// An interrupt came before the instruction at this address, and led into traced code.
    Interrupted(u64),
    /// Tracing has ended, and what may follow has nothing to do with what was before.
    Stopped,
    Gap(Gap),
    TransactionBegan,
    Committed,
    Aborted,
    /// A PSB header says whether a transaction is open.
    InTransaction(bool),
}

/// Why flow is missing. It goes on at the next packet with an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    /// The CPU could not write its packets fast enough.
    Overflow,
    /// There is no code at this address.
    NoCode(u64),
    /// The packets do not fit the code at this address.
    Mismatch(u64),
    /// Some bytes are no packets. Flow goes on at the next PSB.
    Damage,
}
