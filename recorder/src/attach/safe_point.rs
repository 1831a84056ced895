//! Stops one thread of a process at a point where it can safely call `dlopen`.
//!
//! `dlopen` takes the locks of the loader and the allocator, and needs tens of KiB of stack. A thread that was stopped
//! while it held one of those locks would deadlock, or find the data behind it half changed. So the threads are
//! stopped one at a time, and each one's stack is unwound. A thread is taken if it has room on its stack, has no frame in
//! the loader or an allocator, and is either outside the C library or blocked in a system call. Any other thread is let
//! go at once, and the search goes round until one fits.
//!
//! In a signal handler, the code that the signal has interrupted must be safe too. Waiting for the handler to return is
//! no way out: PostgreSQL 15 forks its background processes in one, and they stay there for life.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rangemap::RangeSet;
use rustix::io::Errno;

use crate::arch::registers::Registers;
use crate::injection::{Glibc, Libc, has_room_on_stack, is_harmed_by_stop};
use crate::module_cache::{CachedModule, CodeMap, ModuleCache, ModuleKind};
use crate::module_names::ALLOCATOR_LIBRARIES;
use crate::os::system_calls;
use crate::procfs::{self, Mapping, TaskState};
use crate::tracee::{Stop, Tracee, permission};

pub const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The process's mappings are read again after this many rounds.
const ROUNDS_PER_REFRESH: u64 = 64;
const STACK_COPY_BYTES: usize = 64 << 10;

/// A stopped thread, and the C library of its process.
pub struct SafePoint {
    pub tracee: Tracee,
    pub libc: Libc,
}

/// What has come of trying one thread.
enum Attempt {
    Safe(Tracee),
    Unsafe,
    /// The process is stopped, as by Ctrl-Z, so none of its threads can run a call.
    ProcessSuspended,
}

struct Search<'a> {
    pid: u32,
    /// The code of the allocators that are linked in.
    allocator_code: &'a RangeSet<u64>,
    modules: &'a mut ModuleCache,
    code_map: CodeMap,
    mappings: Vec<Mapping>,
    libc: Libc,
}

pub fn find(
    pid: u32,
    modules: &mut ModuleCache,
    allocator_code: &RangeSet<u64>,
    timeout: Duration,
) -> Result<SafePoint> {
    let mut search = Search::new(pid, modules, allocator_code)?;
    let deadline = Instant::now() + timeout;
    for round in 1.. {
        for tid in procfs::threads(pid) {
            match search.try_thread(tid) {
                Ok(Attempt::Safe(tracee)) => {
                    search.check_is_same_program()?;
                    return Ok(SafePoint { tracee, libc: search.libc });
                }
                Ok(Attempt::ProcessSuspended) => bail!("it is stopped; resume it with `kill -CONT {pid}`"),
                Err(error) if is_refusal(&error, tid) => return Err(permission::explain(pid, &error)),
                Ok(Attempt::Unsafe) | Err(_) => {}
            }
        }
        if procfs::is_gone(pid) || Instant::now() > deadline {
            break;
        }
        search.check_is_same_program()?;
        // The pause is uneven, so that the stops do not keep step with a loop in the program.
        std::thread::sleep(Duration::from_micros(100 + round * 37 % 400));
        if round % ROUNDS_PER_REFRESH == 0 {
            search.refresh_mappings()?;
        }
    }
    bail!("none of its threads came to a point where it could safely load a library; try again")
}

/// The kernel gives the same error for a thread that is ending as for one that may not be traced.
fn is_refusal(error: &io::Error, tid: u32) -> bool {
    Errno::from_io_error(error) == Some(Errno::PERM) && procfs::task_state(tid) != TaskState::Ended
}

/// Whether code in this module may hold a lock that `dlopen` needs.
fn may_hold_lock(module: &CachedModule) -> bool {
    matches!(module.kind, ModuleKind::Loader | ModuleKind::Preload)
        || ALLOCATOR_LIBRARIES.iter().any(|name| module.file_name().starts_with(name))
}

