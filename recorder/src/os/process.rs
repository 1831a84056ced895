//! Waiting for children and tracees, and asking the kernel about other processes.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::io::Errno;
use rustix::process::{
    Pid, Resource, Rlimit, WaitId, WaitIdOptions, WaitOptions, getrlimit, setrlimit, test_kill_process, wait, waitid,
    waitpid,
};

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

/// The address of a thread's list of robust mutexes, which the C library keeps in the thread's descriptor.
pub fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut length) = (0u64, 0usize);
    // SAFETY: the call stores one pointer and one size. rustix has no wrapper for it.
    let result = unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut length) };
    (result == 0).then_some(head)
}

fn to_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}

/// Collects the events of all children and tracees, without waiting for any.
pub fn reap() -> Reaped {
    reap_with(WaitOptions::NOHANG)
}

/// Like [`reap`], but leaves alone the tracees of the recorder's other threads.
pub fn reap_own_tracees() -> Vec<WaitEvent> {
    reap_with(WaitOptions::NOHANG | WaitOptions::from_bits_retain(libc::__WNOTHREAD as u32)).events
}

fn reap_with(options: WaitOptions) -> Reaped {
    let mut events = Vec::new();
    loop {
        match wait(options) {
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

/// Like [`poll_thread`], but a thread that has ended is an error, and stays to be reaped.
pub fn poll_stop(tid: u32) -> io::Result<Option<ExitStatus>> {
    const STOPPED: i32 = 0x7f;
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
    let change = waitid(WaitId::Pid(to_pid(tid).ok_or(Errno::SRCH)?), options)?;
    let code = change.and_then(|status| status.trapping_signal());
    Ok(code.map(|code| ExitStatus::from_raw(code << 8 | STOPPED)))
}

/// Whether the process exists, whoever it belongs to.
pub fn exists(pid: u32) -> bool {
    to_pid(pid).is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}

/// Each recorded process takes a descriptor, and perf takes several for each thread and CPU.
pub fn raise_descriptor_limit() -> InheritedDescriptorLimit {
    let inherited = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: inherited.maximum, ..inherited });
    InheritedDescriptorLimit(inherited)
}

/// The limit that the recorder was started with. A program that uses `select` must not get a higher one.
#[derive(Clone, Copy)]
pub struct InheritedDescriptorLimit(Rlimit);

impl InheritedDescriptorLimit {
    /// It is async-signal-safe.
    pub fn restore(self) -> io::Result<()> {
        Ok(setrlimit(Resource::Nofile, self.0)?)
    }
}

pub fn is_in_recorders_process_group(pid: u32) -> bool {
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
