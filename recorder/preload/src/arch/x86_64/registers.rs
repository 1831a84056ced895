//! The registers that unwinding follows, by their DWARF numbers.

use core::arch::asm;

use gimli::{Register, X86_64};

pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
/// The column of the unwind table that gives the caller's instruction pointer.
pub const RETURN_ADDRESS: Register = X86_64::RA;

/// The most registers that one row has rules for: a signal frame saves 17, and an `ms_abi` function 19.
pub const MAX_REGISTER_RULES: usize = 20;

/// The general-purpose registers and the instruction pointer.
#[derive(Clone, Copy)]
pub struct Registers([u64; 17]);

impl Registers {
    pub const ZERO: Self = Self([0; 17]);

    /// Stores the stack pointer, the instruction pointer and the callee-saved registers of the function that this is
    /// inlined into.
    #[inline(always)]
    pub fn capture(&mut self) {
        // SAFETY: all stores are within the array.
        unsafe {
            asm!(
                "mov [rdi + 3*8], rbx",
                "mov [rdi + 6*8], rbp",
                "mov [rdi + 7*8], rsp",
                "mov [rdi + 12*8], r12",
                "mov [rdi + 13*8], r13",
                "mov [rdi + 14*8], r14",
                "mov [rdi + 15*8], r15",
                "lea rax, [rip]",
                "mov [rdi + 16*8], rax",
                in("rdi") self.0.as_mut_ptr(),
                out("rax") _,
            );
        }
    }

    /// `None` for a register that unwinding does not follow.
    pub fn get(&self, register: Register) -> Option<u64> {
        self.0.get(usize::from(register.0)).copied()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Register, &mut u64)> {
        self.0.iter_mut().enumerate().map(|(number, value)| (Register(number as u16), value))
    }

    pub fn sp(&self) -> u64 {
        self.0[usize::from(STACK_POINTER.0)]
    }

    pub fn set_sp(&mut self, sp: u64) {
        self.0[usize::from(STACK_POINTER.0)] = sp;
    }

    pub fn ip(&self) -> u64 {
        self.0[usize::from(RETURN_ADDRESS.0)]
    }
}
