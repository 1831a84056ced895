//! One recording, from the launch of the program to the link.

use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memtrace_client::Server;

use crate::cli::{FAILURE, FlowMode, Options};
use crate::console::say;
use crate::drain::{Drain, Profiler};
use crate::flow::Tracer;
use crate::library::Library;
use crate::output::Destination;
use crate::program::Program;
use crate::segment::Segment;
use crate::signals::Signals;
use crate::{attach, clock, conclusion, doctor, drain, library, perf, signals};

/// Well under the time in which the fastest thread fills its ring.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
const IDLE_PAUSE: Duration = Duration::from_millis(5);

/// What is being recorded.
pub trait Subject {
    fn is_over(&mut self) -> bool;
    fn is_interrupted(&self) -> bool;
    /// What `waitpid` has said since the last call.
    fn reports(&mut self) -> Vec<(u32, i32)>;
    /// Sleeps for at most `pause` or until `other` is readable, and deals with signals and ended processes.
    fn attend(&mut self, pause: Duration, other: RawFd);
}

pub fn run(options: Options) -> Result<ExitCode> {
    if options.doctor {
        return doctor::print(&options);
    }
    options.validate()?;
    let find =
        || perf::IntelPt::find(perf::DEVICES.as_ref(), options.flow_buffer.unwrap_or(4 << 20), options.flow_stream);
    let intel_pt = (options.flow == Some(FlowMode::Pt)).then(find).transpose()?;
    let uses_perf = options.cpu.is_some() || options.waits || intel_pt.is_some();
    if options.upload {
        Server::chosen(&options.destination.place.server)?;
    } else if !options.destination.labels.is_empty() || options.destination.sources.is_some() {
        say("warning: --label and --sources have no effect without --upload");
    }
    let signals = Signals::take_over(&options.command)?;
    let session = uses_perf.then(|| perf::Session::new(options.cpu, options.waits, intel_pt)).transpose()?;
    session.iter().flat_map(perf::Session::limitations).for_each(|(_, message)| say(&message));
    let profiler = session.map(Profiler::new);
    match options.pid {
        Some(pid) => attach::run(pid, options, signals, profiler),
        None => launch(options, signals, profiler),
    }
}

fn launch(mut options: Options, signals: Signals, mut profiler: Option<Profiler>) -> Result<ExitCode> {
    let install = || library::check_glibc(&library::running_glibc()).and_then(|()| Library::install());
    let library = options.records_heap().then(install).transpose()?;
    let segment = Segment::create(&options)?;
    let mailbox = drain::Mailbox::open(segment.session_info())?;
    let destination = Destination::open(options.output.as_deref())?;
    let clock = clock::Clock::start(segment.pool());

    let (name, preload) = (&options.command[0], library.as_ref().map(|library| (library, segment.session_info())));
    let mut tracer = Tracer::new(&options);
    let prepare = |pid| {
        profiler.iter_mut().try_for_each(|profiler| profiler.session.follow_child(pid))?;
        let refused = |error| attach::permission::explain(pid, &error).context("cannot trace the program");
        tracer.iter_mut().try_for_each(|tracer| tracer.seize_child(pid).map_err(refused))
    };
    let mut program = match Program::launch(&options.command, preload, signals, prepare) {
        Ok(Ok(program)) => program,
        Err(error) => {
            destination.discard();
            return Err(error);
        }
        Ok(Err(error)) => {
            destination.discard();
            say(&format!("cannot run {}: {error}{}", name.display(), launch_remedy(name, &options)));
            return Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let (path, output) = destination.begin(name, program.pid());
    let words: Vec<_> = options.command.iter().map(|word| word.as_bytes()).collect();
    let mut drain = Drain::new(&segment, clock, mailbox, output, words.join(&0), profiler);
    if options.records_heap() {
        drain.expect(program.pid(), words[0]);
    }
    let limit = follow(&mut program, &mut drain, tracer, &options);
    let outcome = drain.finish(program.status(), limit);

    let is_sound = match options.upload {
        true => program.alongside(|| conclusion::conclude(&mut options, &outcome, &path)),
        false => conclusion::conclude(&mut options, &outcome, &path),
    };
    let status = program.wait().context("lost track of the program")?;
    Ok(if is_sound { imitate(status) } else { ExitCode::from(FAILURE) })
}

fn launch_remedy(name: &OsStr, options: &Options) -> String {
    let text = name.to_string_lossy();
    if options.cpu.is_some() && text.parse::<u32>().is_ok() {
        format!("; for a rate, write --cpu={text}")
    } else if !text.contains('/') && Path::new(name).is_file() {
        format!("; for the file in this folder, write ./{text}")
    } else {
        String::new()
    }
}

/// Records until the subject is over, the file has failed or a limit is reached; returns the limit's flag.
pub fn follow(
    subject: &mut impl Subject,
    drain: &mut Drain,
    mut tracer: Option<Tracer>,
    options: &Options,
) -> Option<&'static str> {
    tracer.iter().for_each(|tracer| tracer.begin(&mut drain.transcript));
    let limit = drain_until_limit(subject, drain, &mut tracer, options);
    if let Some(mut tracer) = tracer {
        tracer.leave();
        while !tracer.has_left() {
            subject.attend(IDLE_PAUSE, -1);
            subject.reports().into_iter().for_each(|(tid, status)| tracer.take(tid, status, &mut drain.transcript));
        }
        tracer.finish(&mut drain.transcript);
    }
    limit
}

fn drain_until_limit(
    subject: &mut impl Subject,
    drain: &mut Drain,
    tracer: &mut Option<Tracer>,
    options: &Options,
) -> Option<&'static str> {
    let deadline = options.duration.map(|nanoseconds| Instant::now() + Duration::from_nanos(nanoseconds));
    let mut pause = BUSY_PAUSE;
    while !subject.is_over() && !drain.has_failed() && !tracer.as_ref().is_some_and(Tracer::has_given_up) {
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
        subject.attend(pause.min(drain.max_poll_interval()), drain.mailbox());
        for (tid, status) in subject.reports() {
            tracer.iter_mut().for_each(|tracer| tracer.take(tid, status, &mut drain.transcript));
        }
        if tracer.as_ref().is_some_and(|tracer| tracer.has_fired) || (subject.is_interrupted() && !options.flow_stream)
        {
            drain.end_flow();
        }
    }
    None
}

/// Ends as the program did, so that a shell or a supervisor sees the same status.
fn imitate(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(0) as u8) };
    signals::die_of(signal);
    ExitCode::from(128 + signal as u8)
}
