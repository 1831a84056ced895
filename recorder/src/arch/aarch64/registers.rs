//! The registers of a thread that is stopped under ptrace, and what they say of the system call that it is in.
//!
//! Before the kernel stops a thread whose system call it will run again, it puts the thread back at the instruction, and
//! forgets that it was in a call. So a thread that stands at that instruction counts as in the call.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use libc::user_regs_struct;
use memtrace_binaries::arch::HostRegisters;

use super::libc::SYSTEM_CALL;
use crate::os::{ptrace, system_calls};

const NO_SYSTEM_CALL: i32 = -1;
const INSTRUCTION_BYTES: u64 = 4;
/// The bits of `pstate` that make the next instruction have to be a landing pad.
const BRANCH_TYPE: u64 = 3 << 10;
/// A signal's frame lies within this distance below the stack pointer that it has saved.
const MAX_SIGNAL_FRAME_BYTES: usize = 16 << 10;

// The kernel's sets of registers.
const NT_PRSTATUS: usize = 1;
const NT_PRFPREG: usize = 2;
const NT_ARM_TLS: usize = 0x401;
const NT_ARM_SYSTEM_CALL: usize = 0x404;
const NT_ARM_SVE: usize = 0x405;
const NT_ARM_GCS: usize = 0x410;

const GENERAL_BYTES: usize = size_of::<user_regs_struct>();
const FPSIMD_BYTES: usize = 528;
const MAX_SVE_BYTES: usize = 16 << 10;
/// The flags in the header of the SVE set have this bit if the thread has more than the ordinary vector registers.
const SVE_FLAGS_OFFSET: usize = 12;
const SVE_IS_LIVE: u8 = 1;

/// The general-purpose registers.
#[derive(Clone, Copy)]
pub struct Registers {
    /// `x0` to `x30`.
    pub(super) x: [u64; 31],
    pub(super) sp: u64,
    pub(super) pc: u64,
    pub(super) pstate: u64,
    thread_pointer: u64,
    /// The call whose entry or exit the thread has stopped at.
    stopped_call: i32,
    is_at_system_call: bool,
    /// The first argument of a call that has just failed with EINTR, whose register now has that result.
    interrupted_argument: Option<u64>,
}

