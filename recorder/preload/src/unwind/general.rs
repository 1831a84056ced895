//! Unwinding with all registers and DWARF expressions: for signal frames, the loader's trampolines and assembly.

use gimli::{CfaRule, EndianSlice, LittleEndian, Operation, RegisterRule};
use memtrace_shm::FrameWord;

use super::cached_stack::{CachedStack, Cursor, NewFrame};
use super::cfi::{self, Context, Row};
use super::stack_memory::{self, StackMemory};
use super::walk_end::WalkEnd;
use super::{roots, rules};
use crate::arch::frame::{Frame, is_in_stub};
use crate::arch::registers::{RETURN_ADDRESS, Registers};
use crate::arch::rule::Rule;
use crate::ring::Writer;
use crate::{loader, modules, plans};

/// Steps that do not go up the stack, beyond which the walk must be going round in circles.
const MAX_STACK_SWITCHES: usize = 256;
const MAX_EXPRESSION_DEPTH: usize = 8;

/// Collects the whole stack as new frames. It starts in this very function, since only here are the callee-saved
/// registers at hand; the recorder drops this library's frames.
#[inline(never)]
pub fn walk(stack: &mut CachedStack, memory: &mut StackMemory, context: &mut Context, ring: &mut Writer) -> WalkEnd {
    // SAFETY: the walk is ended below.
    let mut cursor = unsafe { stack.begin_walk(stack.capacity()) };
    let end = follow(&mut cursor, memory, context, ring);
    // SAFETY: the cursor is this walk's.
    unsafe { stack.end_walk(cursor) };
    end
}

#[inline(always)]
fn follow(cursor: &mut Cursor, memory: &mut StackMemory, context: &mut Context, ring: &mut Writer) -> WalkEnd {
    let mut registers = Registers::ZERO;
    registers.capture();
    // SAFETY: it is this function's own stack pointer.
    unsafe { memory.include(registers.sp()) };
    let mut was_interrupted = false;
    let mut stack_switches = 0;

    while stack_switches < MAX_STACK_SWITCHES && stack_memory::may_be_code(registers.ip()) {
        // A signal stops at an instruction, whereas a return address is past its call, and perhaps past its function.
        let return_address = registers.ip() + u64::from(was_interrupted);
        let address = return_address - 1;
        // SAFETY: the code is on this thread's stack.
        let found = unsafe { loader::find(address) };
        let module_slot = found.as_ref().map_or(FrameWord::NO_MODULE, |found| modules::slot_of(found.library, ring));
        // These frames are never verified, so they need no slot.
        let frame = Frame::new(registers.sp(), 0, return_address);
        if !cursor.push(NewFrame { frame, word: FrameWord::new(module_slot, address) }) {
            return WalkEnd::OutOfRoom;
        }

        let found = found.filter(|_| !roots::is_root_despite_rule(return_address));
        let Some(row) = found.and_then(|found| cfi::find_row(&found, address, context)) else {
            if rules::is_signal_return(return_address) {
                let caller = registers.before_signal(|address| memory.read(address, registers.sp()));
                let Some(caller) = caller else { break };
                (registers, was_interrupted) = (caller, true);
                stack_switches += 1;
                continue;
            }
            // SAFETY: the thread was running there.
            if was_interrupted && module_slot != FrameWord::NO_MODULE && unsafe { is_in_stub(address) } {
                registers.take_return_address();
                was_interrupted = false;
                continue;
            }
            if roots::is_root_without_rule(return_address) {
                return WalkEnd::Root;
            }
            let rule = match module_slot {
                FrameWord::NO_MODULE => rules::rule_outside_modules(return_address).as_inferred(&registers),
                _ if plans::has_generated_code(return_address) => Rule::generated(module_slot).as_inferred(&registers),
                _ => plans::inferred_rule(return_address).copied(),
            };
            let Some(rule) = rule else { return WalkEnd::NoRule };
            let caller = registers.step_by(&rule, |address| memory.read(address, registers.sp()));
            let Some(caller) = caller.filter(|caller| caller.sp() > registers.sp()) else { break };
            (registers, was_interrupted) = (caller, false);
            continue;
        };
        if row.is_root() {
            return WalkEnd::Root;
        }
        // A call has overwritten the link register.
        if row.rule(RETURN_ADDRESS).is_none() && !was_interrupted {
            break;
        }
        let Some(caller) = step(&row, &registers, memory) else { break };
        stack_switches += usize::from(caller.sp() <= registers.sp());
        registers = caller;
        was_interrupted = row.is_signal_frame;
    }
    if roots::is_above_main_stack(registers.sp(), registers.ip()) { WalkEnd::Root } else { WalkEnd::Lost }
}

