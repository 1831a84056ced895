//! One recording, from the launch of the program to the link.

mod clock;
mod drain;
mod labels;
mod library;
mod output;
mod procfs;
mod program;
mod segment;
mod signals;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use memtrace_client::{NamedModule, Server};
use memtrace_model::names::{printable, shell_word};
use memtrace_model::units::{self, counted};

use crate::{FAILURE, Options, say};
use drain::{Drain, Outcome};
use library::Library;
use output::Destination;
use program::Program;
use segment::Segment;

/// Well under the time in which the fastest thread fills its ring.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
const IDLE_PAUSE: Duration = Duration::from_millis(5);

pub fn run(mut options: Options) -> Result<ExitCode> {
    library::check_glibc(&library::running_glibc())?;
    if options.upload {
        Server::chosen(&options.destination.server)?;
    }
    let signals = signals::Signals::take_over(&options.command)?;
    let library = Library::install()?;
    let segment = Segment::create(options.check_stacks)?;
    let destination = Destination::open(options.output.as_deref())?;
    let mailbox = drain::Mailbox::open(segment.invitation())?;
    let clock = clock::Clock::start(segment.pool());

    let mut program = match Program::launch(&options.command, &library, segment.invitation(), signals) {
        Ok(program) => program,
        Err(error) => {
            destination.discard();
            say(&format!("cannot run {}: {error}", options.command[0].display()));
            return Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let (path, output) = destination.begin(&options.command[0], program.pid());
    let mut drain = Drain::new(&segment, clock, mailbox, output, &options.command, program.pid());
    let limit = follow(&mut program, &mut drain, &options);
    let outcome = drain.finish(program.status(), limit);

    let is_sound = conclude(&outcome, &path);
    let is_sent = is_sound && options.upload && upload(&mut options, &outcome, &path, &mut program);
    if is_sound && !options.upload {
        say(&format!("next: memtrace view {}", shell_word(&path.to_string_lossy())));
    }
    let status = program.wait().context("lost track of the program")?;
    Ok(if is_sound && is_sent == options.upload { imitate(status) } else { ExitCode::from(FAILURE) })
}

/// Drains until the process tree has ended, the file has failed or a limit is reached; returns the limit's flag.
fn follow(program: &mut Program, drain: &mut Drain, options: &Options) -> Option<&'static str> {
    let deadline = options.duration.map(|nanoseconds| Instant::now() + Duration::from_nanos(nanoseconds));
    let mut pause = BUSY_PAUSE;
    while !program.is_over() && !drain.has_failed() {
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
        program.attend(pause, drain.mailbox());
    }
    None
}

/// Prints the summary; false if the file could not be written.
fn conclude(outcome: &Outcome, path: &Path) -> bool {
    let totals = &outcome.totals;
    let path = printable(&path.to_string_lossy());
    let file_bytes = match &outcome.file_bytes {
        Ok(bytes) => *bytes,
        Err(error) => {
            say(&format!("cannot write {path}: {error}. Recording stopped there, and the program was left to run on."));
            say("what was written opens as an incomplete trace; make room, or choose another file with -o");
            return false;
        }
    };
    say(&format!(
        "{} ({}) by {} in {}{}",
        counted(totals.allocations, "allocation"),
        units::bytes(totals.allocated_bytes),
        counted(totals.processes, "process"),
        units::duration(totals.duration_ns),
        totals.peak_rss.map(|bytes| format!(", peak RSS {}", units::bytes(bytes))).unwrap_or_default(),
    ));
    for (message, is_data_missing) in &outcome.diagnostics {
        say(&format!(
            "{}{}",
            if *is_data_missing { "WARNING, the trace is incomplete: " } else { "" },
            printable(message)
        ));
    }
    say(&format!("wrote {path} ({})", units::bytes(file_bytes)));
    true
}

fn upload(options: &mut Options, outcome: &Outcome, path: &Path, program: &mut Program) -> bool {
    labels::fill_in(&mut options.destination.labels);
    let mut send = || {
        if !path.is_file() {
            bail!("{} is not a regular file", path.display());
        }
        let named = |(path, id): &(PathBuf, String)| NamedModule {
            files: memtrace_binaries::find(path, id).files,
            path: path.clone(),
            id: id.clone(),
            is_known_by_path: false,
        };
        program.alongside(|| options.destination.upload(path, &outcome.modules.iter().map(named).collect::<Vec<_>>()))
    };
    let result = send();
    match &result {
        Ok(link) => say(link),
        Err(error) => {
            say(&format!("the upload failed: {error:#}"));
            say(&format!("the trace is kept; retry with: {}", options.destination.command_for(path)));
        }
    }
    result.is_ok()
}

/// Ends as the program did, so that a shell or a supervisor sees the same status.
fn imitate(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(0) as u8) };
    signals::die_of(signal);
    ExitCode::from(128 + signal as u8)
}
