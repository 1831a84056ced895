//! One thread under ptrace.

use std::io;
use std::time::Instant;

use libc::{c_uint, c_void, user_regs_struct};

use super::signals;

const NT_X86_XSTATE: usize = 0x202;
const LARGEST_XSTATE: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// At our request.
    Interrupted,
    /// Its whole process was stopped, as by Ctrl-Z.
    Suspended,
    SystemCall,
    /// It is about to get this signal.
    Signal(i32),
}

/// Dropping it lets a stopped thread go. So does the end of the recorder.
pub struct Tracee {
    tid: i32,
}

impl Tracee {
    /// The thread goes on running.
    pub fn seize(tid: u32) -> io::Result<Self> {
        let tracee = Self { tid: tid as i32 };
        tracee.request(libc::PTRACE_SEIZE, 0, libc::PTRACE_O_TRACESYSGOOD as usize).map(|()| tracee)
    }

    fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the methods below pass pointers only to buffers of the size that their request needs.
        let result = unsafe { libc::ptrace(request, self.tid, address as *mut c_void, data as *mut c_void) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// Lets the thread make any system call while we have it. It takes CAP_SYS_ADMIN.
    pub fn suspend_seccomp(&self) -> io::Result<()> {
        self.request(
            libc::PTRACE_SETOPTIONS,
            0,
            (libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_SUSPEND_SECCOMP) as usize,
        )
    }

    /// `None` at the deadline. A thread that has ended is the error ESRCH.
    pub fn wait(&self, deadline: Option<Instant>) -> io::Result<Option<Stop>> {
        let mut status = 0;
        loop {
            // SAFETY: it writes within `status`.
            match unsafe { libc::waitpid(self.tid, &mut status, libc::__WALL | libc::WNOHANG) } {
                0 if deadline.is_some_and(|deadline| Instant::now() > deadline) => return Ok(None),
                0 => _ = signals::consume(libc::SIGCHLD, 1_000_000),
                1.. if libc::WIFSTOPPED(status) => break,
                _ => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
            }
        }
        Ok(Some(match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
            (_, signal) if signal == libc::SIGTRAP | 0x80 => Stop::SystemCall,
            (_, signal) => Stop::Signal(signal),
        }))
    }

    /// Stops it just before it would run its next instruction. Signals that come first are delivered.
    pub fn interrupt(&self, is_stopped: bool) -> io::Result<Stop> {
        let mut signal = is_stopped.then_some(0);
        loop {
            self.request(libc::PTRACE_INTERRUPT, 0, 0)?;
            signal.into_iter().try_for_each(|signal| self.request(libc::PTRACE_CONT, 0, signal as usize))?;
            signal = match self.wait(None)? {
                Some(Stop::Signal(signal)) => Some(signal),
                Some(Stop::SystemCall) | None => Some(0),
                Some(stop) => return Ok(stop),
            };
        }
    }

    /// Runs to the next entry to a system call, or exit from one.
    pub fn run_to_system_call(&self, signal: i32) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL, 0, signal as usize)
    }

    pub fn registers(&self) -> io::Result<user_regs_struct> {
        // SAFETY: the structure is plain integers.
        let mut registers: user_regs_struct = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETREGS, 0, &raw mut registers as usize).map(|()| registers)
    }

    pub fn set_registers(&self, registers: &user_regs_struct) -> io::Result<()> {
        self.request(libc::PTRACE_SETREGS, 0, std::ptr::from_ref(registers) as usize)
    }

    /// Floating-point and vector registers, as XSAVE stores them.
    pub fn extended_state(&self) -> io::Result<Vec<u8>> {
        let mut state = vec![0u8; LARGEST_XSTATE];
        let mut vector = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
        self.request(libc::PTRACE_GETREGSET, NT_X86_XSTATE, &raw mut vector as usize)?;
        state.truncate(vector.iov_len);
        Ok(state)
    }

    pub fn set_extended_state(&self, state: &[u8]) -> io::Result<()> {
        let mut vector = libc::iovec { iov_base: state.as_ptr().cast_mut().cast(), iov_len: state.len() };
        self.request(libc::PTRACE_SETREGSET, NT_X86_XSTATE, &raw mut vector as usize)
    }

    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        self.request(libc::PTRACE_GETSIGMASK, 8, &raw mut mask as usize).map(|()| mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        self.request(libc::PTRACE_SETSIGMASK, 8, &raw const mask as usize)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let _ = self.request(libc::PTRACE_DETACH, 0, 0);
    }
}
