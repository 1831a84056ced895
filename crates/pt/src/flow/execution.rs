//! What is known of the traced CPU at the point that decoding has reached.

use crate::instruction::ExecutionMode;
use crate::return_stack::ReturnStack;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tracing {
    #[default]
    Off,
    On,
    /// Tracing is on, at an unknown address.
    Lost,
    /// An OVF has come, and nothing since.
    Overflowed,
    /// A FUP with this address has come, and the packet that says where execution went has not.
    Interrupted(u64),
}

/// What the current address is known from.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum AddressSource {
    PsbHeader,
    /// The FUP after an OVF.
    Overflow,
    Branch,
    #[default]
    Other,
}

impl AddressSource {
    /// Some CPUs give an address in a header (BDM70) or after an overflow although tracing is off.
    pub fn is_doubtful(self) -> bool {
        matches!(self, Self::PsbHeader | Self::Overflow)
    }
}

#[derive(Default)]
pub struct Execution {
    pub tracing: Tracing,
    /// That of the next instruction, while tracing is on.
    pub address: u64,
    pub address_source: AddressSource,
    pub mode: ExecutionMode,
    /// A MODE.Exec packet comes before the packet with the address from which it holds.
    pub pending_mode: Option<ExecutionMode>,
    pub returns: ReturnStack,
}

impl Execution {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.tracing == Tracing::On
    }

    #[inline(always)]
    pub fn apply_pending_mode(&mut self) {
        self.mode = self.pending_mode.take().unwrap_or(self.mode);
    }
}

/// The mode for the bits of a MODE.Exec packet, which are CS.L and then CS.D.
pub fn mode_of(bits: u8) -> ExecutionMode {
    match bits & 0b11 {
        0b00 => ExecutionMode::Bits16,
        0b10 => ExecutionMode::Bits32,
        _ => ExecutionMode::Bits64,
    }
}
