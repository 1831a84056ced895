//! Stops one thread of a process at a point where it can safely call `dlopen`.
//!
//! `dlopen` takes the locks of the loader and the allocator, and needs tens of KiB of stack. A thread that was stopped
//! while it held one of those locks would deadlock, or find the data behind it half changed. So the threads are
//! stopped one at a time, and each one's stack is unwound. A thread is taken if it has room on its stack, is not in a
//! signal handler, has no frame in the loader or an allocator, and is either outside the C library or blocked in a
//! system call. Any other thread is let go at once, and the search goes round until one fits.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::io::Errno;

use super::glibc::Glibc;
use crate::arch::registers::Registers;
use crate::arch::system_calls;
use crate::module_cache::{CachedModule, CodeMap, ModuleCache, ModuleKind};
use crate::procfs::{self, Mapping, TaskState};
use crate::tracee::{Stop, Tracee, permission};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The process's mappings are read again after this many rounds.
const ROUNDS_PER_REFRESH: u64 = 64;
const MIN_FREE_STACK_BYTES: u64 = 48 << 10;
const STACK_COPY_BYTES: usize = 64 << 10;
const ALLOCATOR_LIBRARIES: [&str; 5] = ["libjemalloc", "libmimalloc", "libtcmalloc", "libasan", "libtsan"];

/// A stopped thread, and the C library of its process.
pub struct SafePoint {
    pub tracee: Tracee,
    pub glibc: Glibc,
}

/// What has come of trying one thread.
enum Attempt {
    Safe(Tracee),
    Unsafe,
    /// The process is stopped, as by Ctrl-Z, so none of its threads can run a call.
    ProcessSuspended,
}

struct Search {
    pid: u32,
    modules: ModuleCache,
    code_map: CodeMap,
    mappings: Vec<Mapping>,
    glibc: Glibc,
}

pub fn find(pid: u32) -> Result<SafePoint> {
    let mut search = Search::new(pid)?;
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    for round in 1.. {
        for tid in procfs::threads(pid) {
            match search.try_thread(tid) {
                Ok(Attempt::Safe(tracee)) => return Ok(SafePoint { tracee, glibc: search.glibc }),
                Ok(Attempt::ProcessSuspended) => bail!("it is stopped; resume it with `kill -CONT {pid}`"),
                Err(error) if is_refusal(&error, tid) => return Err(permission::explain(pid, &error)),
                Ok(Attempt::Unsafe) | Err(_) => {}
            }
        }
        if procfs::is_gone(pid) || Instant::now() > deadline {
            break;
        }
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

impl Search {
    fn new(pid: u32) -> Result<Self> {
        let mappings = procfs::mappings(pid).map_err(|error| permission::explain(pid, &error))?;
        let mut modules = ModuleCache::default();
        let code_map = modules.code_map(&mappings);
        let glibc = Glibc::find(pid, &modules, &code_map)?;
        // Reading unwind tables takes time, in which no thread should stand still.
        for (_, placement) in code_map.iter() {
            modules[placement.module].unwind_tables(pid);
        }
        Ok(Self { pid, modules, code_map, mappings, glibc })
    }

    fn refresh_mappings(&mut self) -> io::Result<()> {
        self.mappings = procfs::mappings(self.pid)?;
        self.code_map = self.modules.code_map(&self.mappings);
        Ok(())
    }

    fn try_thread(&mut self, tid: u32) -> io::Result<Attempt> {
        let blocked = procfs::blocked_thread(self.pid, tid);
        if blocked.is_some_and(|thread| system_calls::is_harmed_by_stop(thread.system_call))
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
        let is_safe = self.has_room_on_stack(&registers) && self.holds_no_lock(tid, &registers);
        Ok(if is_safe { Attempt::Safe(tracee) } else { Attempt::Unsafe })
    }

    /// A coroutine's stack may be tiny, so only a thread's own stack will do. That is recognised by the thread's
    /// descriptor on top of it. The first thread's stack grows on demand.
    fn has_room_on_stack(&self, registers: &Registers) -> bool {
        let (sp, descriptor) = (registers.sp(), registers.thread_pointer());
        let Some(stack) = self.mappings.iter().find(|mapping| mapping.range.contains(&sp)) else { return false };
        let is_own_stack = stack.range.contains(&descriptor) && sp < descriptor;
        stack.is_main_stack() || (is_own_stack && sp - stack.range.start > MIN_FREE_STACK_BYTES)
    }

    fn holds_no_lock(&mut self, tid: u32, registers: &Registers) -> bool {
        let Some(innermost) = self.code_map.placement(registers.ip()) else { return false };
        if innermost.module == self.glibc.module && !self.is_blocked_outside_malloc(registers) {
            return false;
        }
        let stack = procfs::memory(tid, registers.sp(), STACK_COPY_BYTES);
        let (frames, walk) = self.modules.unwind(self.pid, &self.code_map, registers.for_unwinding(), &stack);
        let mut placements = frames.iter().filter_map(|&address| self.code_map.placement(address));
        !walk.is_in_signal_handler && !placements.any(|placement| may_hold_lock(&self.modules[placement.module]))
    }

    /// glibc's allocator blocks only for one of its own locks, with a plain `FUTEX_WAIT`. Language runtimes make that
    /// call too, but through the function `syscall`.
    fn is_blocked_outside_malloc(&self, registers: &Registers) -> bool {
        let is_plain_wait = registers.system_call() == Some(system_calls::FUTEX)
            && registers.system_call_argument(1) as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT;
        registers.will_restart_system_call() && (!is_plain_wait || self.glibc.syscall.contains(&registers.ip()))
    }
}
