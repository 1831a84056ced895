//! Waiting for children and tracees, and asking the kernel about other processes.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, test_kill_process, wait, waitpid};

/// A child or a tracee has ended, or a tracee has stopped.
#[derive(Clone, Copy)]
pub struct WaitEvent {
    pub tid: u32,
    pub status: ExitStatus,
}

/// What [`reap`] has found.
pub struct Reaped {
    pub events: Vec<WaitEvent>,
    /// Whether any child or tracee is left.
    pub has_children: bool,
}

fn to_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}

/// Collects the events of all children and tracees, without waiting for any.
pub fn reap() -> Reaped {
    let mut events = Vec::new();
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                let tid = pid.as_raw_nonzero().get() as u32;
                events.push(WaitEvent { tid, status: ExitStatus::from_raw(status.as_raw()) });
            }
            result => return Reaped { events, has_children: result.is_ok() },
        }
    }
}

/// The new status of one traced thread, if it has any.
pub fn poll_thread(tid: u32) -> io::Result<Option<ExitStatus>> {
    let options = WaitOptions::NOHANG | WaitOptions::from_bits_retain(libc::__WALL as u32);
    let change = waitpid(Some(to_pid(tid).ok_or(Errno::SRCH)?), options)?;
    Ok(change.map(|(_, status)| ExitStatus::from_raw(status.as_raw())))
}

/// Whether the process exists, whoever it belongs to.
pub fn exists(pid: u32) -> bool {
    to_pid(pid).is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}

pub fn is_in_own_process_group(pid: u32) -> bool {
    // A group whose leader is outside the PID namespace has the id 0, which rustix's `Pid` cannot hold.
    // SAFETY: neither call has a precondition.
    unsafe { libc::getpgid(pid as i32) == libc::getpgrp() }
}

/// Reads one word of another process's memory. An address that is not mapped there is the error EFAULT.
pub fn read_word(pid: u32, address: u64) -> io::Result<u64> {
    let mut word = 0u64;
    let local = libc::iovec { iov_base: (&raw mut word).cast(), iov_len: size_of::<u64>() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: size_of::<u64>() };
    // SAFETY: the call writes only within `word`.
    match unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) } {
        -1 => Err(io::Error::last_os_error()),
        8 => Ok(word),
        _ => Err(Errno::FAULT.into()),
    }
}
