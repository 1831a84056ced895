//! Writes the packets that a CPU would, for a flow of 64-bit user code that is known instruction by instruction.
//!
//! Single-stepping produces its traces with this, so that they pass through the same decoder as the hardware's.

use crate::instruction::Instruction;
use crate::instruction::InstructionKind::{Call, Conditional, Far, IndirectCall, IndirectJump, Jump, Return, VmEntry};
use crate::packet::{CompressedAddress, PSB, opcode};
use crate::return_stack::ReturnStack;

const BYTES_BETWEEN_PSBS: usize = 4096;
/// A TNT packet of one byte holds so many branches.
const MAX_TNT_BITS: u8 = 6;
const TSC_BYTES: usize = 7;
/// The payload of a MODE.Exec packet for 64-bit code.
const MODE_64_BIT: u8 = 1;

#[derive(Default)]
pub struct Encoder {
    bytes: Vec<u8>,
    /// How many bytes have been taken away before those in `bytes`.
    taken_bytes: usize,
    /// The position in the whole stream at which the next PSB is due.
    next_psb: usize,
    is_on: bool,
    last_address: u64,
    /// The branches that wait for their TNT packet, the newest in the lowest bit.
    tnt_bits: u8,
    tnt_count: u8,
    returns: ReturnStack,
}

impl Encoder {
    /// The bytes that have been written since the last call.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        self.taken_bytes += self.bytes.len();
        std::mem::take(&mut self.bytes)
    }

    /// Encodes `instruction`, which began at `time` and took one tick. Execution went on at `next`, or else left the
    /// traced code.
    pub fn step(&mut self, instruction: &Instruction, next: Option<u64>, time: u64) {
        if self.position() >= self.next_psb {
            self.write_header(instruction.address, time);
        }
        if !self.is_on {
            self.is_on = true;
            self.write_tsc(time);
            self.write_address(opcode::TIP_PGE, Some(instruction.address));
        }
        let expected_return = if instruction.kind == Return { self.returns.pop() } else { None };
        if instruction.pushes_return_address() {
            self.returns.push(instruction.next);
        }
        match (instruction.kind, next) {
            (Far | VmEntry, _) | (Conditional | Return | IndirectJump | IndirectCall, None) => self.disable(time + 1),
            (Conditional, Some(next)) => self.add_tnt_bit(next != instruction.next),
            (Return, Some(_)) if expected_return == next => self.add_tnt_bit(true),
            (Return | IndirectJump | IndirectCall, Some(_)) => self.write_address(opcode::TIP, next),
            // A decoder cannot tell that tracing ends after any other instruction, unless an interrupt marks the place.
            (Jump | Call, None) => self.interrupt(instruction.target, time + 1),
            (_, None) => self.interrupt(instruction.next, time + 1),
            (_, Some(_)) => {}
        }
    }

    /// Execution left the traced code before the instruction at `address`.
    pub fn interrupt(&mut self, address: u64, time: u64) {
        if std::mem::take(&mut self.is_on) {
            self.write_tsc(time);
            self.write_address(opcode::FUP, Some(address));
            self.write_address(opcode::TIP_PGD, None);
        }
    }

    /// Says that what comes next has nothing to do with what was before. Tracing must be off.
    pub fn stop(&mut self) {
        self.bytes.extend([opcode::EXTENDED, opcode::STOP]);
    }

    fn position(&self) -> usize {
        self.taken_bytes + self.bytes.len()
    }

    fn disable(&mut self, time: u64) {
        self.is_on = false;
        self.write_tsc(time);
        self.write_address(opcode::TIP_PGD, None);
    }

    /// A decoder can start at any header, so nothing after it may depend on what was before.
    fn write_header(&mut self, address: u64, time: u64) {
        self.flush_tnt();
        self.next_psb = self.position() + BYTES_BETWEEN_PSBS;
        self.bytes.extend(PSB);
        self.last_address = 0;
        self.returns.clear();
        self.write_tsc(time);
        self.bytes.extend([opcode::MODE, MODE_64_BIT]);
        if self.is_on {
            self.write_address(opcode::FUP, Some(address));
        }
        self.bytes.extend([opcode::EXTENDED, opcode::PSB_END]);
    }

    fn write_tsc(&mut self, time: u64) {
        self.flush_tnt();
        self.bytes.push(opcode::TSC);
        self.bytes.extend(&time.to_le_bytes()[..TSC_BYTES]);
    }

    fn write_address(&mut self, opcode: u8, address: Option<u64>) {
        self.flush_tnt();
        let compressed = CompressedAddress::compress(address, &mut self.last_address);
        self.bytes.push(opcode | compressed.form << 5);
        self.bytes.extend(&compressed.payload.to_le_bytes()[..compressed.payload_bytes()]);
    }

    fn add_tnt_bit(&mut self, is_taken: bool) {
        self.tnt_bits = self.tnt_bits << 1 | u8::from(is_taken);
        self.tnt_count += 1;
        if self.tnt_count == MAX_TNT_BITS {
            self.flush_tnt();
        }
    }

    fn flush_tnt(&mut self) {
        if self.tnt_count > 0 {
            self.bytes.push((1 << self.tnt_count | self.tnt_bits) << 1);
            self.tnt_bits = 0;
            self.tnt_count = 0;
        }
    }
}
