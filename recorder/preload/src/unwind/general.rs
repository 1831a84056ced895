//! Unwinding with all registers and DWARF expressions: for signal frames, the loader's trampolines and assembly.

use core::arch::asm;

use gimli::{CfaRule, EndianSlice, LittleEndian, Operation, Register, RegisterRule, X86_64};
use memtrace_shm::FrameWord;

use super::cfi::{self, Row};
use super::memory::{self, StackMemory};
use super::trail::{Frame, FreshFrame};
use super::{End, Unwinder, rule};
use crate::ring::Writer;
use crate::{loader, modules, startup};

/// By DWARF number.
type Registers = [u64; 17];
const SP: usize = X86_64::RSP.0 as usize;
const IP: usize = X86_64::RA.0 as usize;

/// Steps that do not go up the stack, beyond which the walk must be going round in circles.
const MAX_STACK_SWITCHES: usize = 256;

impl Unwinder {
    /// Starts in this very function, since only here are the callee-saved registers at hand.
    #[inline(never)]
    pub(super) fn walk_general(&mut self, ring: &mut Writer) -> End {
        let mut registers: Registers = [0; 17];
        // SAFETY: stores within `registers`.
        unsafe {
            asm!("mov [rdi + 3*8], rbx", "mov [rdi + 6*8], rbp", "mov [rdi + 7*8], rsp", "mov [rdi + 12*8], r12",
                "mov [rdi + 13*8], r13", "mov [rdi + 14*8], r14", "mov [rdi + 15*8], r15",
                "lea rax, [rip]", "mov [rdi + 16*8], rax", in("rdi") registers.as_mut_ptr(), out("rax") _);
        }
        self.memory.begin_at(registers[SP]);
        self.trail.begin_walk();
        let (mut was_interrupted, mut switches) = (false, 0);

        while switches < MAX_STACK_SWITCHES && memory::may_be_code(registers[IP]) {
            // A signal stops at an instruction; a return address is past its call, perhaps past its function.
            let return_address = registers[IP] + u64::from(was_interrupted);
            let address = return_address - 1;
            let found = loader::find(address);
            let slot = found.as_ref().map_or(FrameWord::NO_MODULE, |found| modules::slot_of(found.library, ring));
            let frame = Frame { sp: registers[SP], return_address };
            if !self.trail.push(FreshFrame { frame, word: FrameWord::new(slot, address) }, 0) {
                return End::OutOfRoom;
            }

            let found = found.filter(|_| return_address != startup::get().coroutine_root);
            let Some(row) = found.and_then(|found| cfi::row(&found, address, &mut self.context)) else {
                return if rule::is_bare_root(return_address) { End::Root } else { End::NoRule };
            };
            if row.rule(X86_64::RA).is_none() {
                return End::Root;
            }
            let Some(caller) = step(&row, &registers, &mut self.memory) else { break };
            switches += usize::from(caller[SP] <= registers[SP]);
            (registers, was_interrupted) = (caller, row.is_signal_frame);
        }
        End::Lost
    }
}

fn step(row: &Row, registers: &Registers, memory: &mut StackMemory) -> Option<Registers> {
    let value_of = |register: Register| registers.get(usize::from(register.0)).copied();
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => value_of(register)?.wrapping_add_signed(offset),
        CfaRule::Expression(expression) => evaluate(row.bytes(expression)?, 0, registers, memory)?,
    };
    let mut caller = *registers;
    caller[SP] = cfa;
    for (number, value) in caller.iter_mut().enumerate() {
        *value = match row.rule(Register(number as u16)) {
            None | Some(RegisterRule::SameValue) => continue,
            Some(RegisterRule::Offset(offset)) => memory.read(cfa.wrapping_add_signed(offset), registers[SP])?,
            Some(RegisterRule::ValOffset(offset)) => cfa.wrapping_add_signed(offset),
            Some(RegisterRule::Register(other)) => value_of(other)?,
            Some(RegisterRule::ValExpression(expression)) => evaluate(row.bytes(expression)?, cfa, registers, memory)?,
            Some(RegisterRule::Expression(expression)) => {
                let place = evaluate(row.bytes(expression)?, cfa, registers, memory)?;
                memory.read(place, registers[SP])?
            }
            Some(_) => return None,
        };
    }
    Some(caller)
}

/// The operations that compilers, PLTs and hand-written CFI use. gimli's evaluator needs too much stack.
fn evaluate(code: &[u8], first: u64, registers: &Registers, memory: &mut StackMemory) -> Option<u64> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut code = EndianSlice::new(code, LittleEndian);
    let (mut stack, mut top) = ([first; 8], 0usize);
    while !code.is_empty() {
        let (last, before) = (stack[top], stack[top.saturating_sub(1)]);
        let (consumed, value) = match Operation::parse(&mut code, encoding).ok()? {
            Operation::RegisterOffset { register, offset, .. } => {
                (0, registers.get(usize::from(register.0))?.wrapping_add_signed(offset))
            }
            Operation::UnsignedConstant { value } => (0, value),
            Operation::SignedConstant { value } => (0, value as u64),
            Operation::Deref { size: 8, .. } => (1, memory.read(last, registers[SP])?),
            Operation::PlusConstant { value } => (1, last.wrapping_add(value)),
            Operation::Drop => (2, before),
            Operation::Plus => (2, before.wrapping_add(last)),
            Operation::Minus => (2, before.wrapping_sub(last)),
            Operation::Mul => (2, before.wrapping_mul(last)),
            Operation::And => (2, before & last),
            Operation::Shl => (2, before.wrapping_shl(last as u32)),
            Operation::Ge => (2, u64::from(before as i64 >= last as i64)),
            _ => return None,
        };
        top = (top + 1).checked_sub(consumed)?;
        *stack.get_mut(top)? = value;
    }
    Some(stack[top])
}
