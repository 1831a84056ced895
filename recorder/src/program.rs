//! The launched program and its descendants.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use memtrace_shm::{SESSION_VARIABLE, SessionInfo};

use crate::library::Library;
use crate::record::Subject;
use crate::signals::{self, Signals};

/// How long descendants get to end after an interrupt, once the program itself has.
const GRACE: Duration = Duration::from_secs(1);
/// After this long with only descendants left, the user is told what the recorder is waiting for.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Program {
    pid: u32,
    signals: Signals,
    ended: Option<(ExitStatus, Instant)>,
    has_descendants: bool,
    interrupted: Option<i32>,
    has_explained: bool,
    reports: Vec<(u32, i32)>,
}

fn spawn_held(
    mut launcher: Command,
    prepare: impl FnOnce(u32) -> anyhow::Result<()>,
) -> anyhow::Result<io::Result<u32>> {
    let ((mut gate, mut waiting), (send, result)) = (UnixStream::pair()?, channel());
    // SAFETY: it only makes system calls.
    unsafe {
        launcher.pre_exec(move || {
            waiting.write_all(&std::process::id().to_ne_bytes()).and_then(|()| waiting.read_exact(&mut [0]))
        })
    };
    // `spawn` waits for the exec. Its thread has to live on, as a program may ask to be killed when its parent ends.
    std::thread::spawn(move || {
        let _ = send.send(launcher.spawn().map(|child| child.id()));
        drop(launcher);
        loop {
            std::thread::park();
        }
    });
    let mut pid = [0; 4];
    let prepared = gate.read_exact(&mut pid).map_or(Ok(()), |()| prepare(u32::from_ne_bytes(pid)));
    let _ = if prepared.is_ok() { gate.write_all(&[1]) } else { gate.shutdown(Shutdown::Both) };
    let spawned = result.recv()?;
    prepared.map(|()| spawned)
}

impl Program {
    /// `prepare` gets the process before its exec, and its failure is the outer error.
    pub fn launch(
        command: &[OsString],
        preload: Option<(&Library, SessionInfo)>,
        signals: Signals,
        prepare: impl FnOnce(u32) -> anyhow::Result<()>,
    ) -> anyhow::Result<io::Result<Self>> {
        let mut launcher = Command::new(&command[0]);
        launcher
            .args(&command[1..])
            .envs(preload.map(|(_, session_info)| (SESSION_VARIABLE, session_info.to_string())));
        if let Some((library, _)) = preload.filter(|_| !crate::drain::is_foreign(command[0].as_ref())) {
            let mut preloads = library.path.clone().into_os_string();
            for others in std::env::var_os("LD_PRELOAD").iter().filter(|others| !others.is_empty()) {
                preloads.extend([":".as_ref(), others.as_os_str()]);
            }
            launcher.env("LD_PRELOAD", preloads);
        }
        let inherited = signals.inherited;
        // SAFETY: `restore` is async-signal-safe. As a subreaper, the recorder adopts daemons and sees them end.
        unsafe {
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            launcher.pre_exec(move || {
                inherited.restore();
                Ok(())
            });
        }
        let (ended, interrupted, has_explained, reports) = Default::default();
        let program = |pid| Self { pid, signals, ended, has_descendants: true, interrupted, has_explained, reports };
        Ok(spawn_held(launcher, prepare)?.map(program))
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.ended.map(|(status, _)| status)
    }

    fn reap(&mut self) {
        let (reports, has_children) = signals::reap();
        let end = reports.iter().find(|&&(pid, status)| pid == self.pid && !libc::WIFSTOPPED(status));
        self.ended = self.ended.or(end.map(|&(_, status)| (ExitStatus::from_raw(status), Instant::now())));
        self.has_descendants = has_children;
        self.reports.extend(reports);
    }

    /// Runs `work` while signals still reach the program. Once that has ended, an interrupt ends the recorder.
    pub fn alongside<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            while !worker.is_finished() {
                let had_ended = self.ended.is_some();
                self.interrupted = None;
                self.attend(Duration::from_millis(5), -1);
                self.interrupted.filter(|_| had_ended).into_iter().for_each(signals::die_of);
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// For a program that outlives its recording.
    pub fn wait(mut self) -> Option<ExitStatus> {
        while self.ended.is_none() && self.has_descendants {
            self.attend(Duration::from_secs(60), -1);
        }
        self.status()
    }
}

impl Subject for Program {
    /// A program that handles an interrupt and goes on is still recorded.
    fn is_over(&mut self) -> bool {
        let Some((_, since)) = self.ended else { return !self.has_descendants };
        if self.has_descendants && since.elapsed() > PATIENCE && !std::mem::replace(&mut self.has_explained, true) {
            crate::console::say(
                "the program has ended; still recording the processes that it left behind (Ctrl-C stops)",
            );
        }
        !self.has_descendants || (self.interrupted.is_some() && since.elapsed() > GRACE)
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.is_some()
    }

    fn reports(&mut self) -> Vec<(u32, i32)> {
        std::mem::take(&mut self.reports)
    }

    fn attend(&mut self, pause: Duration, other: RawFd) {
        if !self.signals.wait(pause, other) {
            return;
        }
        while let Some(signal) = self.signals.next() {
            if signal.number == libc::SIGCHLD {
                self.reap();
                continue;
            }
            self.interrupted = signal.is_interrupt().then_some(signal.number).or(self.interrupted);
            let was_sent_to_group = self.signals.was_sent_to_group(signal.number);
            // SAFETY: plain calls. The id is still the program's, as it has not been reaped.
            unsafe {
                let has_it = was_sent_to_group && libc::getpgid(self.pid as i32) == libc::getpgrp();
                if self.ended.is_none() && !has_it && signal.sender != self.pid {
                    libc::kill(self.pid as i32, signal.number);
                }
            }
        }
    }
}
