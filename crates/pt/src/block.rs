//! Runs of instructions that end at their first branch, each decoded once.

use iced_x86::{DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

const MAX_INSTRUCTION_LENGTH: usize = 15;
/// A longer run goes on in another block.
const READ_BYTES: usize = 256;
const UNLINKED: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    Bits16 = 16,
    Bits32 = 32,
    #[default]
    Bits64 = 64,
}

/// How an instruction goes on, or the last one of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Conditional,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// System calls, interrupts and far branches.
    Far,
    VmEntry,
    /// A write to CR3, which may stop tracing.
    Paging,
    /// A block without instructions: there is no code at its address, or none that decodes.
    Missing,
    Invalid,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub next: u64,
    /// Of a direct branch.
    pub target: u64,
    pub kind: Kind,
    /// Has a REP prefix. It is traced once, however often it repeats.
    pub repeats: bool,
}

impl Instruction {
    pub fn decode(bytes: &[u8], address: u64, mode: Mode) -> Option<Self> {
        Self::read(&mut iced_x86::Decoder::with_ip(mode as u32, bytes, address, DecoderOptions::NO_INVALID_CHECK))
    }

    #[inline]
    fn read(decoder: &mut iced_x86::Decoder) -> Option<Self> {
        let it = Some(decoder.decode()).filter(|it| !it.is_invalid())?;
        let kind = match it.flow_control() {
            FlowControl::Next if it.op0_kind() == OpKind::Register && it.op0_register() == Register::CR3 => {
                Kind::Paging
            }
            // A fault or an abort shows in the trace as an interrupt.
            FlowControl::Next | FlowControl::Exception | FlowControl::XbeginXabortXend => Kind::Plain,
            FlowControl::ConditionalBranch => Kind::Conditional,
            _ if it.is_jmp_short_or_near() => Kind::Jump,
            _ if it.is_call_near() => Kind::Call,
            _ if it.is_jmp_near_indirect() => Kind::IndirectJump,
            _ if it.is_call_near_indirect() => Kind::IndirectCall,
            _ if it.mnemonic() == Mnemonic::Ret => Kind::Return,
            _ if matches!(it.mnemonic(), Mnemonic::Vmlaunch | Mnemonic::Vmresume) => Kind::VmEntry,
            _ => Kind::Far,
        };
        let repeats = it.is_string_instruction() && (it.has_rep_prefix() || it.has_repne_prefix());
        Some(Self { address: it.ip(), next: it.next_ip(), target: it.near_branch_target(), kind, repeats })
    }

    /// Position-independent code calls the next instruction to learn its address, and never returns from that.
    pub fn pushes(&self) -> bool {
        self.kind == Kind::IndirectCall || (self.kind == Kind::Call && self.target != self.next)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Body,
    /// A function's first instruction.
    Entry,
    /// In a part that the compiler has split off; the tag names its owner.
    Part,
    /// In a PLT entry, which only passes a call on.
    Stub,
}

/// What the owner of the code says of a block's first address. The decoder only hands it on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tag {
    pub function: u32,
    pub module: u32,
    pub role: Role,
    pub is_named: bool,
}

/// One address space.
pub trait Code {
    /// Returns how many bytes there are.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize;

    fn tag(&mut self, _address: u64) -> Tag {
        Tag::default()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub start: u64,
    pub end: u64,
    pub target: u64,
    pub count: u16,
    pub kind: Kind,
    pub mode: Mode,
    pub tag: Tag,
    /// The indexes of the blocks at `end` and at `target`.
    links: [u32; 2],
}

impl Block {
    /// Stops before `limit` if an instruction starts there.
    fn read(start: u64, mode: Mode, limit: Option<u64>, code: &mut impl Code, mut visit: impl FnMut(u64)) -> Self {
        let mut bytes = [0; READ_BYTES];
        let length = code.read(start, &mut bytes);
        let mut decoder =
            iced_x86::Decoder::with_ip(mode as u32, &bytes[..length], start, DecoderOptions::NO_INVALID_CHECK);
        let mut block = Self {
            start,
            end: start,
            target: 0,
            count: 0,
            kind: Kind::Plain,
            mode,
            tag: Tag::default(),
            links: [UNLINKED; 2],
        };
        while block.kind == Kind::Plain
            && Some(block.end) != limit
            && decoder.position() + MAX_INSTRUCTION_LENGTH <= READ_BYTES
        {
            let Some(it) = Instruction::read(&mut decoder) else {
                block.kind = if block.count > 0 {
                    Kind::Plain
                } else if length == 0 {
                    Kind::Missing
                } else {
                    Kind::Invalid
                };
                break;
            };
            visit(it.address);
            let kind = if it.kind == Kind::Call && !it.pushes() { Kind::Jump } else { it.kind };
            (block.end, block.target, block.kind, block.count) = (it.next, it.target, kind, block.count + 1);
        }
        block
    }

    /// The part before `address`, if one of its instructions starts there.
    pub(crate) fn before(&self, address: u64, code: &mut impl Code) -> Option<Self> {
        let is_inside = (self.start..self.end).contains(&address);
        let part = is_inside.then(|| Self::read(self.start, self.mode, Some(address), code, drop))?;
        (part.end == address).then_some(Self { tag: self.tag, ..part })
    }

    pub fn for_each_address(&self, code: &mut impl Code, visit: impl FnMut(u64)) {
        Self::read(self.start, self.mode, Some(self.end), code, visit);
    }
}

/// The blocks of one address space.
#[derive(Default)]
pub struct Blocks {
    all: Vec<Block>,
    /// By mode, and address.
    indexes: [FxHashMap<u64, u32>; 3],
}

impl Blocks {
    /// A walk that needs no packet and passes more blocks than this goes round for ever.
    pub(crate) fn count(&self) -> usize {
        self.all.len()
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: u32) -> &Block {
        &self.all[index as usize]
    }

    #[inline(always)]
    pub(crate) fn find(&mut self, address: u64, mode: Mode, code: &mut impl Code) -> u32 {
        match self.indexes[mode as usize / 32].get(&address) {
            Some(&index) => index,
            None => self.add(address, mode, code),
        }
    }

    #[cold]
    fn add(&mut self, address: u64, mode: Mode, code: &mut impl Code) -> u32 {
        self.all.push(Block { tag: code.tag(address), ..Block::read(address, mode, None, code, drop) });
        self.indexes[mode as usize / 32].insert(address, self.all.len() as u32 - 1);
        self.all.len() as u32 - 1
    }

    /// The block at the branch's target, or the one that follows.
    #[inline(always)]
    pub(crate) fn after(&mut self, index: u32, is_taken: bool, code: &mut impl Code) -> u32 {
        match self.get(index).links[usize::from(is_taken)] {
            UNLINKED => self.link(index, is_taken, code),
            next => next,
        }
    }

    #[cold]
    fn link(&mut self, index: u32, is_taken: bool, code: &mut impl Code) -> u32 {
        let Block { end, target, mode, .. } = *self.get(index);
        let next = self.find(if is_taken { target } else { end }, mode, code);
        self.all[index as usize].links[usize::from(is_taken)] = next;
        next
    }
}
