//! Receives the recorder's signals as events, and keeps the state that a launched program is to inherit.

mod inherited;
mod set;
mod witness;

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::time::Duration;

use anyhow::{Context, Result};
use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, SIGWINCH, SIGXFSZ};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

pub use inherited::InheritedSignals;
pub use set::SignalSet;
use witness::GroupWitness;

/// The signals that ask a process to end.
const INTERRUPTS: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// The other signals that are received, besides the real-time ones.
const OTHERS: [c_int; 6] = [SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCHLD, SIGURG];

/// A signal that the recorder has received.
pub struct Signal {
    pub number: c_int,
    pub sender: u32,
}

impl Signal {
    /// A blocked signal is queued even if it is ignored, so `nohup` must be honoured here.
    pub fn is_interrupt(&self) -> bool {
        INTERRUPTS.contains(&self.number) && !(self.number == SIGHUP && inherited::is_ignored(SIGHUP))
    }

    /// Sends the same signal to another process.
    pub fn forward_to(&self, pid: u32) {
        // rustix does not send real-time signals.
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(pid as i32, self.number) };
    }
}

/// The queue of the recorder's signals. They are blocked, and read from a signalfd.
pub struct Signals {
    queue: File,
    witness: GroupWitness,
    pub inherited: InheritedSignals,
    /// SIGURG has come. Services give their own meanings to the usual signals, and by default this one does nothing.
    pub is_cut_requested: bool,
}

impl Signals {
    /// `command_words` is the number of arguments, at the end of the recorder's, that are the program's command line.
    ///
    /// # Safety
    /// The process has only one thread, since this forks a child that goes on without an exec.
    pub unsafe fn take_over(command_words: usize) -> Result<Self> {
        let received = SignalSet::of(received_signals());
        let inherited = InheritedSignals::take(received.block());
        // Over `ulimit -f`, a write must fail instead of ending the recorder.
        SignalSet::of([SIGXFSZ]).block();
        let queue = open_queue(&received);
        // SAFETY: the caller vouches that there is one thread.
        let witness = unsafe { GroupWitness::start(command_words) }.context("cannot start a helper process")?;
        Ok(Self { queue: queue.context("cannot receive signals")?, witness, inherited, is_cut_requested: false })
    }

    /// Leaves SIGCHLD blocked but unread, for another thread to wait for.
    pub fn stop_receiving_sigchld(&mut self) -> Result<()> {
        let others = SignalSet::of(received_signals().filter(|&signal| signal != SIGCHLD));
        self.queue = open_queue(&others).context("cannot receive signals")?;
        Ok(())
    }

    /// Sleeps until a signal comes, `other` is readable or the time is over. Returns whether a signal has come.
    pub fn wait(&self, timeout: Duration, other: Option<BorrowedFd>) -> bool {
        let queue = self.queue.as_fd();
        let mut watched = [queue, other.unwrap_or(queue)].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
        !watched[0].revents().is_empty()
    }

    /// Takes the next signal from the queue, without waiting for one.
    pub fn receive(&mut self) -> Option<Signal> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        loop {
            self.queue.read_exact(&mut bytes).ok()?;
            // SAFETY: the structure is plain integers.
            let info: libc::signalfd_siginfo = unsafe { std::mem::transmute(bytes) };
            if info.ssi_signo as c_int != SIGURG {
                return Some(Signal { number: info.ssi_signo as c_int, sender: info.ssi_pid });
            }
            self.is_cut_requested = true;
        }
    }

    /// Whether a signal that was just received went to the recorder's whole process group.
    pub fn was_sent_to_group(&mut self, signal: &Signal) -> bool {
        let was_witnessed = self.witness.has_received(signal.number);
        if was_witnessed && signal.number < libc::SIGRTMIN() {
            // `timeout` signals its child and then the group. The program has had its one, so the second is dropped.
            SignalSet::of([signal.number]).take_pending(Duration::ZERO);
        }
        was_witnessed
    }
}

/// Puts off Ctrl-Z, for the calling thread and those that it starts. A thread that the recorder holds with ptrace would
/// stand still for as long as the recorder is suspended.
pub fn defer_suspension() {
    SignalSet::of([libc::SIGTSTP]).block();
}

/// Lets Ctrl-Z suspend the recorder again, also one that came meanwhile.
pub fn allow_suspension() {
    SignalSet::of([libc::SIGTSTP]).unblock();
}

fn received_signals() -> impl Iterator<Item = c_int> {
    INTERRUPTS.into_iter().chain(OTHERS).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

fn open_queue(signals: &SignalSet) -> io::Result<File> {
    // SAFETY: the set outlives the call.
    match unsafe { libc::signalfd(-1, signals.as_raw(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

/// Ends the recorder with a signal, unless that signal is ignored by default.
pub fn die_of(signal: c_int) {
    // The program has left its own core dump, which the recorder's must not replace.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: the default action runs no code of the process.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    SignalSet::of([signal]).unblock();
    // SAFETY: as above.
    unsafe { libc::raise(signal) };
}

/// Has the main loop look for ended children. Waiting for a traced thread may have taken the signal that told of one.
pub fn repeat_sigchld() {
    // SAFETY: the signal is blocked, and would be ignored otherwise.
    unsafe { libc::raise(libc::SIGCHLD) };
}
