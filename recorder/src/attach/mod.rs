//! Records a process that is running already, and then leaves it as it was.
//!
//! To record its heap, the recorder borrows one of its threads. [`safe_point`] finds a thread that can call `dlopen`,
//! [`injection`] makes calls on that thread in a way that survives the recorder's death, and [`hooks`] uses those calls
//! to load the preload library and give it the pool. The library then redirects the allocator's entry points. Detaching
//! takes the same way. CPU samples, waits and control flow need none of this.

mod glibc;
mod hooks;
mod injection;
mod process;
mod safe_point;

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use memtrace_model::names::printable;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cli::{FAILURE, Options};
use crate::clock::{self, Clock};
use crate::console::say;
use crate::os::signals::Signals;
use crate::preload::pool::{HeapSettings, SharedPool};
use crate::procfs::{self, Procfs, Status};
use crate::recording::{self, Drain, Inputs, KernelSources};
use crate::report;
use crate::sources::socket::SocketSource;
use crate::trace::TraceFile;
use crate::tracee::permission;
use process::AttachedProcess;

pub fn run(pid: u32, mut options: Options, signals: Signals, kernel: KernelSources) -> Result<ExitCode> {
    check_is_process(pid)?;
    let name = procfs::thread_name(pid, pid).unwrap_or_default();
    let command = procfs::command_line(pid).unwrap_or_else(|| name.clone());
    raise_descriptor_limit();

    let file = TraceFile::open(options.output.as_deref())?;
    let (attachment, inputs) = match Attachment::begin(pid, &options, kernel) {
        Ok(attached) => attached,
        Err(error) => {
            file.discard();
            return Err(error);
        }
    };
    let (path, sink) = file.begin(OsStr::from_bytes(&name), pid);
    let mut drain = Drain::new(inputs, sink, command);
    drain.attach(pid);
    say(&format!("recording {} ({pid}); Ctrl-C stops", printable(&String::from_utf8_lossy(&name))));

    let inherited_signals = signals.inherited;
    let mut process = AttachedProcess::new(pid, signals);
    let outcome = recording::record(&mut process, drain, &options);
    attachment.end(&outcome.running_pids);

    // From here on, Ctrl-C ends the recorder as it would any program.
    inherited_signals.restore();
    let is_delivered = report::deliver(&outcome.trace, &path, &mut options);
    Ok(if is_delivered { ExitCode::SUCCESS } else { ExitCode::from(FAILURE) })
}

fn check_is_process(pid: u32) -> Result<()> {
    let status = Status::of(pid).filter(|status| !status.has_process_ended());
    let owner = status.and_then(|status| status.pid());
    let owner = owner.with_context(|| format!("there is no process {pid}; `ps` and `pgrep` list the ids"))?;
    ensure!(owner == pid, "{pid} is a thread; its process is {owner}");
    Ok(())
}

/// perf takes several descriptors for each thread and CPU.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// What must be undone at the end of the recording.
struct Attachment {
    pool: SharedPool,
    /// It is held for as long as the hooks are in use, and so only if the heap is recorded.
    hooks_lock: Option<UnixDatagram>,
}

impl Attachment {
    fn begin(pid: u32, options: &Options, kernel: KernelSources) -> Result<(Self, Inputs)> {
        let settings = HeapSettings::from(options);
        let attachment = if options.records_heap() {
            Self::install_hooks(pid, settings).map_err(|error| {
                anyhow!(
                    "cannot record the heap of process {pid}: {error:#}\n--no-heap with --cpu or --waits leaves it out"
                )
            })?
        } else {
            Self { pool: SharedPool::create(settings)?, hooks_lock: None }
        };
        match attachment.open_inputs(pid, kernel) {
            Ok(inputs) => Ok((attachment, inputs)),
            Err(error) => {
                // The pool is closed first. Nobody reads it, so threads could be waiting for room in it.
                attachment.pool.release();
                if attachment.hooks_lock.is_some() {
                    remove_hooks(pid);
                }
                Err(error)
            }
        }
    }

    fn install_hooks(pid: u32, settings: HeapSettings) -> Result<Self> {
        let lock = lock_hooks(pid)?;
        Ok(Self { pool: hooks::install(pid, settings)?, hooks_lock: Some(lock) })
    }

    fn open_inputs(&self, pid: u32, mut kernel: KernelSources) -> Result<Inputs> {
        let pool = self.pool.pool();
        let clock = Clock::start(clock::choose_time_source(pool));
        if let Some(perf) = &mut kernel.perf {
            perf.session.follow_process(pid)?;
        }
        let socket = SocketSource::open(self.pool.session_info())?;
        if let Some(ptrace) = &mut kernel.ptrace {
            ptrace.seize_process(pid).map_err(|error| permission::explain(pid, &error))?;
        }
        Ok(Inputs { pool, socket, kernel, clock, inspector: Rc::new(Procfs::new()) })
    }

    /// `hooked_pids` are the process and those of its forks that still run.
    fn end(self, hooked_pids: &[u32]) {
        for &pid in hooked_pids {
            remove_hooks(pid);
        }
        self.pool.release();
    }
}

/// A process has only one set of hooks. The lock is a socket's name, which the kernel frees however the recorder ends.
fn lock_hooks(pid: u32) -> Result<UnixDatagram> {
    let name = format!("memtrace-attached-{}-{pid}", procfs::own_pid_namespace().unwrap_or(0));
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
        .map_err(|_| anyhow!("another recorder has it; end that first"))
}

fn remove_hooks(pid: u32) {
    if let Err(error) = hooks::remove(pid)
        && !procfs::is_gone(pid)
    {
        say(&format!("process {pid} keeps its hooks, which now only pass calls on: {error:#}"));
    }
}
