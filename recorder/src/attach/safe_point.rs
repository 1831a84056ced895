//! Stops one thread at a point where it can call `dlopen`: outside the allocator and the loader, on a roomy stack.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use libc::user_regs_struct;
use memtrace_binaries::arch::HostRegisters;

use super::c_library::CLibrary;
use super::injection::Injection;
use super::permission;
use crate::code::{Atlas, Role, Space};
use crate::procfs::{self, Mapping};
use crate::tracee::{Stop, Tracee, is_restarting};

const PATIENCE: Duration = Duration::from_secs(10);
const STACK_NEEDED: u64 = 48 << 10;
const STACK_COPY_BYTES: usize = 64 << 10;
const ALLOCATORS: [&str; 5] = ["libjemalloc", "libmimalloc", "libtcmalloc", "libasan", "libtsan"];
/// An interrupt would make these return after part of their work.
#[rustfmt::skip]
const FRAGILE: [i64; 9] = [
    libc::SYS_write, libc::SYS_writev, libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg, libc::SYS_sendfile,
    libc::SYS_splice, libc::SYS_connect, libc::SYS_close,
];

struct Search {
    atlas: Atlas,
    space: Space,
    mappings: Vec<Mapping>,
    library: CLibrary,
}

/// The process's C library, and one of its threads, ready for calls.
pub fn enter(pid: u32) -> Result<(Injection, CLibrary)> {
    let (mut atlas, mappings) =
        (Atlas::default(), procfs::mappings(pid).map_err(|error| permission::explain(pid, &error))?);
    let space = atlas.space_of(&mappings);
    let library = CLibrary::find(pid, &atlas, &space)?;
    // Reading tables takes time, in which no thread should stand still.
    space.iter().for_each(|(_, region)| _ = atlas.codes[region.code].tables(pid));
    let (mut search, deadline) = (Search { atlas, space, mappings, library }, Instant::now() + PATIENCE);
    for round in 1.. {
        for tid in procfs::threads(pid) {
            match search.try_thread(pid, tid) {
                Ok(Some(tracee)) => return Ok((Injection::begin(tid, tracee, &search.library)?, search.library)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                    bail!("it is stopped; resume it with `kill -CONT {pid}`")
                }
                Err(error) if error.raw_os_error() == Some(libc::EPERM) && !is_ending(tid) => {
                    return Err(permission::explain(pid, &error));
                }
                Ok(None) | Err(_) => {}
            }
        }
        if procfs::is_gone(pid) || Instant::now() > deadline {
            break;
        }
        // An uneven pause, so that the stops do not keep step with a loop in the program.
        std::thread::sleep(Duration::from_micros(100 + round * 37 % 400));
        if round % 64 == 0 {
            search.mappings = procfs::mappings(pid)?;
            search.space = search.atlas.space_of(&search.mappings);
        }
    }
    Err(anyhow!("none of its threads came to a point where it could safely load a library; try again"))
}

fn is_ending(tid: u32) -> bool {
    procfs::status_field(tid, "State").is_none_or(|state| state.starts_with(['Z', 'X']))
}

impl Search {
    fn try_thread(&mut self, pid: u32, tid: u32) -> io::Result<Option<Tracee>> {
        let status = |name| procfs::status_field(tid, name).unwrap_or_default();
        let is_fragile = procfs::sleep(pid, tid).is_some_and(|sleep| FRAGILE.contains(&sleep.system_call));
        if is_fragile || status("State").starts_with(['D', 'Z', 'X']) {
            return Ok(None);
        }
        let tracee = Tracee::seize(tid)?;
        if tracee.interrupt(false)? == Stop::Suspended {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let mut registers = tracee.registers()?;
        tracee.hide_interruption(&mut registers)?;
        Ok((self.has_room(&registers) && self.holds_no_lock(pid, tid, &registers)).then_some(tracee))
    }

    /// A coroutine's stack may be tiny. A thread's own has its descriptor on top, and the first thread's grows.
    fn has_room(&self, registers: &user_regs_struct) -> bool {
        self.mappings.iter().find(|mapping| mapping.range.contains(&registers.rsp)).is_some_and(|stack| {
            let is_own = stack.range.contains(&registers.fs_base) && registers.rsp < registers.fs_base;
            stack.path == b"[stack]" || (is_own && registers.rsp - stack.range.start > STACK_NEEDED)
        })
    }

    fn holds_no_lock(&mut self, pid: u32, tid: u32, registers: &user_regs_struct) -> bool {
        let Some(leaf) = self.space.get(&registers.rip) else { return false };
        // The allocator never sleeps, except for one of its own locks: a plain FUTEX_WAIT.
        let is_plain_wait = registers.orig_rax as i64 == libc::SYS_futex
            && registers.rsi as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT;
        let is_idle = is_restarting(registers) && (!is_plain_wait || self.library.syscall.contains(&registers.rip));
        if leaf.code == self.library.code && !is_idle {
            return false;
        }
        let (start, stack) = (
            HostRegisters { ip: registers.rip, sp: registers.rsp, bp: registers.rbp },
            procfs::memory(tid, registers.rsp, STACK_COPY_BYTES),
        );
        let (frames, outcome) = self.atlas.unwind(pid, &self.space, start, &stack);
        let is_delicate = |address: &u64| {
            self.space.get(address).map(|region| &self.atlas.codes[region.code]).is_some_and(|code| {
                matches!(code.role, Role::Loader | Role::Preload)
                    || ALLOCATORS.iter().any(|name| code.name().starts_with(name))
            })
        };
        !outcome.is_in_signal_handler && !frames.iter().any(is_delicate)
    }
}
