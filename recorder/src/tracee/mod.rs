//! One thread under ptrace.

pub mod permission;
mod rseq;
mod timeouts;

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::arch::breakpoints;
use crate::arch::registers::{Registers, StateBeforeStop, VectorRegisters};
use crate::os::signals::SignalSet;
use crate::os::{process, ptrace};

/// How long to wait for a SIGCHLD before the thread and the deadline are checked again. The first pause is short,
/// because the drain takes the signal too while it records control flow with ptrace.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The bit that `PTRACE_O_TRACESYSGOOD` adds to the SIGTRAP of a stop at a system call.
const SYSTEM_CALL_BIT: c_int = 0x80;

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The recorder has asked for it.
    Interrupted,
    /// Its whole process was stopped, as by Ctrl-Z.
    Suspended,
    /// It is entering or leaving a system call.
    SystemCall,
    /// It has started a new program.
    Exec,
    /// It has made a thread or a process, which is traced too.
    Spawned,
    /// It is about to get this signal.
    Signal(c_int),
}

impl Stop {
    /// `None` if the thread has ended.
    pub fn from_status(status: ExitStatus) -> Option<Self> {
        let event = status.into_raw() >> 16;
        Some(match (event, status.stopped_signal()?) {
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Self::Suspended,
            (libc::PTRACE_EVENT_EXEC, _) => Self::Exec,
            (1.., _) => Self::Spawned,
            (_, signal) if signal == libc::SIGTRAP | SYSTEM_CALL_BIT => Self::SystemCall,
            (_, signal) => Self::Signal(signal),
        })
    }
}

/// How a stopped thread goes on.
#[derive(Clone, Copy, PartialEq)]
pub enum Resume {
    Continue,
    SingleStep,
    /// To the next entry to a system call, or exit from one.
    ToSystemCall,
    /// It stays suspended until its process is continued.
    Listen,
    Detach,
}

/// The requests that take no pointer, which is what makes [`Tracee::send`] safe.
enum Command {
    Seize { options: c_int },
    SetOptions { options: c_int },
    Interrupt,
    Resume { how: Resume, signal: Option<c_int> },
}

/// Dropping it lets a stopped thread go. So does the end of the recorder.
pub struct Tracee {
    tid: u32,
    /// Whether waiting for it also collects its end.
    reaps: bool,
    before_stop: Cell<StateBeforeStop>,
}

impl Tracee {
    /// Takes a thread, which goes on running.
    pub fn seize(tid: u32) -> io::Result<Self> {
        Self::seize_with(tid, libc::PTRACE_O_TRACESYSGOOD)
    }

    /// Like [`Self::seize`], but leaves the thread's end to the recorder's main loop, which may need its exit status.
    pub fn seize_without_reaping(tid: u32) -> io::Result<Self> {
        let mut tracee = Self::seize(tid)?;
        tracee.reaps = false;
        Ok(tracee)
    }

    /// Takes a thread, and all threads and processes that it starts.
    pub fn seize_with_descendants(tid: u32) -> io::Result<Self> {
        let spawns = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        Self::seize_with(tid, spawns | libc::PTRACE_O_TRACEEXEC)
    }

    /// Takes a thread that is about to call exec, or to make a child that does. Its end is left to the main loop.
    pub fn seize_until_exec(tid: u32) -> io::Result<Self> {
        let events = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACEEXEC;
        let mut tracee = Self::seize_with(tid, events | libc::PTRACE_O_TRACESYSGOOD)?;
        tracee.reaps = false;
        Ok(tracee)
    }

    fn seize_with(tid: u32, options: c_int) -> io::Result<Self> {
        let tracee = Self::inherited(tid);
        tracee.send(Command::Seize { options })?;
        Ok(tracee)
    }

    /// A thread that is traced already, because a tracee has started it.
    pub fn inherited(tid: u32) -> Self {
        Self { tid, reaps: true, before_stop: Cell::default() }
    }

    pub fn inherited_without_reaping(tid: u32) -> Self {
        Self { tid, reaps: false, before_stop: Cell::default() }
    }

    pub fn tid(&self) -> u32 {
        self.tid
    }

    fn send(&self, command: Command) -> io::Result<()> {
        let (request, number): (c_uint, c_int) = match command {
            Command::Seize { options } => (libc::PTRACE_SEIZE, options),
            Command::SetOptions { options } => (libc::PTRACE_SETOPTIONS, options),
            Command::Interrupt => (libc::PTRACE_INTERRUPT, 0),
            Command::Resume { how, signal } => {
                let request = match how {
                    Resume::Continue => libc::PTRACE_CONT,
                    Resume::SingleStep => libc::PTRACE_SINGLESTEP,
                    Resume::ToSystemCall => libc::PTRACE_SYSCALL,
                    Resume::Listen => libc::PTRACE_LISTEN,
                    Resume::Detach => libc::PTRACE_DETACH,
                };
                (request, signal.unwrap_or(0))
            }
        };
        // SAFETY: none of these requests takes a pointer.
        unsafe { ptrace::request(self.tid, request, 0, ptrace::number(number as usize)) }
    }

    /// Lets the thread make any system call while it is traced. That takes CAP_SYS_ADMIN.
    pub fn suspend_seccomp(&self) -> io::Result<()> {
        self.send(Command::SetOptions { options: libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_SUSPEND_SECCOMP })
    }

    /// Has it killed if the recorder ends while it is traced. Seccomp stays suspended, if it can be.
    pub fn die_with_recorder(&self) -> io::Result<()> {
        self.set_options_and_try_to_suspend_seccomp(libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL)
    }

    /// Has the children that it makes without an exit signal traced too. Seccomp stays suspended, if it can be.
    pub fn follow_clones(&self) -> io::Result<()> {
        self.set_options_and_try_to_suspend_seccomp(libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACECLONE)
    }

