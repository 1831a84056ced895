//! The stack and the registers for a call that is injected into a stopped thread.
//!
//! The function is entered as a signal handler would be: its return address is the C library's `sigreturn` stub, and
//! above that lies a signal frame that holds the thread's state. From high addresses to low, the stack then has:
//!
//! | Part | Content |
//! |---|---|
//! | red zone | the interrupted function's own data, left alone |
//! | scratch area | a string argument |
//! | XSAVE area | the vector registers, aligned to 64 bytes |
//! | `struct rt_sigframe` | the return address, the other registers and the signal mask |
//! | a second one, at times | the registers of a clean-up call, which returns to the first |

use libc::user_regs_struct;

use super::registers::{NO_SYSTEM_CALL, Registers, VectorRegisters};
use crate::arch::stack_write::StackWrite;
use crate::os::system_calls;

/// The size of the scratch area.
pub const SCRATCH_BYTES: usize = 512;

const RED_ZONE_BYTES: u64 = 128;
const SIGNAL_FRAME_BYTES: u64 = 440;
const RETURN_ADDRESS_BYTES: u64 = 8;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// The calling convention wants it clear at a function's entry.
const DIRECTION_FLAG: u64 = 1 << 10;

#[derive(Clone, Copy)]
pub struct CallFrame {
    saved: Registers,
    sigreturn_stub: u64,
    scratch_address: u64,
    /// The address of the signal frame, whose first word is the return address.
    frame_address: u64,
}

impl CallFrame {
    /// Lays out a frame below the stack pointer of `saved`, and returns it with what must be written for it.
    pub fn new(
        saved: &Registers,
        vector_registers: &VectorRegisters,
        signal_mask: u64,
        sigreturn_stub: u64,
    ) -> (Self, [StackWrite; 2]) {
        let xsave_area = xsave_area(&vector_registers.0);
        let scratch_address = saved.sp() - RED_ZONE_BYTES - SCRATCH_BYTES as u64;
        let xsave_address = (scratch_address - xsave_area.len() as u64) & !63;
        // At a function's entry, the stack is aligned to 16 bytes above the return address.
        let frame_address = ((xsave_address - SIGNAL_FRAME_BYTES) & !15) - RETURN_ADDRESS_BYTES;
        let writes = [
            StackWrite { address: xsave_address, bytes: xsave_area },
            StackWrite {
                address: frame_address,
                bytes: signal_frame(saved, sigreturn_stub, xsave_address, signal_mask),
            },
        ];
        (Self { saved: *saved, sigreturn_stub, scratch_address, frame_address }, writes)
    }

    /// Lays out a frame below this one. A thread that returns through it makes `call`, which was prepared for this one.
    pub fn with_cleanup(&self, call: &Registers, signal_mask: u64) -> (Self, StackWrite) {
        /// `sigreturn` then resets the vector registers.
        const NO_XSAVE_AREA: u64 = 0;
        let frame_address = ((self.frame_address - SIGNAL_FRAME_BYTES) & !15) - RETURN_ADDRESS_BYTES;
        let bytes = signal_frame(call, self.sigreturn_stub, NO_XSAVE_AREA, signal_mask);
        (Self { frame_address, ..*self }, StackWrite { address: frame_address, bytes })
    }

    pub fn scratch_address(&self) -> u64 {
        self.scratch_address
    }

    /// The registers with which the thread calls `function`.
    pub fn registers_for_call<const N: usize>(&self, function: u64, arguments: [u64; N]) -> Registers {
        let [rdi, rsi, rdx, rcx, r8, r9] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        Registers(user_regs_struct {
            rip: function,
            rsp: self.frame_address,
            rdi,
            rsi,
            rdx,
            rcx,
            r8,
            r9,
            // A variadic function reads its number of vector arguments here.
            rax: 0,
            orig_rax: NO_SYSTEM_CALL,
            eflags: self.saved.0.eflags & !DIRECTION_FLAG,
            ..self.saved.0
        })
    }

    /// The registers with which the thread restores itself from the signal frame.
    pub fn registers_for_sigreturn(&self) -> Registers {
        let rsp = self.frame_address + RETURN_ADDRESS_BYTES;
        Registers(user_regs_struct { rip: self.sigreturn_stub, rsp, orig_rax: NO_SYSTEM_CALL, ..self.saved.0 })
    }

    /// Whether a thread that has stopped at a system call is about to return through this frame.
    pub fn is_at_sigreturn(&self, registers: &Registers) -> bool {
        registers.system_call() == Some(system_calls::SIGRETURN)
            && registers.sp() == self.frame_address + RETURN_ADDRESS_BYTES
    }
}

