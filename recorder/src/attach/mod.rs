//! A recording of a process that is running already.

mod c_library;
mod hooks;
mod injection;
pub mod permission;
mod safe_point;

use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use memtrace_model::names::printable;

use crate::cli::{FAILURE, Options};
use crate::clock::Clock;
use crate::console::say;
use crate::drain::{Drain, Mailbox, Profiler};
use crate::flow::Tracer;
use crate::output::Destination;
use crate::record::{Subject, follow};
use crate::segment::Segment;
use crate::signals::{self, Signals};
use crate::{conclusion, procfs};

const CHECK_INTERVAL: Duration = Duration::from_millis(10);

struct Target {
    pid: u32,
    signals: Signals,
    is_over: bool,
    checked: Instant,
}

impl Subject for Target {
    fn is_over(&mut self) -> bool {
        self.is_over
    }

    fn is_interrupted(&self) -> bool {
        self.is_over
    }

    fn reports(&mut self) -> Vec<(u32, i32)> {
        signals::reap().0
    }

    fn attend(&mut self, pause: Duration, other: RawFd) {
        if self.signals.wait(pause, other) {
            self.is_over |= std::iter::from_fn(|| self.signals.next()).any(|signal| signal.is_interrupt());
        }
        if self.checked.elapsed() > CHECK_INTERVAL {
            (self.is_over, self.checked) = (self.is_over || procfs::is_gone(self.pid), Instant::now());
        }
    }
}

/// A process has one set of hooks. The name is held for as long as a recorder uses them.
fn reserve(pid: u32) -> Result<UnixDatagram> {
    let name = format!("memtrace-attached-{}-{pid}", procfs::pid_namespace("self").unwrap_or(0));
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
        .map_err(|_| anyhow!("another recorder has it; end that first"))
}

/// Each thread takes several descriptors for each CPU.
fn allow_many_descriptors() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls read and write within `limit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
}

fn detach(pid: u32) {
    match hooks::remove(pid) {
        Err(error) if !procfs::is_gone(pid) => {
            say(&format!("process {pid} keeps its hooks, which now only pass calls on: {error:#}"));
        }
        _ => {}
    }
}

pub fn run(pid: u32, mut options: Options, signals: Signals, mut profiler: Option<Profiler>) -> Result<ExitCode> {
    let group = procfs::status_field(pid, "Tgid").filter(|_| !procfs::is_gone(pid));
    let group = group.with_context(|| format!("there is no process {pid}; `ps` and `pgrep` list the ids"))?;
    ensure!(group == pid.to_string(), "{pid} is a thread; its process is {group}");
    let name = procfs::thread_name(pid, pid).unwrap_or_default();
    let command = procfs::command_line(pid).unwrap_or_else(|| name.clone());
    allow_many_descriptors();

    let destination = Destination::open(options.output.as_deref())?;
    let (mut reservation, mut tracer) = (None, Tracer::new(&options));
    let mut begin = || {
        let segment = if !options.records_heap() {
            Segment::create(&options)?
        } else {
            let install =
                reserve(pid).and_then(|name| hooks::install(pid, &options).inspect(|_| reservation = Some(name)));
            install.map_err(|error| {
                anyhow!(
                    "cannot record the heap of process {pid}: {error:#}\n--no-heap with --cpu or --waits leaves it out"
                )
            })?
        };
        let clock = Clock::start(segment.pool());
        let followed = profiler.iter_mut().try_for_each(|profiler| profiler.session.follow_process(pid));
        let mut seize = || {
            tracer.iter_mut().try_for_each(|it| it.seize_process(pid).map_err(|error| permission::explain(pid, &error)))
        };
        match followed
            .and_then(|()| Mailbox::open(segment.session_info()))
            .and_then(|mailbox| seize().map(|()| mailbox))
        {
            Ok(mailbox) => Ok((segment, clock, mailbox)),
            Err(error) => {
                segment.release();
                reservation.iter().for_each(|_| detach(pid));
                Err(error)
            }
        }
    };
    let (segment, clock, mailbox) = match begin() {
        Ok(parts) => parts,
        Err(error) => {
            destination.discard();
            return Err(error);
        }
    };
    let (path, output) = destination.begin(OsStr::from_bytes(&name), pid);
    let mut drain = Drain::new(&segment, clock, mailbox, output, command, profiler);
    drain.attach(pid);
    say(&format!("recording {} ({pid}); Ctrl-C stops", printable(&String::from_utf8_lossy(&name))));

    let mut target = Target { pid, signals, is_over: false, checked: Instant::now() };
    let limit = follow(&mut target, &mut drain, tracer, &options);
    let outcome = drain.finish(None, limit);
    outcome.running.iter().for_each(|&pid| detach(pid));
    segment.release();
    drop(reservation);

    target.signals.inherited.restore();
    Ok(ExitCode::from(if conclusion::conclude(&mut options, &outcome, &path) { 0 } else { FAILURE }))
}
