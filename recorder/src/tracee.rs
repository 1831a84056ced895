//! One thread under ptrace.

use std::io;
use std::time::Instant;

use libc::{c_uint, c_void, user_regs_struct};

use crate::signals;

const NT_X86_XSTATE: usize = 0x202;
const MAX_XSTATE: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// At our request.
    Interrupted,
    /// Its whole process was stopped, as by Ctrl-Z.
    Suspended,
    SystemCall,
    /// It has started a new program.
    Exec,
    /// It has made a thread or a process, which is traced too.
    Spawned,
    /// It is about to get this signal.
    Signal(i32),
}

impl Stop {
    /// `None` if the thread has ended.
    pub fn of(status: i32) -> Option<Self> {
        libc::WIFSTOPPED(status).then(|| match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Self::Suspended,
            (libc::PTRACE_EVENT_EXEC, _) => Self::Exec,
            (1.., _) => Self::Spawned,
            (_, signal) if signal == libc::SIGTRAP | 0x80 => Self::SystemCall,
            (_, signal) => Self::Signal(signal),
        })
    }
}

#[derive(Clone, Copy)]
pub enum Resume {
    Freely = libc::PTRACE_CONT as isize,
    OneStep = libc::PTRACE_SINGLESTEP as isize,
    /// To the next entry to a system call, or exit from one.
    ToSystemCall = libc::PTRACE_SYSCALL as isize,
    /// Once its process is continued.
    Later = libc::PTRACE_LISTEN as isize,
    Untraced = libc::PTRACE_DETACH as isize,
}

/// The kernel's codes for a system call that it will run again.
const RESTART_CODES: [i64; 4] = [-512, -513, RESTART_UNLESS_HANDLED, -516];
const RESTART_UNLESS_HANDLED: i64 = -514;

pub fn is_restarting(registers: &user_regs_struct) -> bool {
    registers.orig_rax as i64 >= 0 && RESTART_CODES.contains(&(registers.rax as i64))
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

    /// Also all that it starts.
    pub fn seize_tree(tid: u32) -> io::Result<Self> {
        let spawns = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let tracee = Self::inherited(tid);
        tracee.request(libc::PTRACE_SEIZE, 0, (spawns | libc::PTRACE_O_TRACEEXEC) as usize).map(|()| tracee)
    }

    /// One that a tracee has started.
    pub fn inherited(tid: u32) -> Self {
        Self { tid: tid as i32 }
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
                1.. if libc::WIFSTOPPED(status) => return Ok(Stop::of(status)),
                _ => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
            }
        }
    }

    /// Makes it stop soon.
    pub fn ask_to_stop(&self) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT, 0, 0)
    }

    /// Stops it just before it would run its next instruction. Signals that come first are delivered.
    pub fn interrupt(&self, is_stopped: bool) -> io::Result<Stop> {
        let mut signal = is_stopped.then_some(0);
        loop {
            self.ask_to_stop()?;
            signal.into_iter().try_for_each(|signal| self.resume(Resume::Freely, signal))?;
            signal = match self.wait(None)? {
                Some(Stop::Signal(signal)) => Some(signal),
                Some(Stop::SystemCall) | None => Some(0),
                Some(stop) => return Ok(stop),
            };
        }
    }

    /// With a signal to deliver, or 0.
    pub fn resume(&self, how: Resume, signal: i32) -> io::Result<()> {
        self.request(how as c_uint, 0, signal as usize)
    }

    /// epoll_wait and a few others fail at any stop, where the program expects that only of its own signals.
    pub fn hide_interruption(&self, registers: &mut user_regs_struct) -> io::Result<()> {
        let call = registers.orig_rax as i64;
        if call < 0
            || [libc::SYS_close, libc::SYS_connect].contains(&call)
            || registers.rax as i64 != -i64::from(libc::EINTR)
        {
            return Ok(());
        }
        registers.rax = RESTART_UNLESS_HANDLED as u64;
        self.set_registers(registers)
    }

    /// `si_code`, which says where the signal that it is about to get comes from.
    pub fn signal_code(&self) -> io::Result<i32> {
        // SAFETY: the structure is plain integers.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETSIGINFO, 0, &raw mut info as usize).map(|()| info.si_code)
    }

    /// The thread that it has spawned, or after an exec, the id that it had before.
    pub fn other_id(&self) -> io::Result<u32> {
        let mut id = 0u64;
        self.request(libc::PTRACE_GETEVENTMSG, 0, &raw mut id as usize).map(|()| id as u32)
    }

    /// Up to four, in the CPU's debug registers: they change no memory, and are this thread's alone.
    pub fn set_breakpoints(&self, addresses: &[u64]) -> io::Result<()> {
        let set = |number: usize, value: u64| {
            self.request(
                libc::PTRACE_POKEUSER,
                std::mem::offset_of!(libc::user, u_debugreg) + 8 * number,
                value as usize,
            )
        };
        set(7, 0)?;
        addresses.iter().enumerate().try_for_each(|(number, &address)| set(number, address))?;
        set(7, (0..addresses.len()).map(|number| 1 << (2 * number)).sum())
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
        let mut state = vec![0u8; MAX_XSTATE];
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
        let _ = self.resume(Resume::Untraced, 0);
    }
}
