//! The registers of a thread that is stopped under ptrace, and what they say of the system call that it is in.

use std::io;

use libc::user_regs_struct;
use memtrace_binaries::arch::HostRegisters;

use crate::os::ptrace;
use crate::os::system_calls;

/// The value of `orig_rax` outside a system call.
pub(super) const NO_SYSTEM_CALL: u64 = u64::MAX;

// The kernel's internal results for a system call that it will run again when the thread goes on.
const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;
/// The call is run again unless a signal handler runs first.
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;

const NT_X86_XSTATE: usize = 0x202;
const MAX_XSTATE_BYTES: usize = 16 << 10;

/// The general-purpose registers.
#[derive(Clone, Copy)]
pub struct Registers(pub(super) user_regs_struct);

/// What a stop would erase, which is nothing.
#[derive(Clone, Copy, Default)]
pub struct StateBeforeStop(());

impl StateBeforeStop {
    pub fn read(_tid: u32) -> Self {
        Self(())
    }
}

impl Registers {
    pub(super) fn zeroed() -> Self {
        // SAFETY: the structure is plain integers.
        Self(unsafe { std::mem::zeroed() })
    }

    pub fn read(tid: u32, _: StateBeforeStop) -> io::Result<Self> {
        let mut registers = Self::zeroed();
        // SAFETY: the request fills in a `user_regs_struct`.
        unsafe { ptrace::request(tid, libc::PTRACE_GETREGS, 0, (&raw mut registers.0).cast()) }?;
        Ok(registers)
    }

    pub fn write(&self, tid: u32) -> io::Result<()> {
        // SAFETY: the request reads a `user_regs_struct`.
        unsafe { ptrace::request(tid, libc::PTRACE_SETREGS, 0, (&raw const self.0).cast_mut().cast()) }
    }

    pub fn ip(&self) -> u64 {
        self.0.rip
    }

    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    /// The same registers for a thread that goes on at `ip`, outside any system call.
    pub fn at(&self, ip: u64) -> Self {
        Self(user_regs_struct { rip: ip, orig_rax: NO_SYSTEM_CALL, ..self.0 })
    }

    /// For a thread that stands at a system call instruction.
    pub fn for_system_call(&self, number: i64, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> Self {
        Self(user_regs_struct { rax: number as u64, rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }

    /// The address of the thread's descriptor, from which its thread-local variables are found.
    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    /// Those that can hold a pointer to data.
    pub fn words(&self) -> [u64; 18] {
        let user_regs_struct { rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, fs_base, gs_base, .. } = self.0;
        let user_regs_struct { r8, r9, r10, r11, r12, r13, r14, r15, .. } = self.0;
        [rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, fs_base, gs_base, r8, r9, r10, r11, r12, r13, r14, r15]
    }

    pub fn for_unwinding(&self) -> HostRegisters {
        HostRegisters { ip: self.0.rip, sp: self.0.rsp, bp: self.0.rbp }
    }

    /// Where a function returns to, for a thread that stands at its first instruction.
    pub fn return_address_at_entry(&self, read_word: impl FnOnce(u64) -> u64) -> u64 {
        read_word(self.0.rsp)
    }

    /// Whether the function that was entered with this stack pointer has been left, also by `longjmp` or an exception.
    pub fn has_left_frame(&self, entry_sp: u64) -> bool {
        self.0.rsp > entry_sp
    }

    /// The number of the system call that the thread is in.
    pub fn system_call(&self) -> Option<i64> {
        Some(self.0.orig_rax as i64).filter(|&number| number >= 0)
    }

    /// `index` counts from 0.
    pub fn system_call_argument(&self, index: usize) -> u64 {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9][index]
    }

    /// A failure is a negated error number.
    pub fn system_call_result(&self) -> i64 {
        self.0.rax as i64
    }

    /// For a thread whose system call has just returned.
    pub fn with_system_call_result(&self, result: i64) -> Self {
        Self(user_regs_struct { rax: result as u64, ..self.0 })
    }

    /// Whether the thread was blocked in a system call, which the kernel will run again when the thread goes on.
    pub fn will_restart_system_call(&self) -> bool {
        let restart_codes = [-ERESTARTSYS, -ERESTARTNOINTR, -ERESTARTNOHAND, -ERESTART_RESTARTBLOCK];
        self.system_call().is_some() && restart_codes.contains(&self.system_call_result())
    }

    /// Whether the kernel chooses only after the stop how the call goes on. Here, the registers have that already.
    pub fn is_restart_undecided(&self) -> bool {
        false
    }

    /// These registers, for the call that the thread has gone on to make.
    pub fn restarting_as(&self, _entered: &Self) -> Self {
        *self
    }

    /// If a system call has just failed with EINTR and can be repeated, asks the kernel to run it again. Returns
    /// whether that has changed the registers.
    pub fn restart_interrupted_system_call(&mut self) -> bool {
        let was_interrupted = self.system_call_result() == -i64::from(libc::EINTR);
        let should_restart = was_interrupted && self.system_call().is_some_and(system_calls::can_be_repeated);
        if should_restart {
            self.0.rax = -ERESTARTNOHAND as u64;
        }
        should_restart
    }
}

/// Whether the processor checks a thread's return addresses, and so refuses a forged one.
pub fn has_shadow_stack(tid: u32) -> bool {
    let status = std::fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let features = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"x86_Thread_features:"));
    features.is_some_and(|features| memchr::memmem::find(features, b"shstk").is_some())
}

/// The registers to unwind from where only these two are known, as from `/proc`.
pub fn from_ip_and_sp(ip: u64, sp: u64) -> HostRegisters {
    HostRegisters { ip, sp, bp: 0 }
}

/// The floating-point and vector registers, as XSAVE stores them.
pub struct VectorRegisters(pub(super) Vec<u8>);

impl VectorRegisters {
    pub fn read(tid: u32) -> io::Result<Self> {
        ptrace::read_registers(tid, NT_X86_XSTATE, MAX_XSTATE_BYTES).map(Self)
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.0.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
    }

    pub fn write(&self, tid: u32) -> io::Result<()> {
        ptrace::write_registers(tid, NT_X86_XSTATE, &self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_system_call(number: i64, result: i32) -> Registers {
        Registers(user_regs_struct { orig_rax: number as u64, rax: i64::from(result) as u64, ..Registers::zeroed().0 })
    }

    #[test]
    fn only_an_interrupted_call_that_can_be_repeated_is_restarted() {
        let mut waiting = after_system_call(libc::SYS_epoll_wait, -libc::EINTR);
        assert!(!waiting.will_restart_system_call());
        assert!(waiting.restart_interrupted_system_call() && waiting.will_restart_system_call());

        for (number, result) in [(libc::SYS_close, -libc::EINTR), (libc::SYS_read, -libc::EAGAIN), (-1, -libc::EINTR)] {
            let mut registers = after_system_call(number, result);
            assert!(!registers.restart_interrupted_system_call());
            assert_eq!(registers.system_call_result(), i64::from(result));
        }
    }
}