    fn set_options_and_try_to_suspend_seccomp(&self, options: c_int) -> io::Result<()> {
        self.send(Command::SetOptions { options: options | libc::PTRACE_O_SUSPEND_SECCOMP })
            .or_else(|_| self.send(Command::SetOptions { options }))
    }

    /// Lets a stopped thread go on, and delivers `signal` to it.
    pub fn resume(&self, how: Resume, signal: Option<c_int>) -> io::Result<()> {
        self.send(Command::Resume { how, signal })
    }

    /// Makes the thread stop soon.
    pub fn request_stop(&self) -> io::Result<()> {
        self.before_stop.set(StateBeforeStop::read(self.tid));
        self.send(Command::Interrupt)
    }

    /// Waits for the next stop, or gives `None` at the deadline. A thread that has ended is the error ESRCH.
    pub fn wait(&self, deadline: Option<Instant>) -> io::Result<Option<Stop>> {
        let mut interval = MIN_POLL_INTERVAL;
        loop {
            let poll = if self.reaps { process::poll_thread } else { process::poll_stop };
            if let Some(status) = poll(self.tid).map_err(|_| Errno::SRCH)? {
                return Ok(Some(Stop::from_status(status).ok_or(Errno::SRCH)?));
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Ok(None);
            }
            SignalSet::of([libc::SIGCHLD]).take_pending(interval);
            interval = MAX_POLL_INTERVAL.min(interval * 2);
        }
    }

    /// Stops a running thread just before its next instruction. Signals that come first are delivered.
    pub fn interrupt(&self) -> io::Result<Stop> {
        self.request_stop()?;
        self.wait_for_interrupt(None)
    }

    /// Takes a thread from any other stop to one like that of [`Self::interrupt`], without running an instruction.
    pub fn interrupt_from_stop(&self) -> io::Result<Stop> {
        self.request_stop()?;
        self.resume(Resume::Continue, None)?;
        self.wait_for_interrupt(None)
    }

    /// Waits for the stop that has been requested. Signals that come first are delivered.
    pub fn wait_for_interrupt(&self, deadline: Option<Instant>) -> io::Result<Stop> {
        loop {
            let signal = match self.wait(deadline)? {
                None => return Err(io::ErrorKind::TimedOut.into()),
                Some(Stop::Signal(signal)) => Some(signal),
                Some(Stop::SystemCall) => None,
                Some(stop) => return Ok(stop),
            };
            // Any stop cancels the request.
            self.request_stop()?;
            self.resume(Resume::Continue, signal)?;
        }
    }

    /// Makes the thread repeat a system call that this stop has cut short. `epoll_wait` and a few others fail with
    /// EINTR at any stop, while the program expects that only of its own signals.
    pub fn hide_interruption(&self, registers: &mut Registers) -> io::Result<()> {
        let interrupted = *registers;
        let is_repeated = registers.restart_interrupted_system_call();
        if let Some(result) = timeouts::note_stop(self.tid, is_repeated.then_some(registers)) {
            *registers = interrupted.with_system_call_result(result);
        }
        if is_repeated { self.set_registers(registers) } else { Ok(()) }
    }

    /// The registers with which the kernel would let the thread go on, for a caller that runs other code on it first.
    pub fn registers_after_preemption(&self) -> io::Result<Registers> {
        let registers = self.registers()?;
        Ok(rseq::abort_address(self.tid, registers.ip()).map_or(registers, |address| registers.at(address)))
    }

    /// The `si_code` of the signal that the thread is about to get, which says where it comes from.
    pub fn signal_code(&self) -> io::Result<c_int> {
        // SAFETY: the structure is plain integers.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        // SAFETY: the request fills in a `siginfo_t`.
        unsafe { ptrace::request(self.tid, libc::PTRACE_GETSIGINFO, 0, (&raw mut info).cast()) }?;
        Ok(info.si_code)
    }

    /// At [`Stop::Spawned`], the new thread. At [`Stop::Exec`], the id that this thread had before.
    pub fn event_tid(&self) -> io::Result<u32> {
        let mut message: libc::c_ulong = 0;
        // SAFETY: the request fills in an `unsigned long`.
        unsafe { ptrace::request(self.tid, libc::PTRACE_GETEVENTMSG, 0, (&raw mut message).cast()) }?;
        Ok(message as u32)
    }

    /// Bit 0 is signal 1.
    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the request fills in as many bytes as its address says.
        unsafe { ptrace::request(self.tid, libc::PTRACE_GETSIGMASK, size_of::<u64>(), (&raw mut mask).cast()) }?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mut mask: u64) -> io::Result<()> {
        // SAFETY: the request reads as many bytes as its address says.
        unsafe { ptrace::request(self.tid, libc::PTRACE_SETSIGMASK, size_of::<u64>(), (&raw mut mask).cast()) }
    }

    pub fn registers(&self) -> io::Result<Registers> {
        Registers::read(self.tid, self.before_stop.get())
    }

    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        registers.write(self.tid)
    }

    pub fn vector_registers(&self) -> io::Result<VectorRegisters> {
        VectorRegisters::read(self.tid)
    }

    pub fn set_vector_registers(&self, registers: &VectorRegisters) -> io::Result<()> {
        registers.write(self.tid)
    }

    /// Replaces the thread's hardware breakpoints.
    pub fn set_breakpoints(&self, addresses: &[u64]) -> io::Result<()> {
        breakpoints::set(self.tid, addresses)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        timeouts::note_release(self.tid);
        let _ = self.resume(Resume::Detach, None);
    }
}

/// Whether an error of ptrace means that the thread has ended.
pub fn is_thread_gone(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::SRCH)
}
