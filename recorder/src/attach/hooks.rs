//! Gives a running process its pool, and switches the hooks on and off.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::patches::ProcessPlans;
use super::remote_process::{ATTACH_FUNCTION, RemoteProcess, find_attached_export, is_leftover_file};
use super::safe_point::{self, SafePoint};
use crate::clock;
use crate::injection::check_survives_injection;
use crate::module_cache::ModuleCache;
use crate::plans::Planner;
use crate::preload::pool::{HeapSettings, POOL_FILE_NAME, SharedPool};
use crate::preload::room;
use crate::procfs;

const BEGIN_FUNCTION: &str = "memtrace_begin";
const DETACH_FUNCTION: &str = "memtrace_detach";

/// A process that has been given hooks, and the pool into which it and its forks write.
pub struct HookedProcess {
    pub pid: u32,
    pub pool: SharedPool,
    /// No earlier attach had loaded the library there.
    pub is_library_new: bool,
    _lock: UnixDatagram,
}

/// A process that can take hooks, with one thread stopped. Dropping it leaves the process as it was.
pub struct PreparedProcess {
    pid: u32,
    page_budget: usize,
    /// They are listed before the stop, since a service can have very many descriptors.
    leftover_files: Vec<u32>,
    plans: ProcessPlans,
    planner: Planner,
    safe_point: SafePoint,
    lock: UnixDatagram,
}

impl PreparedProcess {
    /// `process_count` is the number of processes that are to get a pool each.
    pub fn stop(
        pid: u32,
        process_count: usize,
        planner: &Planner,
        modules: &mut ModuleCache,
        timeout: Duration,
    ) -> Result<Self> {
        let lock = lock_hooks(pid)?;
        check_survives_injection(pid)?;
        // A later attach maps its pool in place of the first.
        if !is_library_loaded(pid) {
            room::check_address_space(pid)?;
        }
        let page_budget = room::page_budget_for_attach(pid, process_count)?;
        let leftover_files = procfs::descriptors(pid).filter(|&descriptor| is_leftover_file(pid, descriptor)).collect();
        let plans = ProcessPlans::make(pid, planner, modules);
        let safe_point = safe_point::find(pid, modules, &plans.allocator_code, timeout)?;
        let is_static = safe_point.libc.glibc.is_none() && safe_point.libc.musl_debug_pointer.is_none();
        ensure!(
            !is_static || plans.has_patches,
            "it is a static program without a malloc in its symbols; install its debug file, or name the folder with \
             that in MEMTRACE_DEBUG_PATH"
        );
        Ok(Self { pid, page_budget, leftover_files, plans, planner: planner.clone(), safe_point, lock })
    }

    /// Loads the library, unless an earlier attach has done so, and gives it a new pool.
    pub fn install(self, settings: HeapSettings) -> Result<HookedProcess> {
        let Self { pid, page_budget, leftover_files, plans, planner, safe_point, lock } = self;
        let mut process = RemoteProcess::borrow_thread(pid, safe_point)?;
        process.close_leftover_files(&leftover_files)?;
        let known_function = find_attached_export(pid, ATTACH_FUNCTION);
        let attach_function = match known_function {
            Some(address) => address,
            None => process.load_library()?,
        };
        let mut created = None;
        let result = process.with_memory_file(POOL_FILE_NAME, |process, file, descriptor| {
            let pool = *created.insert(SharedPool::in_memory_file(&file, settings)?);
            pool.limit_pages(page_budget);
            pool.pool().control.allows_gaps.store(true, Relaxed);
            plans.publish(pool.pool(), &planner);
            // The process must know how to stamp its records before it writes the first.
            clock::choose_time_source(pool.pool());
            process.injection.call(attach_function, [descriptor, 0, 0])?;
            let has_joined = pool.pool().control.attached_at.load(Relaxed) != 0;
            ensure!(has_joined, "it has no address space left for the recorder's buffers");
            Ok(pool)
        });
        let RemoteProcess { injection, libc, .. } = process;
        drop(injection);
        let result = result.and_then(|pool| {
            let begin_function = find_attached_export(pid, BEGIN_FUNCTION).context("it has ended")?;
            plans.switch_on(pid, pool.pool(), &libc, begin_function).map(|()| pool)
        });
        if let Some(pool) = created.filter(|_| result.is_err()) {
            // Nobody will read it, so the process must not wait for room in it.
            pool.release();
        }
        Ok(HookedProcess { pid, pool: result?, is_library_new: known_function.is_none(), _lock: lock })
    }
}

/// The error for a process that the user has named.
pub fn explain_refusal(pid: u32, cause: &Error) -> Error {
    anyhow!(
        "cannot record the heap of process {pid}: {cause:#}\n--no-heap with --cpu, --waits or --page-faults leaves it out"
    )
}

/// Switches the hooks off. The library stays loaded.
pub fn remove(pid: u32, modules: &mut ModuleCache, timeout: Duration) -> Result<()> {
    if !is_library_loaded(pid) {
        return Ok(());
    }
    let mut process = RemoteProcess::borrow_thread(pid, safe_point::find(pid, modules, &Default::default(), timeout)?)?;
    // The function is looked up only now, since the process may have called exec meanwhile.
    if let Some(detach_function) = find_attached_export(pid, DETACH_FUNCTION) {
        process.injection.call(detach_function, [0; 3])?;
    }
    Ok(())
}

pub fn is_library_loaded(pid: u32) -> bool {
    find_attached_export(pid, DETACH_FUNCTION).is_some()
}

/// A process has only one set of hooks. The lock is a socket's name, which the kernel frees however the recorder ends.
fn lock_hooks(pid: u32) -> Result<UnixDatagram> {
    let name = format!("memtrace-attached-{}-{pid}", procfs::own_pid_namespace().unwrap_or(0));
    match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => bail!("another recorder has it; end that first"),
        result => result.context("the recorder cannot open a socket; check `ulimit -n`"),
    }
}
