//! Tells a signal that was sent to the process group from one that was sent to the recorder alone.
//!
//! A launched program must get each signal exactly once. It is in the recorder's process group, so it already gets
//! what is sent to the group (Ctrl-C, `killpg`), and only the other signals are forwarded. The kernel does not say
//! which kind a signal was, so a third member of the group, the witness, is asked whether it got the signal too.

use std::ffi::{c_char, c_int};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::set::SignalSet;

/// How long the witness waits for a signal, since one that is sent to a group reaches the members one by one.
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(20);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The recorder's connection to the witness, which ends when this is closed.
pub struct GroupWitness(UnixStream);

impl GroupWitness {
    /// The signals in question are already blocked, and the witness inherits that.
    ///
    /// # Safety
    /// The process has only one thread.
    pub unsafe fn start(command_words: usize) -> io::Result<Self> {
        let (recorder_end, witness_end) = UnixStream::pair()?;
        recorder_end.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let arguments: Vec<_> = std::env::args_os().collect();
        let recorder_arguments = &arguments[..arguments.len() - command_words];
        let recorder_bytes = recorder_arguments.iter().map(|word| word.len() + 1).sum();
        // Without an exit signal, the child is hidden from `waitpid`.
        // SAFETY: it is a fork of a process with one thread.
        match unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            _ => return Ok(Self(recorder_end)),
        }

        unsafe extern "C" {
            static program_invocation_name: *mut c_char;
        }
        // `pkill` by the recorder's name must miss the witness, and `pkill` by the program's command line must hit it.
        let _ = rustix::thread::set_name(c"signal-witness");
        // SAFETY: the child writes within its own copy of the command line.
        unsafe { program_invocation_name.write_bytes(b' ', recorder_bytes) };
        // Holding a pipe open would keep its reader waiting.
        for descriptor in [0, 1, 2, recorder_end.as_raw_fd()] {
            // SAFETY: the child never returns, so it neither uses nor closes these again.
            unsafe { libc::close(descriptor) };
        }
        answer_questions(witness_end)
    }

    pub fn has_received(&mut self, signal: c_int) -> bool {
        let mut answer = [0];
        let exchange = self.0.write_all(&[signal as u8]).and_then(|()| self.0.read_exact(&mut answer));
        exchange.is_ok() && answer == [1]
    }
}

/// The witness's whole life. Each question is a signal's number, and each answer is 1 or 0.
fn answer_questions(mut connection: UnixStream) -> ! {
    let mut signal = [0];
    while connection.read_exact(&mut signal).is_ok() {
        let has_received = SignalSet::of([signal[0].into()]).take_pending(DELIVERY_TIMEOUT);
        let _ = connection.write_all(&[has_received.into()]);
    }
    // SAFETY: it ends the process without running the recorder's exit handlers.
    unsafe { libc::_exit(0) }
}
