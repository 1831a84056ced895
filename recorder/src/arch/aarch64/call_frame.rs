//! The stack and the registers for a call that is injected into a stopped thread.
//!
//! The function is entered as a signal handler would be: its link register has the `sigreturn` stub, and its stack
//! pointer is at a signal frame that holds the thread's state. From high addresses to low, the stack then has:
//!
//! | Part | Content |
//! |---|---|
//! | scratch area | a string argument |
//! | `struct rt_sigframe` | the signal mask, and all registers |
//! | a second one, at times | the registers of a clean-up call, which returns to the first |

use super::registers::{Registers, VectorRegisters};
use crate::arch::stack_write::StackWrite;
use crate::os::system_calls;

/// The size of the scratch area.
pub const SCRATCH_BYTES: usize = 512;

// The parts of a `struct rt_sigframe`.
const ALTERNATE_STACK_FLAGS_OFFSET: usize = 152;
const SIGNAL_MASK_OFFSET: usize = 168;
const REGISTERS_OFFSET: usize = 312;
/// Records with the vector registers follow, each after its kind and its size. Zeros end them.
const RECORDS_OFFSET: usize = 592;
const SIGNAL_FRAME_BYTES: usize = RECORDS_OFFSET + 4096;
const FPSIMD_RECORD: u32 = 0x4650_8001;
const SVE_RECORD: u32 = 0x5356_4501;
const VECTOR_BYTES: usize = 32 * 16;
/// ptrace and the frame both have the scalable registers after a header of this size.
const SVE_HEADER_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub struct CallFrame {
    saved: Registers,
    sigreturn_stub: u64,
    scratch_address: u64,
    frame_address: u64,
}

impl CallFrame {
    /// Lays out a frame below the stack pointer of `saved`, and returns it with what must be written for it.
    pub fn new(
        saved: &Registers,
        vector_registers: &VectorRegisters,
        signal_mask: u64,
        sigreturn_stub: u64,
    ) -> (Self, [StackWrite; 1]) {
        let scratch_address = (saved.sp - SCRATCH_BYTES as u64) & !15;
        let frame_address = scratch_address - SIGNAL_FRAME_BYTES as u64;
        let write = StackWrite { address: frame_address, bytes: signal_frame(saved, vector_registers, signal_mask) };
        (Self { saved: *saved, sigreturn_stub, scratch_address, frame_address }, [write])
    }

    /// Lays out a frame below this one. A thread that returns through it makes `call`, which was prepared for this one.
    pub fn with_cleanup(&self, call: &Registers, signal_mask: u64) -> (Self, StackWrite) {
        let frame_address = self.frame_address - SIGNAL_FRAME_BYTES as u64;
        let zeros = VectorRegisters { fpsimd: vec![0; VECTOR_BYTES + 8], sve: None };
        let write = StackWrite { address: frame_address, bytes: signal_frame(call, &zeros, signal_mask) };
        (Self { frame_address, ..*self }, write)
    }

    pub fn scratch_address(&self) -> u64 {
        self.scratch_address
    }

    /// The registers with which the thread calls `function`.
    pub fn registers_for_call<const N: usize>(&self, function: u64, arguments: [u64; N]) -> Registers {
        let mut registers = self.saved.at(function);
        registers.x[..6].fill(0);
        registers.x[..N].copy_from_slice(&arguments);
        (registers.x[30], registers.sp) = (self.sigreturn_stub, self.frame_address);
        registers
    }

    /// The registers with which the thread restores itself from the signal frame.
    pub fn registers_for_sigreturn(&self) -> Registers {
        self.registers_for_call(self.sigreturn_stub, [])
    }

    /// Whether a thread that has stopped at a system call is about to return through this frame.
    pub fn is_at_sigreturn(&self, registers: &Registers) -> bool {
        registers.system_call() == Some(system_calls::SIGRETURN) && registers.sp == self.frame_address
    }
}

fn record(kind: u32, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let size = (8 + content.len()).next_multiple_of(16);
    let mut bytes = [&kind.to_le_bytes(), &(size as u32).to_le_bytes(), &content[..]].concat();
    bytes.resize(size, 0);
    bytes
}

/// The kernel's `struct rt_sigframe`.
fn signal_frame(registers: &Registers, vectors: &VectorRegisters, signal_mask: u64) -> Vec<u8> {
    /// With invalid flags, the kernel leaves the alternate signal stack as it is.
    const INVALID_STACK_FLAGS: u8 = 3;

    let (vector_bytes, status_and_control) = vectors.fpsimd.split_at(VECTOR_BYTES);
    let mut records = record(FPSIMD_RECORD, &[&status_and_control[..8], vector_bytes]);
    if let Some(state) = &vectors.sve {
        // There are 32 vectors of this length, and 17 predicates of an eighth of it.
        let length = [state[8], state[9]];
        let payload_bytes = usize::from(u16::from_le_bytes(length)) * (32 * 8 + 17) / 8;
        let scalable = record(SVE_RECORD, &[&length, &[0; 6], &state[SVE_HEADER_BYTES..][..payload_bytes]]);
        // That holds vectors of up to 512 bits, which are the longest that any processor has.
        if RECORDS_OFFSET + records.len() + scalable.len() < SIGNAL_FRAME_BYTES {
            records.extend(scalable);
        }
    }
    let general = registers.x.into_iter().chain([registers.sp, registers.pc, registers.pstate]);
    let general: Vec<_> = general.flat_map(u64::to_le_bytes).collect();

    let mut frame = vec![0; SIGNAL_FRAME_BYTES];
    let parts: [(usize, &[u8]); 4] = [
        (ALTERNATE_STACK_FLAGS_OFFSET, &[INVALID_STACK_FLAGS]),
        (SIGNAL_MASK_OFFSET, &signal_mask.to_le_bytes()),
        (REGISTERS_OFFSET, &general),
        (RECORDS_OFFSET, &records),
    ];
    for (offset, bytes) in parts {
        frame[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    frame
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use libc::{siginfo_t, ucontext_t};

    use super::*;

    #[test]
    fn the_signal_frame_has_the_layout_of_a_ucontext() {
        let offsets = [
            offset_of!(ucontext_t, uc_stack.ss_flags),
            offset_of!(ucontext_t, uc_sigmask),
            offset_of!(ucontext_t, uc_mcontext.regs),
            size_of::<ucontext_t>(),
        ];
        let wanted = [ALTERNATE_STACK_FLAGS_OFFSET, SIGNAL_MASK_OFFSET, REGISTERS_OFFSET, SIGNAL_FRAME_BYTES];
        assert_eq!(offsets.map(|offset| size_of::<siginfo_t>() + offset), wanted);
    }
}