impl<'a> Search<'a> {
    fn new(pid: u32, modules: &'a mut ModuleCache, allocator_code: &'a RangeSet<u64>) -> Result<Self> {
        let mappings = procfs::mappings(pid).map_err(|error| permission::explain(pid, &error))?;
        let code_map = modules.code_map(&mappings);
        let libc = Libc::find(pid, modules, &code_map)?;
        // Reading unwind tables takes time, in which no thread should stand still.
        for (_, placement) in code_map.iter().filter(|_| libc.glibc.is_some()) {
            modules[placement.module].unwind_tables(pid);
        }
        Ok(Self { pid, allocator_code, modules, code_map, mappings, libc })
    }

    fn check_is_same_program(&self) -> Result<()> {
        ensure!(self.libc.is_still_in(self.pid), "it has just ended or called exec; try again");
        Ok(())
    }

    fn refresh_mappings(&mut self) -> io::Result<()> {
        self.mappings = procfs::mappings(self.pid)?;
        self.code_map = self.modules.code_map(&self.mappings);
        Ok(())
    }

    fn try_thread(&mut self, tid: u32) -> io::Result<Attempt> {
        if is_harmed_by_stop(self.pid, tid)
            || matches!(procfs::task_state(tid), TaskState::Uninterruptible | TaskState::Ended)
        {
            return Ok(Attempt::Unsafe);
        }
        let tracee = Tracee::seize(tid)?;
        if tracee.interrupt()? == Stop::Suspended {
            return Ok(Attempt::ProcessSuspended);
        }
        let mut registers = tracee.registers()?;
        tracee.hide_interruption(&mut registers)?;
        let is_safe = has_room_on_stack(&self.mappings, &registers) && self.holds_no_lock(tid, &registers);
        Ok(if is_safe { Attempt::Safe(tracee) } else { Attempt::Unsafe })
    }

    fn holds_no_lock(&mut self, tid: u32, registers: &Registers) -> bool {
        // Without glibc, the recorder maps the library itself, which takes no lock.
        let Some(glibc) = &self.libc.glibc else { return true };
        let Some(innermost) = self.code_map.placement(registers.ip()) else { return false };
        if innermost.module == self.libc.module && !is_blocked_outside_malloc(glibc, registers) {
            return false;
        }
        let stack = procfs::memory(tid, registers.sp(), STACK_COPY_BYTES);
        let (frames, walk) =
            self.modules.unwind(self.pid, &self.code_map, registers.for_unwinding(), &stack, |_| false);
        let mut placements = frames.iter().filter_map(|&address| self.code_map.placement(address));
        let has_safe_handlers =
            !walk.is_in_signal_handler || (walk.is_complete && self.were_signals_safe(glibc, &frames));
        let is_in_allocator = frames.iter().any(|address| self.allocator_code.contains(address));
        has_safe_handlers
            && !is_in_allocator
            && !placements.any(|placement| may_hold_lock(&self.modules[placement.module]))
    }

    /// Whether each signal on the stack came outside the C library, or in a call of it that holds no lock.
    fn were_signals_safe(&self, glibc: &Glibc, frames: &[u64]) -> bool {
        let is_in_glibc = |address: &&u64| {
            self.code_map.placement(**address).is_some_and(|placement| placement.module == self.libc.module)
        };
        // A caller's address is one less than its return address.
        let is_signal_frame = |address: &u64| (*address..=address + 1).contains(&self.libc.sigreturn_stub);
        let interrupted_stacks: Vec<&[u64]> = frames.split(is_signal_frame).skip(1).collect();
        !interrupted_stacks.is_empty()
            && interrupted_stacks.iter().all(|stack| {
                let called_function = stack.iter().take_while(is_in_glibc).last();
                called_function.is_none_or(|address| glibc.signal_waits.iter().any(|code| code.contains(address)))
            })
    }
}

/// glibc's allocator blocks only for one of its own locks, with a plain `FUTEX_WAIT`. Language runtimes make that call
/// too, but through the function `syscall`.
fn is_blocked_outside_malloc(glibc: &Glibc, registers: &Registers) -> bool {
    let is_plain_wait = registers.system_call() == Some(system_calls::FUTEX)
        && registers.system_call_argument(1) as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT;
    registers.will_restart_system_call() && (!is_plain_wait || glibc.syscall.contains(&registers.ip()))
}
