//! Watches the attached process, and the signals that end its recording.

use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::os::process::{self, WaitEvent};
use crate::os::signals::Signals;
use crate::procfs;
use crate::recording::Target;

/// The process is no child of the recorder's, so its end has to be polled for.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct AttachedProcess {
    pid: u32,
    signals: Signals,
    is_finished: bool,
    last_poll: Instant,
}

impl AttachedProcess {
    pub fn new(pid: u32, signals: Signals) -> Self {
        Self { pid, signals, is_finished: false, last_poll: Instant::now() }
    }
}

impl Target for AttachedProcess {
    fn wait(&mut self, timeout: Duration, other: Option<BorrowedFd>) {
        if self.signals.wait(timeout, other) {
            self.is_finished |= std::iter::from_fn(|| self.signals.receive()).any(|signal| signal.is_interrupt());
        }
        if self.last_poll.elapsed() > POLL_INTERVAL {
            self.is_finished = self.is_finished || procfs::is_gone(self.pid);
            self.last_poll = Instant::now();
        }
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn is_interrupted(&self) -> bool {
        self.is_finished
    }

    fn take_wait_events(&mut self) -> Vec<WaitEvent> {
        process::reap().events
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        None
    }
}
