//! Runs the installer on a thread of its own, since the processes that have hooks wait whenever nobody drains them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::hooks::HookedProcess;
use super::installer::{Assignment, Installer, Progress};
use crate::os::process;

const REAP_INTERVAL: Duration = Duration::from_millis(100);

/// The thread outlives its work, because it holds each pool's robust mutex. If it ended, the processes would conclude
/// that the recorder had died.
pub struct InstallerThread {
    progress: Receiver<Progress>,
    is_cancelled: Arc<AtomicBool>,
    /// The thread ends when this is dropped.
    keep_alive: Sender<()>,
    thread: JoinHandle<Vec<HookedProcess>>,
}

impl InstallerThread {
    pub fn start(assignment: Assignment) -> Self {
        let (progress_sender, progress) = channel();
        let (keep_alive, is_needed) = channel();
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let cancellation = Arc::clone(&is_cancelled);
        let thread = thread::spawn(move || {
            let hooked = Installer::run(assignment, progress_sender, cancellation);
            while is_needed.recv_timeout(REAP_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                process::reap_own_tracees();
            }
            hooked
        });
        Self { progress, is_cancelled, keep_alive, thread }
    }

    /// It must not be called again after [`Progress::Done`].
    pub fn next_progress(&self) -> Option<Progress> {
        let received = self.progress.try_recv();
        assert!(!matches!(received, Err(TryRecvError::Disconnected)), "the installer has panicked");
        received.ok()
    }

    /// Makes the installer leave out the processes that it has not reached.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Returns all processes that were given hooks.
    pub fn join(self) -> Vec<HookedProcess> {
        drop(self.keep_alive);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