fn read_word(tid: u32, set: usize) -> io::Result<u64> {
    Ok(ptrace::read_registers(tid, set, 8)?.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

/// Fewer bytes than were asked for may be mapped.
fn read_memory(tid: u32, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let read = File::open(format!("/proc/{tid}/mem")).and_then(|memory| memory.read_at(&mut bytes, address));
    bytes.truncate(read.unwrap_or(0));
    bytes
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

/// What a stop would erase: the call that the thread is blocked in. These are its six arguments, `sp` and `pc`.
#[derive(Clone, Copy, Default)]
pub struct StateBeforeStop(Option<[u64; 8]>);

impl StateBeforeStop {
    pub fn read(tid: u32) -> Self {
        let text = std::fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap_or_default();
        let words = text.split_whitespace().filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Self(words.collect::<Vec<_>>().try_into().ok())
    }
}

impl Registers {
    pub fn read(tid: u32, before: StateBeforeStop) -> io::Result<Self> {
        let general: Vec<_> = words(&ptrace::read_registers(tid, NT_PRSTATUS, GENERAL_BYTES)?).collect();
        // A 32-bit program has fewer.
        let Ok([x @ .., sp, pc, pstate]) = <[u64; 34]>::try_from(general) else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let has_system_call = |address| read_memory(tid, address, SYSTEM_CALL.len()) == SYSTEM_CALL;
        let stopped_call = read_word(tid, NT_ARM_SYSTEM_CALL)? as i32;
        let mut registers = Self {
            x,
            sp,
            pc,
            pstate,
            thread_pointer: read_word(tid, NT_ARM_TLS)?,
            stopped_call,
            is_at_system_call: stopped_call == NO_SYSTEM_CALL && has_system_call(pc),
            interrupted_argument: None,
        };
        let has_failed =
            registers.stopped_call == NO_SYSTEM_CALL && registers.system_call_result() == -i64::from(libc::EINTR);
        if has_failed && has_system_call(pc.wrapping_sub(INSTRUCTION_BYTES)) && !registers.may_have_had_signal(tid) {
            registers.interrupted_argument =
                registers.kept_first_argument(tid).or(registers.earlier_first_argument(before));
        }
        Ok(registers)
    }

    /// A thread that has just come back from a signal's handler looks the same, but has a true EINTR, and the kernel
    /// has the first argument of `sigreturn`. The signal's frame is then still below the stack pointer.
    fn may_have_had_signal(&self, tid: u32) -> bool {
        let below = read_memory(tid, self.sp.wrapping_sub(MAX_SIGNAL_FRAME_BYTES as u64), MAX_SIGNAL_FRAME_BYTES);
        words(&below).zip(words(&below).skip(1)).any(|saved| saved == (self.sp, self.pc))
    }

    /// Only `/proc` shows the kernel's copy of it, and only for a thread that is said to be in a call. Newer kernels
    /// overwrite the copy with the result when they are told that.
    fn kept_first_argument(&self, tid: u32) -> Option<u64> {
        set_stopped_call(tid, self.x[8] as i32).ok()?;
        let state = StateBeforeStop::read(tid);
        set_stopped_call(tid, NO_SYSTEM_CALL).ok()?;
        Some(state.0?[0]).filter(|&argument| argument != self.x[0])
    }

    /// It is unknown if the thread has entered the call in the moment between the look at it and the stop.
    fn earlier_first_argument(&self, before: StateBeforeStop) -> Option<u64> {
        let [first, others @ .., sp, pc] = before.0?;
        (others == self.x[1..6] && (sp, pc) == (self.sp, self.pc)).then_some(first)
    }

    pub fn write(&self, tid: u32) -> io::Result<()> {
        let general = self.x.into_iter().chain([self.sp, self.pc, self.pstate]);
        ptrace::write_registers(tid, NT_PRSTATUS, &general.flat_map(u64::to_le_bytes).collect::<Vec<_>>())?;
        set_stopped_call(tid, self.stopped_call)
    }

    pub fn ip(&self) -> u64 {
        self.pc
    }

    pub fn sp(&self) -> u64 {
        self.sp
    }

    /// The same registers for a thread that goes on at `ip`, outside any system call.
    pub fn at(&self, ip: u64) -> Self {
        let pstate = self.pstate & !BRANCH_TYPE;
        Self {
            pc: ip,
            pstate,
            stopped_call: NO_SYSTEM_CALL,
            is_at_system_call: false,
            interrupted_argument: None,
            ..*self
        }
    }

    /// For a thread that stands at a system call instruction.
    pub fn for_system_call(&self, number: i64, arguments: [u64; 6]) -> Self {
        let mut registers = *self;
        registers.x[..6].copy_from_slice(&arguments);
        registers.x[8] = number as u64;
        registers
    }

    /// The thread's descriptor ends here, and its thread-local variables follow.
    pub fn thread_pointer(&self) -> u64 {
        self.thread_pointer
    }

    /// Those that can hold a pointer to data.
    pub fn words(&self) -> impl IntoIterator<Item = u64> + use<> {
        self.x.into_iter().chain([self.sp, self.thread_pointer])
    }

    pub fn for_unwinding(&self) -> HostRegisters {
        HostRegisters { ip: self.pc, sp: self.sp, fp: self.x[29], lr: self.x[30] }
    }

    /// The number of the system call that the thread is in.
    pub fn system_call(&self) -> Option<i64> {
        match self.stopped_call {
            NO_SYSTEM_CALL => self.is_at_system_call.then_some(self.x[8] as i64),
            number => Some(number.into()),
        }
    }

    /// `index` counts from 0.
    pub fn system_call_argument(&self, index: usize) -> u64 {
        self.x[index]
    }

    /// A failure is a negated error number.
    pub fn system_call_result(&self) -> i64 {
        self.x[0] as i64
    }

    /// For a thread whose system call has just returned.
    pub fn with_system_call_result(&self, result: i64) -> Self {
        let mut registers = Self { interrupted_argument: None, ..*self };
        registers.x[0] = result as u64;
        registers
    }

    /// Whether the thread will make a system call when it goes on, as it does if it was blocked in one.
    pub fn will_restart_system_call(&self) -> bool {
        self.stopped_call == NO_SYSTEM_CALL && self.is_at_system_call
    }

    /// Whether the kernel chooses only after the stop how the call goes on: from its start, or with the time that is
    /// left of a sleep. A thread that is borrowed meanwhile would always sleep anew.
    pub fn is_restart_undecided(&self) -> bool {
        let sleeps = [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_futex];
        self.will_restart_system_call() && sleeps.contains(&(self.x[8] as i64))
    }

    /// These registers, for the call that the thread has gone on to make. `entered` are those at its entry.
    pub fn restarting_as(&self, entered: &Self) -> Self {
        let mut registers = *self;
        registers.x[8] = entered.x[8];
        registers
    }

    /// If a system call has just failed with EINTR and can be repeated, makes the thread run it again. Returns whether
    /// that has changed the registers.
    pub fn restart_interrupted_system_call(&mut self) -> bool {
        let argument = self.interrupted_argument.take().filter(|_| system_calls::can_be_repeated(self.x[8] as i64));
        if let Some(argument) = argument {
            (self.x[0], self.pc, self.is_at_system_call) = (argument, self.pc - INSTRUCTION_BYTES, true);
        }
        argument.is_some()
    }
}

fn set_stopped_call(tid: u32, number: i32) -> io::Result<()> {
    ptrace::write_registers(tid, NT_ARM_SYSTEM_CALL, &number.to_le_bytes())
}

/// Whether the processor checks a stopped thread's return addresses, and so refuses a forged one.
pub fn has_shadow_stack(tid: u32) -> bool {
    ptrace::read_registers(tid, NT_ARM_GCS, 24)
        .is_ok_and(|state| state.first().is_some_and(|features| features & 1 != 0))
}

/// The registers to unwind from where only these two are known, as from `/proc`.
pub fn from_ip_and_sp(ip: u64, sp: u64) -> HostRegisters {
    HostRegisters { ip, sp, fp: 0, lr: 0 }
}

/// The floating-point and vector registers.
pub struct VectorRegisters {
    /// The kernel's `user_fpsimd_state`.
    pub(super) fpsimd: Vec<u8>,
    /// The scalable registers after their header, if the thread is using them.
    pub(super) sve: Option<Vec<u8>>,
}

impl VectorRegisters {
    pub fn read(tid: u32) -> io::Result<Self> {
        let is_live = |state: &Vec<u8>| state.get(SVE_FLAGS_OFFSET).is_some_and(|flags| flags & SVE_IS_LIVE != 0);
        Ok(Self {
            fpsimd: ptrace::read_registers(tid, NT_PRFPREG, FPSIMD_BYTES)?,
            sve: ptrace::read_registers(tid, NT_ARM_SVE, MAX_SVE_BYTES).ok().filter(is_live),
        })
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        words(self.sve.as_ref().unwrap_or(&self.fpsimd))
    }

    pub fn write(&self, tid: u32) -> io::Result<()> {
        match &self.sve {
            Some(state) => ptrace::write_registers(tid, NT_ARM_SVE, state),
            None => ptrace::write_registers(tid, NT_PRFPREG, &self.fpsimd),
        }
    }
}
