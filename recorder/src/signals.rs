//! Passes on the signals that were meant for the program, exactly once.
//!
//! The program is in the recorder's process group, so it already gets what is sent to the group (Ctrl-C, `killpg`)
//! and must be given only what is sent to the recorder alone. The kernel does not say which a signal was, so a third
//! member of the group, the witness, is asked whether it got the signal too.

use std::ffi::{OsString, c_char, c_int};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use libc::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGXFSZ, sigset_t,
};

const INTERRUPTS: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// A signal to a group reaches its members one after the other.
const WITNESS_PATIENCE_NS: i64 = 20_000_000;

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's runtime starts ignoring SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: the runtime is about to do the same.
        SIGPIPE_WAS_IGNORED.store(unsafe { libc::signal(SIGPIPE, libc::SIG_IGN) } == libc::SIG_IGN, Relaxed);
    }
    note
};

/// The signal state that the recorder was started with, and that the program is to have.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: sigset_t,
    on_child: libc::sighandler_t,
}

impl Inherited {
    /// Safe between fork and exec.
    pub fn restore(&self) {
        // SAFETY: these only set default or ignoring actions, and the mask.
        unsafe {
            libc::signal(SIGPIPE, if SIGPIPE_WAS_IGNORED.load(Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL });
            libc::signal(SIGCHLD, self.on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &self.mask, null_mut());
        }
    }
}

pub struct Signal {
    pub number: c_int,
    pub sender: u32,
}

impl Signal {
    pub fn is_interrupt(&self) -> bool {
        INTERRUPTS.contains(&self.number)
    }
}

pub struct Signals {
    queue: File,
    witness: UnixStream,
    pub inherited: Inherited,
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeros are the empty set, and `sigaddset` checks its number.
    unsafe {
        let mut set = zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Takes a pending `signal`, waiting this long for one.
pub fn consume(signal: c_int, nanoseconds: i64) -> bool {
    // SAFETY: both arguments outlive the call.
    unsafe {
        libc::sigtimedwait(&set_of([signal]), null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: nanoseconds }) == signal
    }
}

impl Signals {
    /// Must come before any thread is started.
    pub fn take_over(command: &[OsString]) -> Result<Self> {
        let others = [SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCHLD];
        let handled = set_of(INTERRUPTS.into_iter().chain(others).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()));
        let mut mask = MaybeUninit::uninit();
        // SAFETY: `mask` is filled by the first call, and the new descriptor is ours.
        let (queue, inherited) = unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, &handled, mask.as_mut_ptr());
            // Over `ulimit -f`, a write must fail instead of ending the recorder.
            libc::sigprocmask(libc::SIG_BLOCK, &set_of([SIGXFSZ]), null_mut());
            let inherited = Inherited { mask: mask.assume_init(), on_child: libc::signal(SIGCHLD, libc::SIG_DFL) };
            let queue = libc::signalfd(-1, &handled, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            ((queue >= 0).then(|| File::from_raw_fd(queue)).ok_or_else(io::Error::last_os_error), inherited)
        };
        let witness = start_witness(command.len()).context("cannot start a helper process")?;
        Ok(Self { queue: queue.context("cannot receive signals")?, witness, inherited })
    }

    /// Sleeps for at most `pause`, or until `other` is readable. Returns whether a signal has come.
    pub fn wait(&self, pause: Duration, other: RawFd) -> bool {
        let mut watched =
            [self.queue.as_raw_fd(), other].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        let timeout = libc::timespec { tv_sec: pause.as_secs() as i64, tv_nsec: pause.subsec_nanos().into() };
        // SAFETY: the arguments outlive the call.
        unsafe { libc::ppoll(watched.as_mut_ptr(), watched.len() as u64, &timeout, null()) };
        watched[0].revents != 0
    }

    pub fn next(&mut self) -> Option<Signal> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        self.queue.read_exact(&mut bytes).ok()?;
        // SAFETY: the structure is plain integers.
        let info: libc::signalfd_siginfo = unsafe { std::mem::transmute(bytes) };
        Some(Signal { number: info.ssi_signo as c_int, sender: info.ssi_pid })
    }

    pub fn was_sent_to_group(&mut self, signal: c_int) -> bool {
        let mut answer = [0];
        let asked = self.witness.write_all(&[signal as u8]).and_then(|()| self.witness.read_exact(&mut answer));
        let was_seen = asked.is_ok() && answer == [1];
        if was_seen && signal < libc::SIGRTMIN() {
            // `timeout` signals its child and then the group; the program has had its one.
            consume(signal, 0);
        }
        was_seen
    }
}

fn start_witness(command_words: usize) -> io::Result<UnixStream> {
    let (ours, mut theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(Duration::from_secs(1)))?;
    let arguments: Vec<_> = std::env::args_os().collect();
    let own_bytes: usize = arguments[..arguments.len() - command_words].iter().map(|word| word.len() + 1).sum();
    // SAFETY: a fork of a process with one thread. Without an exit signal, the child is hidden from `waitpid`.
    match unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {}
        _ => return Ok(ours),
    }
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    // SAFETY: the child never returns. It writes within its own copy of the command line.
    unsafe {
        // `pkill` by the recorder's name must miss the witness, and by the program's command line hit it.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        program_invocation_name.write_bytes(b' ', own_bytes);
        // Holding a pipe open would keep its reader waiting.
        [0, 1, 2, ours.as_raw_fd()].into_iter().for_each(|descriptor| _ = libc::close(descriptor));
        let mut question = [0];
        while theirs.read_exact(&mut question).is_ok() {
            let _ = theirs.write_all(&[consume(question[0].into(), WITNESS_PATIENCE_NS).into()]);
        }
        libc::_exit(0)
    }
}

pub fn die_of(signal: c_int) {
    // SAFETY: the process is about to end. The program has left its own core dump, which ours must not replace.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0, null::<u8>());
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([signal]), null_mut());
        libc::raise(signal);
    }
}

/// The id and status of each child or tracee that has ended or stopped, and whether there are any left.
pub fn reap() -> (Vec<(u32, i32)>, bool) {
    let (mut reports, mut status) = (Vec::new(), 0);
    loop {
        // SAFETY: it writes within `status`.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            pid @ 1.. => reports.push((pid as u32, status)),
            result => return (reports, result == 0),
        }
    }
}
