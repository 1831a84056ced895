//! Stops all threads of a process, each outside the allocator if it can be done.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Error, anyhow};
use rangemap::RangeSet;
use rustc_hash::FxHashSet;

use super::safety::is_harmed_by_stop;
use crate::arch::registers::Registers;
use crate::module_names::may_be_allocator;
use crate::os::process::WaitEvent;
use crate::os::system_calls;
use crate::procfs::{self, Mapping, TaskState};
use crate::tracee::{Resume, Stop, Tracee, is_thread_gone, permission};

const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// A thread that is stopped in the allocator runs on for a moment, at most this many times.
const MAX_NUDGES: usize = 40;
const NUDGE: Duration = Duration::from_micros(5);

/// Why a process could not be stopped. Each cause is the end of a sentence about the process.
pub enum StopError {
    /// Another try may work.
    Transient(Error),
    Permanent(Error),
    Ended,
}

pub struct StoppedThread {
    pub tracee: Tracee,
    pub registers: Registers,
}

/// Dropping it lets the threads go.
pub struct StoppedProcess {
    pub threads: Vec<StoppedThread>,
    /// It had been stopped already, as by Ctrl-Z.
    pub is_suspended: bool,
    pub since: Instant,
}

/// Stops a thread that the recorder has just taken or resumed. Returns whether its process is suspended.
pub fn interrupt(tracee: &Tracee) -> io::Result<(Registers, bool)> {
    tracee.request_stop()?;
    await_interrupt(tracee)
}

fn await_interrupt(tracee: &Tracee) -> io::Result<(Registers, bool)> {
    let stop = tracee.wait_for_interrupt(Some(Instant::now() + STOP_TIMEOUT))?;
    let mut registers = tracee.registers()?;
    tracee.hide_interruption(&mut registers)?;
    Ok((registers, stop == Stop::Suspended))
}

/// Lets a thread go that has stopped only after the recorder gave up on it.
pub fn release_stray_thread(event: WaitEvent) {
    let Some(stop) = Stop::from_status(event.status) else { return };
    let tracee = Tracee::inherited(event.tid);
    if let Stop::Signal(signal) = stop {
        let _ = tracee.resume(Resume::Detach, Some(signal));
    } else if let Ok(mut registers) = tracee.registers() {
        let _ = tracee.hide_interruption(&mut registers);
    }
}

fn is_busy(pid: u32, tid: u32, is_exiting: bool) -> bool {
    procfs::task_state(tid) == TaskState::Uninterruptible || (!is_exiting && is_harmed_by_stop(pid, tid))
}

impl StoppedProcess {
    /// A process that is exiting has nothing to lose by a system call that is cut short.
    pub fn stop(pid: u32, mappings: &[Mapping], is_exiting: bool) -> Result<Self, StopError> {
        // All are asked, so that idle readers are watched at the same time.
        if let Some(tid) = procfs::threads(pid).into_iter().filter(|&tid| is_busy(pid, tid, is_exiting)).min() {
            return Err(StopError::Transient(anyhow!(
                "its thread {tid} is in a system call that a stop would disturb"
            )));
        }
        let allocators = mappings.iter().filter(|mapping| mapping.is_code && may_be_allocator(&mapping.path));
        let allocator_code = allocators.map(|mapping| mapping.range.clone()).collect();
        let mut stopped = Self { threads: Vec::new(), is_suspended: false, since: Instant::now() };
        let mut known = FxHashSet::default();
        // Until it stands still, any thread may start another.
        loop {
            let new: Vec<_> = procfs::threads(pid).into_iter().filter(|&tid| known.insert(tid)).collect();
            if new.is_empty() {
                return if stopped.threads.is_empty() { Err(StopError::Ended) } else { Ok(stopped) };
            }
            stopped.add_threads(pid, &new, &allocator_code)?;
        }
    }

    /// Leaves out the threads that a stop would disturb.
    pub fn stop_what_can_be(pid: u32) -> Result<Self, StopError> {
        let mut stopped = Self { threads: Vec::new(), is_suspended: false, since: Instant::now() };
        let tids: Vec<_> = procfs::threads(pid).into_iter().filter(|&tid| !is_busy(pid, tid, false)).collect();
        stopped.add_threads(pid, &tids, &RangeSet::new()).map(|()| stopped)
    }

    fn add_threads(&mut self, pid: u32, tids: &[u32], allocator_code: &RangeSet<u64>) -> Result<(), StopError> {
        let mut obstacle = None;
        let mut tracees = Vec::new();
        for &tid in tids {
            match Tracee::seize_without_reaping(tid).and_then(|tracee| tracee.request_stop().map(|()| tracee)) {
                Ok(tracee) => tracees.push(tracee),
                Err(_) if procfs::task_state(tid) == TaskState::Ended => {}
                // The installer's thread may be tracing it just now, so another try may work.
                Err(error) => obstacle = Some(StopError::Transient(permission::explain(pid, &error))),
            }
        }
        for tracee in tracees {
            match self.settle(&tracee, allocator_code) {
                Ok(registers) => self.threads.push(StoppedThread { tracee, registers }),
                Err(error) if is_thread_gone(&error) => {}
                Err(error) => {
                    obstacle = Some(StopError::Permanent(anyhow!("one of its threads did not stop ({error})")))
                }
            }
        }
        obstacle.map_or(Ok(()), Err)
    }

    /// In the middle of malloc, the heap may not be fit to walk, and a block may be half moved.
    fn settle(&mut self, tracee: &Tracee, allocator_code: &RangeSet<u64>) -> io::Result<Registers> {
        let (mut registers, mut is_suspended) = await_interrupt(tracee)?;
        for _ in 0..MAX_NUDGES {
            let is_working = registers.system_call().is_none_or(system_calls::is_used_by_allocators);
            if is_suspended || !is_working || !allocator_code.contains(&registers.ip()) {
                break;
            }
            tracee.resume(Resume::Continue, None)?;
            std::thread::sleep(NUDGE);
            (registers, is_suspended) = interrupt(tracee)?;
        }
        self.is_suspended |= is_suspended;
        Ok(registers)
    }
}
