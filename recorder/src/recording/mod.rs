//! One recording, from the launch of the program to the link.

mod attach;
mod clock;
mod code;
mod conclusion;
mod doctor;
mod drain;
mod files;
mod labels;
mod library;
mod output;
mod perf;
mod procfs;
mod program;
mod segment;
mod signals;
mod tracee;

use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memtrace_client::Server;

use crate::{FAILURE, Options, say};
use drain::{Drain, Profiler};
use library::Library;
use output::Destination;
use program::Program;
use segment::Segment;
use signals::Signals;

/// Well under the time in which the fastest thread fills its ring.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
const IDLE_PAUSE: Duration = Duration::from_millis(5);

/// What is being recorded.
trait Subject {
    fn is_over(&mut self) -> bool;
    /// Sleeps for at most `pause` or until `other` is readable, and deals with signals and ended processes.
    fn attend(&mut self, pause: Duration, other: RawFd);
}

pub fn run(options: Options) -> Result<ExitCode> {
    if options.doctor {
        return doctor::print(&options);
    }
    let uses_perf = options.cpu.is_some() || options.waits;
    ensure!(uses_perf || !options.no_heap, "--no-heap leaves nothing to record; add --cpu or --waits");
    if options.upload {
        Server::chosen(&options.destination.server)?;
    }
    let signals = Signals::take_over(&options.command)?;
    let session = uses_perf.then(|| perf::Session::new(options.cpu, options.waits)).transpose()?;
    session.iter().flat_map(perf::Session::shortfalls).for_each(|(_, message)| say(&message));
    let profiler = session.map(Profiler::new);
    match options.pid {
        Some(pid) => attach::run(pid, options, signals, profiler),
        None => launch(options, signals, profiler),
    }
}

fn launch(mut options: Options, signals: Signals, mut profiler: Option<Profiler>) -> Result<ExitCode> {
    let install = || library::check_glibc(&library::running_glibc()).and_then(|()| Library::install());
    let library = (!options.no_heap).then(install).transpose()?;
    let segment = Segment::create(&options)?;
    profiler.iter_mut().try_for_each(|profiler| profiler.session.follow_children())?;
    let mailbox = drain::Mailbox::open(segment.invitation())?;
    let destination = Destination::open(options.output.as_deref())?;
    let clock = clock::Clock::start(segment.pool());

    let (name, preload) = (&options.command[0], library.as_ref().map(|library| (library, segment.invitation())));
    let mut program = match Program::launch(&options.command, preload, signals) {
        Ok(program) => program,
        Err(error) => {
            destination.discard();
            say(&format!("cannot run {}: {error}", name.display()));
            return Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let (path, output) = destination.begin(name, program.pid());
    let words: Vec<_> = options.command.iter().map(|word| word.as_bytes()).collect();
    let mut drain = Drain::new(&segment, clock, mailbox, output, words.join(&0), profiler);
    if !options.no_heap {
        drain.expect(program.pid(), words[0]);
    }
    let limit = follow(&mut program, &mut drain, &options);
    let outcome = drain.finish(program.status(), limit);

    let is_sound = match options.upload {
        true => program.alongside(|| conclusion::conclude(&mut options, &outcome, &path)),
        false => conclusion::conclude(&mut options, &outcome, &path),
    };
    let status = program.wait().context("lost track of the program")?;
    Ok(if is_sound { imitate(status) } else { ExitCode::from(FAILURE) })
}

/// Drains until the subject is over, the file has failed or a limit is reached; returns the limit's flag.
fn follow(subject: &mut impl Subject, drain: &mut Drain, options: &Options) -> Option<&'static str> {
    let deadline = options.duration.map(|nanoseconds| Instant::now() + Duration::from_nanos(nanoseconds));
    let mut pause = BUSY_PAUSE;
    while !subject.is_over() && !drain.has_failed() {
        let load = drain.round();
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Some("--duration");
        }
        if options.max_size.is_some_and(|size| drain.file_bytes() >= size) {
            return Some("--max-size");
        }
        pause = match load {
            drain::Load::Idle => (pause + pause / 4).clamp(BUSY_PAUSE, IDLE_PAUSE),
            drain::Load::Busy => BUSY_PAUSE,
            drain::Load::Behind => Duration::ZERO,
        };
        subject.attend(pause.min(drain.longest_pause()), drain.mailbox());
    }
    None
}

/// Ends as the program did, so that a shell or a supervisor sees the same status.
fn imitate(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(0) as u8) };
    signals::die_of(signal);
    ExitCode::from(128 + signal as u8)
}
