//! Calls functions on a stopped thread of another process, and then puts the thread back as it was.
//!
//! The danger is that the recorder is killed while the thread has borrowed registers. So the thread's whole state is
//! first written to its stack, as the frame that the kernel would build for a signal, and each call is given the C
//! library's `sigreturn` stub as its return address. The recorder follows the call from one system call to the next,
//! and takes over again just before that `sigreturn` would run. If the recorder is gone by then, the `sigreturn` does
//! run, and the thread restores itself. While the process holds a descriptor for the recorder, a second frame lies in
//! front of that one, through which the thread first calls `close`.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::image::SystemCaller;
use super::libc::Libc;
use crate::arch::call_frame::{CallFrame, SCRATCH_BYTES};
use crate::arch::registers::{Registers, VectorRegisters, has_shadow_stack};
use crate::tracee::{Resume, Stop, Tracee};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The signals that stay unblocked. If a call caused one that is blocked, the kernel would reset the program's handler.
const FAULTS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

fn mask_of_all_but_faults() -> u64 {
    FAULTS.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1)))
}

/// All that a call may change in the thread.
struct SavedState {
    registers: Registers,
    vector_registers: VectorRegisters,
    signal_mask: u64,
    /// Only calls into glibc change `errno`.
    errno_address: Option<u64>,
    errno: [u8; size_of::<c_int>()],
}

impl SavedState {
    fn read(tracee: &Tracee, memory: &File, libc: &Libc) -> io::Result<Self> {
        let registers = tracee.registers_after_preemption()?;
        let mut saved = Self {
            registers,
            vector_registers: tracee.vector_registers()?,
            signal_mask: tracee.signal_mask()?,
            errno_address: libc.glibc.as_ref().map(|glibc| registers.thread_pointer().wrapping_add(glibc.errno_offset)),
            errno: Default::default(),
        };
        saved.errno_address.map_or(Ok(()), |address| memory.read_exact_at(&mut saved.errno, address))?;
        Ok(saved)
    }
}

/// Lets the thread go on to the entry of its system call, and returns the registers with which it makes just that call.
fn let_restart_be_chosen(tracee: &Tracee, registers: &Registers) -> Result<Registers> {
    tracee.resume(Resume::ToSystemCall, None)?;
    match tracee.wait(Some(Instant::now() + CALL_TIMEOUT))? {
        Some(Stop::SystemCall) => Ok(registers.restarting_as(&tracee.registers()?)),
        Some(Stop::Signal(signal)) => {
            tracee.resume(Resume::Detach, Some(signal))?;
            bail!("a signal came just then; try again")
        }
        _ => bail!("it was stopped just then; try again"),
    }
}

/// A borrowed thread. Dropping it gives the thread back.
pub struct Injection {
    tracee: Tracee,
    memory: File,
    saved: SavedState,
    /// The address of a system call instruction that returns.
    system_call_code: u64,
    /// The frame that calls return through.
    frame: CallFrame,
    /// The frame that restores the thread, with no clean-up call before it.
    restoring_frame: CallFrame,
    /// A call took too long, and is left to end by itself.
    is_abandoned: bool,
    /// The process that a call has started, if the recorder follows those.
    child: Option<Tracee>,
}

impl Injection {
    /// Borrows a thread that is stopped at a safe point.
    pub fn begin(tracee: Tracee, libc: &Libc) -> Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", tracee.tid()))?;
        ensure!(!has_shadow_stack(tracee.tid()), "it has a shadow stack");
        let mut saved = SavedState::read(&tracee, &memory, libc)?;
        if saved.registers.is_restart_undecided() {
            saved.registers = let_restart_be_chosen(&tracee, &saved.registers)?;
        }
        let (frame, writes) =
            CallFrame::new(&saved.registers, &saved.vector_registers, saved.signal_mask, libc.sigreturn_stub);
        for write in writes {
            memory.write_all_at(&write.bytes, write.address)?;
        }

