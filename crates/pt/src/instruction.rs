//! Decodes an x86 instruction as far as tracing cares: its length, and how execution goes on after it.

use iced_x86::{DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

/// Each has the value of its width in bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ExecutionMode {
    Bits16 = 16,
    Bits32 = 32,
    #[default]
    Bits64 = 64,
}

/// How execution goes on after an instruction, or after the last one of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstructionKind {
    /// With the next instruction.
    Plain,
    Conditional,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// A system call, an interrupt or a far branch.
    Far,
    VmEntry,
    /// A write to CR3, which may stop tracing.
    Paging,
    /// Only for a block without instructions: there is no code at its address.
    Missing,
    /// Only for a block without instructions: the bytes at its address do not decode.
    Invalid,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    /// The address of the instruction after it.
    pub next: u64,
    /// Where a direct branch leads.
    pub target: u64,
    pub kind: InstructionKind,
    /// It has a REP prefix. It is traced once, however often it repeats.
    pub repeats: bool,
}

impl Instruction {
    /// The first instruction of `bytes`, which lie at `address`.
    pub fn decode(bytes: &[u8], address: u64, mode: ExecutionMode) -> Option<Self> {
        InstructionReader::new(bytes, address, mode).read()
    }

    /// Whether it is a call that will return. Position-independent code calls the next instruction only to learn its
    /// address, and the CPU does not count that as a call.
    pub fn pushes_return_address(&self) -> bool {
        self.kind == InstructionKind::IndirectCall || (self.kind == InstructionKind::Call && self.target != self.next)
    }
}

/// Decodes one instruction after another.
pub(crate) struct InstructionReader<'a>(iced_x86::Decoder<'a>);

impl<'a> InstructionReader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], address: u64, mode: ExecutionMode) -> Self {
        Self(iced_x86::Decoder::with_ip(mode as u32, bytes, address, DecoderOptions::NO_INVALID_CHECK))
    }

    #[inline]
    pub fn bytes_read(&self) -> usize {
        self.0.position()
    }

    #[inline]
    pub fn read(&mut self) -> Option<Instruction> {
        let decoded = self.0.decode();
        if decoded.is_invalid() {
            return None;
        }
        Some(Instruction {
            address: decoded.ip(),
            next: decoded.next_ip(),
            target: decoded.near_branch_target(),
            kind: kind_of(&decoded),
            repeats: decoded.is_string_instruction() && (decoded.has_rep_prefix() || decoded.has_repne_prefix()),
        })
    }
}

#[inline]
fn kind_of(decoded: &iced_x86::Instruction) -> InstructionKind {
    let writes_cr3 = decoded.op0_kind() == OpKind::Register && decoded.op0_register() == Register::CR3;
    match decoded.flow_control() {
        FlowControl::Next if writes_cr3 => InstructionKind::Paging,
        // A fault or an abort shows in the trace as an interrupt.
        FlowControl::Next | FlowControl::Exception | FlowControl::XbeginXabortXend => InstructionKind::Plain,
        FlowControl::ConditionalBranch => InstructionKind::Conditional,
        _ if decoded.is_jmp_short_or_near() => InstructionKind::Jump,
        _ if decoded.is_call_near() => InstructionKind::Call,
        _ if decoded.is_jmp_near_indirect() => InstructionKind::IndirectJump,
        _ if decoded.is_call_near_indirect() => InstructionKind::IndirectCall,
        _ if decoded.mnemonic() == Mnemonic::Ret => InstructionKind::Return,
        _ if matches!(decoded.mnemonic(), Mnemonic::Vmlaunch | Mnemonic::Vmresume) => InstructionKind::VmEntry,
        _ => InstructionKind::Far,
    }
}
