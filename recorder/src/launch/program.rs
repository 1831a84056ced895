//! Watches the launched program and its descendants, and passes signals on to it.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::console::say;
use crate::os::process::{self, WaitEvent};
use crate::os::signals::{self, Signal, Signals};
use crate::recording::Target;

/// How long descendants get to end after an interrupt, once the program itself has.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// After this long with only descendants left, the user is told what the recorder is waiting for.
const EXPLANATION_DELAY: Duration = Duration::from_secs(3);
const WORKER_POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
struct Exit {
    status: ExitStatus,
    time: Instant,
}

pub struct LaunchedProgram {
    pid: u32,
    signals: Signals,
    exit: Option<Exit>,
    /// Whether the program or any of its descendants is left.
    has_children: bool,
    /// The last signal that has asked for the end.
    interrupt: Option<c_int>,
    has_explained_wait: bool,
    wait_events: Vec<WaitEvent>,
}

impl LaunchedProgram {
    pub fn new(pid: u32, signals: Signals) -> Self {
        Self {
            pid,
            signals,
            exit: None,
            has_children: true,
            interrupt: None,
            has_explained_wait: false,
            wait_events: Vec::new(),
        }
    }

    /// Runs `work` while signals still reach the program. Once the program has ended, an interrupt ends the recorder.
    pub fn forward_signals_during<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            while !worker.is_finished() {
                let had_exited = self.exit.is_some();
                self.interrupt = None;
                self.wait(WORKER_POLL_INTERVAL, None);
                if let Some(signal) = self.interrupt.filter(|_| had_exited) {
                    signals::die_of(signal);
                }
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Waits for a program that outlives its recording.
    pub fn wait_for_exit(&mut self) {
        while self.exit.is_none() && self.has_children {
            self.wait(Duration::from_secs(60), None);
        }
    }

    fn reap(&mut self) {
        let reaped = process::reap();
        let is_exit = |event: &&WaitEvent| event.tid == self.pid && event.status.stopped_signal().is_none();
        if let Some(event) = reaped.events.iter().find(is_exit) {
            self.exit.get_or_insert(Exit { status: event.status, time: Instant::now() });
        }
        self.has_children = reaped.has_children;
        self.wait_events.extend(reaped.events);
    }

    /// Makes sure that the program gets the signal exactly once.
    fn forward(&mut self, signal: &Signal) {
        if signal.is_interrupt() {
            self.interrupt = Some(signal.number);
        }
        let has_it_already = self.signals.was_sent_to_group(signal) && process::is_in_recorders_process_group(self.pid);
        // Until the program is reaped, its id cannot be another process's.
        if self.exit.is_none() && !has_it_already && signal.sender != self.pid {
            signal.forward_to(self.pid);
        }
    }
}

impl Target for LaunchedProgram {
    fn wait(&mut self, timeout: Duration, other: Option<BorrowedFd>) {
        if !self.signals.wait(timeout, other) {
            return;
        }
        while let Some(signal) = self.signals.receive() {
            if signal.number == libc::SIGCHLD { self.reap() } else { self.forward(&signal) }
        }
    }

    /// A program that handles an interrupt and goes on is still recorded.
    fn is_finished(&self) -> bool {
        let is_grace_over = |exit: Exit| self.is_interrupted() && exit.time.elapsed() > GRACE_PERIOD;
        !self.has_children || self.exit.is_some_and(is_grace_over)
    }

    fn explain_wait_if_due(&mut self) {
        let Some(exit) = self.exit else { return };
        if exit.time.elapsed() > EXPLANATION_DELAY && !self.has_explained_wait {
            self.has_explained_wait = true;
            say("the program has ended; still recording the processes that it left behind (Ctrl-C stops)");
        }
    }

    fn is_interrupted(&self) -> bool {
        self.interrupt.is_some()
    }

    fn take_cut_request(&mut self) -> bool {
        std::mem::take(&mut self.signals.is_cut_requested)
    }

    fn take_wait_events(&mut self) -> Vec<WaitEvent> {
        std::mem::take(&mut self.wait_events)
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.exit.map(|exit| exit.status)
    }
}