/// The XSAVE area, marked as the kernel marks the one in a signal frame.
fn xsave_area(state: &[u8]) -> Vec<u8> {
    /// The bytes that are left to software. ptrace puts the supported features there, and a frame has `_fpx_sw_bytes`.
    const SOFTWARE_OFFSET: usize = 464;
    const FEATURES_IN_USE_OFFSET: usize = 512;
    const TILE_DATA_FEATURE: u64 = 1 << 18;
    const TILE_DATA_OFFSET: usize = 2816;
    const START_MAGIC: &[u8] = b"SXPF";
    const END_MAGIC: &[u8] = b"EXPF";

    let word_at = |offset: usize| {
        let bytes = state.get(offset..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
    };
    // AMX tiles come last, and a process that has not asked for them must not be given any.
    let has_tiles = word_at(FEATURES_IN_USE_OFFSET) & TILE_DATA_FEATURE != 0;
    let size = if has_tiles { state.len() } else { state.len().min(TILE_DATA_OFFSET) };
    let software_bytes = [
        START_MAGIC,
        &((size + END_MAGIC.len()) as u32).to_le_bytes(),
        &word_at(SOFTWARE_OFFSET).to_le_bytes(),
        &(size as u32).to_le_bytes(),
    ]
    .concat();

    let mut area = [&state[..size], END_MAGIC].concat();
    area[SOFTWARE_OFFSET..][..software_bytes.len()].copy_from_slice(&software_bytes);
    area
}

/// The kernel's `struct rt_sigframe`, up to the signal mask. `sigreturn` reads nothing after that.
fn signal_frame(registers: &Registers, return_address: u64, xsave_address: u64, signal_mask: u64) -> Vec<u8> {
    /// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
    const CONTEXT_FLAGS: u64 = 7;
    /// With invalid flags, the kernel leaves the alternate signal stack as it is.
    const INVALID_STACK_FLAGS: u64 = 3;

    let mut saved = registers.0;
    // `sigreturn` restarts no system call, so the thread goes back to the instruction that made it.
    if registers.will_restart_system_call() {
        saved.rax = saved.orig_rax;
        saved.rip -= SYSCALL_INSTRUCTION_BYTES;
    }
    let (link, alternate_stack) = (0, [0, INVALID_STACK_FLAGS, 0]);
    let (fault_details, reserved) = ([0; 4], [0; 8]);
    let words = [
        &[return_address, CONTEXT_FLAGS, link][..],
        &alternate_stack,
        &[saved.r8, saved.r9, saved.r10, saved.r11, saved.r12, saved.r13, saved.r14, saved.r15],
        &[saved.rdi, saved.rsi, saved.rbp, saved.rbx, saved.rdx, saved.rax, saved.rcx, saved.rsp],
        &[saved.rip, saved.eflags, saved.cs | saved.ss << 48],
        &fault_details,
        &[xsave_address],
        &reserved,
        &[signal_mask],
    ];
    words.concat().into_iter().flat_map(u64::to_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use libc::{mcontext_t, ucontext_t};

    use super::*;

    const SP: u64 = 0x7ffc_0000_1234;

    /// A frame for a thread that is blocked in `nanosleep`.
    fn frame() -> (CallFrame, [StackWrite; 2]) {
        let (orig_rax, rax) = (libc::SYS_nanosleep as u64, -516i64 as u64);
        let saved = user_regs_struct { rip: 0x4002, rsp: SP, r15: 15, orig_rax, rax, ..Registers::zeroed().0 };
        CallFrame::new(&Registers(saved), &VectorRegisters(vec![0; 11_008]), 0xf0, 0x5000)
    }

    #[test]
    fn the_signal_frame_has_the_layout_of_a_ucontext() {
        let (_, [xsave, signal_frame]) = frame();
        let word_at = |offset: usize| u64::from_le_bytes(*signal_frame.bytes[offset..].first_chunk().unwrap());
        let context = 8 + offset_of!(ucontext_t, uc_mcontext);
        let register = |number: i32| word_at(context + 8 * number as usize);

        assert_eq!(word_at(0), 0x5000);
        assert_eq!([libc::REG_RSP, libc::REG_R15].map(register), [SP, 15]);
        assert_eq!([libc::REG_RIP, libc::REG_RAX].map(register), [0x4000, libc::SYS_nanosleep as u64]);
        assert_eq!(word_at(context + offset_of!(mcontext_t, fpregs)), xsave.address);
        assert_eq!(word_at(8 + offset_of!(ucontext_t, uc_sigmask)), 0xf0);
    }

    #[test]
    fn a_cleanup_frame_lies_below_the_first_and_calls_into_it() {
        let (outer, [_, outer_write]) = frame();
        let (inner, write) = outer.with_cleanup(&outer.registers_for_call(0x6000, [3, 9]), 0xf0);
        let context = 8 + offset_of!(ucontext_t, uc_mcontext);
        let register = |number: i32| u64::from_le_bytes(write.bytes[context..].as_chunks().0[number as usize]);

        let registers = [libc::REG_RIP, libc::REG_RSP, libc::REG_RDI, libc::REG_RSI].map(register);
        assert_eq!(registers, [0x6000, outer_write.address, 3, 9]);
        assert!(write.address + SIGNAL_FRAME_BYTES <= outer_write.address);
        assert_eq!((inner.registers_for_call(1, [0; 3]).sp(), write.address % 16), (write.address, 8));
    }

    #[test]
    fn the_parts_are_aligned_and_lie_apart_below_the_red_zone() {
        let (frame, [xsave, signal_frame]) = frame();
        assert_eq!(frame.scratch_address() + SCRATCH_BYTES as u64, SP - 128);
        assert_eq!(xsave.bytes.len(), 2816 + 4, "unused AMX tiles are left out");
        assert!(xsave.address + xsave.bytes.len() as u64 <= frame.scratch_address());
        assert!(signal_frame.address + SIGNAL_FRAME_BYTES <= xsave.address);
        assert_eq!((xsave.address % 64, frame.registers_for_call(1, [0; 3]).sp() % 16), (0, 8));
    }
}