/// The caller's registers. Inlined, its locals would be on the stack under the large frames of [`cfi::find_row`].
#[inline(never)]
fn step(row: &Row, registers: &Registers, memory: &mut StackMemory) -> Option<Registers> {
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => registers.get(register)?.wrapping_add_signed(offset),
        CfaRule::Expression(expression) => evaluate(row.bytes(expression)?, 0, registers, memory)?,
    };
    let mut caller = *registers;
    caller.set_sp(cfa);
    for (register, value) in caller.iter_mut() {
        *value = match row.rule(register) {
            None | Some(RegisterRule::SameValue) => continue,
            Some(RegisterRule::Offset(offset)) => memory.read(cfa.wrapping_add_signed(offset), registers.sp())?,
            Some(RegisterRule::ValOffset(offset)) => cfa.wrapping_add_signed(offset),
            Some(RegisterRule::Register(other)) => registers.get(other)?,
            Some(RegisterRule::ValExpression(expression)) => evaluate(row.bytes(expression)?, cfa, registers, memory)?,
            Some(RegisterRule::Expression(expression)) => {
                let address = evaluate(row.bytes(expression)?, cfa, registers, memory)?;
                memory.read(address, registers.sp())?
            }
            Some(_) => return None,
        };
    }
    caller.take_return_address();
    Some(caller)
}

/// Evaluates a DWARF expression whose stack starts with `initial`. It knows the operations that compilers, PLTs and
/// hand-written CFI use. gimli's own evaluator needs too much of the thread's stack.
fn evaluate(code: &[u8], initial: u64, registers: &Registers, memory: &mut StackMemory) -> Option<u64> {
    let encoding = gimli::Encoding { address_size: cfi::ADDRESS_BYTES, format: gimli::Format::Dwarf32, version: 4 };
    let mut code = EndianSlice::new(code, LittleEndian);
    let mut operands = [initial; MAX_EXPRESSION_DEPTH];
    let mut top_index = 0usize;
    while !code.is_empty() {
        let top = operands[top_index];
        let second = operands[top_index.saturating_sub(1)];
        let (popped, pushed) = match Operation::parse(&mut code, encoding).ok()? {
            Operation::RegisterOffset { register, offset, .. } => {
                (0, registers.get(register)?.wrapping_add_signed(offset))
            }
            Operation::UnsignedConstant { value } => (0, value),
            Operation::SignedConstant { value } => (0, value as u64),
            Operation::Deref { size: cfi::ADDRESS_BYTES, .. } => (1, memory.read(top, registers.sp())?),
            Operation::PlusConstant { value } => (1, top.wrapping_add(value)),
            Operation::Drop => (2, second),
            Operation::Plus => (2, second.wrapping_add(top)),
            Operation::Minus => (2, second.wrapping_sub(top)),
            Operation::Mul => (2, second.wrapping_mul(top)),
            Operation::And => (2, second & top),
            Operation::Shl => (2, second.wrapping_shl(top as u32)),
            Operation::Ge => (2, u64::from(second as i64 >= top as i64)),
            _ => return None,
        };
        top_index = (top_index + 1).checked_sub(popped)?;
        *operands.get_mut(top_index)? = pushed;
    }
    Some(operands[top_index])
}