        let injection = Self {
            tracee,
            memory,
            saved,
            system_call_code: libc.system_call,
            frame,
            restoring_frame: frame,
            is_abandoned: false,
            child: None,
        };
        injection.aim_at_sigreturn()?;
        injection.tracee.set_signal_mask(mask_of_all_but_faults())?;
        // Without the privilege, the process's filter applies to the injected calls as to its own.
        let _ = injection.tracee.suspend_seccomp();
        Ok(injection)
    }

    /// Leaves the thread so that it restores itself if it is let go.
    fn aim_at_sigreturn(&self) -> io::Result<()> {
        self.tracee.set_registers(&self.frame.registers_for_sigreturn())
    }

    fn registers_for_system_call(&self, frame: &CallFrame, number: i64, arguments: [u64; 6]) -> Registers {
        frame.registers_for_call(self.system_call_code, []).for_system_call(number, arguments)
    }

    /// Has the thread make a system call before it restores itself, should it be let go before [`Self::clean_up`].
    pub fn defer(&mut self, number: i64, arguments: [u64; 6]) -> io::Result<()> {
        let call = self.registers_for_system_call(&self.restoring_frame, number, arguments);
        let (frame, write) = self.restoring_frame.with_cleanup(&call, mask_of_all_but_faults());
        self.memory.write_all_at(&write.bytes, write.address)?;
        self.frame = frame;
        self.aim_at_sigreturn()
    }

    /// Makes this call in place of the deferred one. One write of the registers does both, so exactly one of the two
    /// runs whenever the recorder dies.
    pub fn clean_up(&mut self, number: i64, arguments: [u64; 6]) -> Result<i64> {
        self.frame = self.restoring_frame;
        self.system_call(number, arguments)
    }

    /// Puts a C string where the next call can read it, and returns its address.
    pub fn write_string(&self, text: &str) -> Result<u64> {
        ensure!(text.len() < SCRATCH_BYTES, "{text} is too long");
        let address = self.frame.scratch_address();
        self.memory.write_all_at(&[text.as_bytes(), &[0]].concat(), address)?;
        Ok(address)
    }

    /// Makes a child that is traced and stopped, and would otherwise only exit. Returns the result of `clone` with it.
    pub fn call_clone(&mut self, [clone, exit]: [u64; 2], flags: u64) -> Result<(i64, Option<Tracee>)> {
        self.tracee.follow_clones()?;
        let child_stack = self.frame.scratch_address() + SCRATCH_BYTES as u64;
        let result = self.call(clone, [exit, child_stack, flags, 0])?;
        if let Some(child) = &self.child {
            child.wait(Some(Instant::now() + CALL_TIMEOUT))?;
        }
        Ok((result, self.child.take()))
    }

    /// Calls a function, and returns the result of its last system call. The function's own result cannot be had,
    /// since it is overwritten on the way to `sigreturn`.
    pub fn call<const N: usize>(&mut self, function: u64, arguments: [u64; N]) -> Result<i64> {
        self.run(&self.frame.registers_for_call(function, arguments))
    }

    fn run(&mut self, registers: &Registers) -> Result<i64> {
        ensure!(!self.is_abandoned, "an earlier call has not returned");
        self.tracee.set_registers(registers)?;
        let deadline = Instant::now() + CALL_TIMEOUT;
        let mut last_result = 0;
        let mut pending_signal = None;
        loop {
            self.tracee.resume(Resume::ToSystemCall, pending_signal.take())?;
            match self.tracee.wait(Some(deadline))? {
                Some(Stop::SystemCall) => {
                    let registers = self.tracee.registers()?;
                    if self.frame.is_at_sigreturn(&registers) {
                        return Ok(last_result);
                    }
                    last_result = registers.system_call_result();
                }
                Some(Stop::Signal(fault)) if FAULTS.contains(&fault) => bail!("a call in it raised signal {fault}"),
                Some(Stop::Signal(signal)) => pending_signal = Some(signal),
                Some(Stop::Spawned) => self.child = Some(Tracee::inherited(self.tracee.event_tid()?)),
                Some(_) => {}
                None => {
                    self.is_abandoned = true;
                    self.tracee.interrupt()?;
                    bail!("another of its threads holds the loader's or the allocator's lock");
                }
            }
        }
    }

    fn restore(&self) -> io::Result<()> {
        self.saved.errno_address.map_or(Ok(()), |address| self.memory.write_all_at(&self.saved.errno, address))?;
        self.aim_at_sigreturn()?;
        // Only from an interrupt does the kernel restart the system call that the thread was in.
        self.tracee.interrupt_from_stop()?;
        self.tracee.set_vector_registers(&self.saved.vector_registers)?;
        self.tracee.set_signal_mask(self.saved.signal_mask)?;
        self.tracee.set_registers(&self.saved.registers)
    }
}

impl SystemCaller for Injection {
    fn system_call(&mut self, number: i64, arguments: [u64; 6]) -> Result<i64> {
        self.run(&self.registers_for_system_call(&self.frame, number, arguments))
    }

    fn memory(&self) -> &File {
        &self.memory
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        // If a step fails, the thread has ended or restores itself.
        if !self.is_abandoned {
            let _ = self.restore();
        }
    }
}
