//! Writes the packets that a CPU would, for a flow of 64-bit user code that is known instruction by instruction.

use crate::flow::Returns;
use crate::packet::PSB;
use crate::{Instruction, Kind};

const PSB_DISTANCE: usize = 4096;
const TIP: u8 = 0x0d;
const ENABLE: u8 = 0x11;
const DISABLE: u8 = 0x01;
const FUP: u8 = 0x1d;

#[derive(Default)]
pub struct Encoder {
    bytes: Vec<u8>,
    /// How many have been taken away, and where the next PSB is due.
    taken: usize,
    next_psb: usize,
    is_on: bool,
    last_address: u64,
    bits: u8,
    bit_count: u8,
    returns: Returns,
}

impl Encoder {
    /// The bytes since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        self.taken += self.bytes.len();
        std::mem::take(&mut self.bytes)
    }

    /// `instruction` began at `time` and took one tick. Execution went on at `next`, or left the traced code.
    pub fn run(&mut self, instruction: &Instruction, next: Option<u64>, time: u64) {
        if self.taken + self.bytes.len() >= self.next_psb {
            self.header(instruction.address, time);
        }
        if !std::mem::replace(&mut self.is_on, true) {
            self.time(time);
            self.address(ENABLE, Some(instruction.address));
        }
        let expected = if instruction.kind == Kind::Return { self.returns.pop() } else { None };
        if instruction.pushes() {
            self.returns.push(instruction.next);
        }
        match (instruction.kind, next) {
            (Kind::Far | Kind::VmEntry, _) | (Kind::Return | Kind::IndirectJump | Kind::IndirectCall, None) => {
                self.disable(time + 1);
            }
            (Kind::Conditional, Some(next)) => self.bit(next != instruction.next),
            (Kind::Return, _) if expected == next => self.bit(true),
            (Kind::Return | Kind::IndirectJump | Kind::IndirectCall, _) => self.address(TIP, next),
            (Kind::Conditional, None) => self.disable(time + 1),
            (Kind::Jump | Kind::Call, None) => self.interrupt(instruction.target, time + 1),
            (_, None) => self.interrupt(instruction.next, time + 1),
            (_, Some(_)) => {}
        }
    }

    /// Execution left the traced code before the instruction at `address`.
    pub fn interrupt(&mut self, address: u64, time: u64) {
        if std::mem::take(&mut self.is_on) {
            self.time(time);
            self.address(FUP, Some(address));
            self.address(DISABLE, None);
        }
    }

    /// Says that what comes next has nothing to do with what was before. Tracing is off.
    pub fn stop(&mut self) {
        self.bytes.extend([0x02, 0x83]);
    }

    fn disable(&mut self, time: u64) {
        self.is_on = false;
        self.time(time);
        self.address(DISABLE, None);
    }

    fn header(&mut self, address: u64, time: u64) {
        self.flush_bits();
        self.next_psb = self.taken + self.bytes.len() + PSB_DISTANCE;
        self.bytes.extend(PSB);
        self.last_address = 0;
        self.returns.clear();
        self.time(time);
        self.bytes.extend([0x99, 0x01]);
        if self.is_on {
            self.address(FUP, Some(address));
        }
        self.bytes.extend([0x02, 0x23]);
    }

    fn time(&mut self, time: u64) {
        self.flush_bits();
        self.bytes.push(0x19);
        self.bytes.extend(&time.to_le_bytes()[..7]);
    }

    fn bit(&mut self, is_taken: bool) {
        (self.bits, self.bit_count) = (self.bits << 1 | u8::from(is_taken), self.bit_count + 1);
        if self.bit_count == 6 {
            self.flush_bits();
        }
    }

    fn flush_bits(&mut self) {
        if self.bit_count > 0 {
            self.bytes.push((1 << self.bit_count | self.bits) << 1);
            (self.bits, self.bit_count) = (0, 0);
        }
    }

    fn address(&mut self, opcode: u8, address: Option<u64>) {
        self.flush_bits();
        let Some(address) = address else { return self.bytes.push(opcode) };
        let (form, length) = match address ^ std::mem::replace(&mut self.last_address, address) {
            0..0x1_0000 => (1, 2),
            0x1_0000..0x1_0000_0000 => (2, 4),
            _ if address < 1 << 47 => (3, 6),
            _ => (6, 8),
        };
        self.bytes.push(opcode | form << 5);
        self.bytes.extend(&address.to_le_bytes()[..length]);
    }
}
