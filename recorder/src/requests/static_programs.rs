//! Traces a thread that is about to start a static program, for as long as it takes to give that the preload library.

use std::fs::File;

use memtrace_binaries::MappedFile;
use rustc_hash::FxHashMap;

use crate::injection::{interrupt, start_in_library};
use crate::os::process::WaitEvent;
use crate::os::signals::repeat_sigchld;
use crate::plans::{is_static_program, reports_blocks};
use crate::procfs::Stat;
use crate::tracee::{Resume, Stop, Tracee};

struct Followed {
    tracee: Tracee,
    pid: u32,
}

/// The threads that are followed, by their ids. Dropping it lets them go.
#[derive(Default)]
pub struct StaticPrograms(FxHashMap<u32, Followed>);

impl StaticPrograms {
    /// If the thread cannot be traced, its program is reported as one that never joined.
    pub fn follow(&mut self, pid: u32, tid: u32) {
        if let Ok(tracee) = Tracee::seize_until_exec(tid) {
            self.0.insert(tid, Followed { tracee, pid });
        }
    }

    pub fn unfollow(&mut self, tid: u32) {
        if let Some(followed) = self.0.remove(&tid) {
            let _ = interrupt(&followed.tracee);
            repeat_sigchld();
        }
    }

    /// Returns the event if it is not about a thread that is followed.
    pub fn take(&mut self, event: WaitEvent) -> Option<WaitEvent> {
        let Some(stop) = Stop::from_status(event.status) else {
            self.0.remove(&event.tid);
            return Some(event);
        };
        // A child's first stop may come before its parent's news of it.
        let is_new_child = || {
            Stat::of(event.tid)
                .and_then(|stat| stat.parent())
                .is_some_and(|parent| self.0.values().any(|followed| followed.pid == parent))
        };
        // An exec gives a thread the id of its process.
        let is_own =
            self.0.contains_key(&event.tid) || stop == Stop::Exec || (stop == Stop::Interrupted && is_new_child());
        if !is_own {
            return Some(event);
        }
        let Followed { tracee, pid } = self.0.remove(&event.tid).unwrap_or_else(|| Followed::child(event.tid));
        let signal = match stop {
            Stop::Exec => {
                self.0.retain(|_, other| other.pid != event.tid);
                if wants_library(event.tid) {
                    let _ = start_in_library(&tracee);
                    repeat_sigchld();
                }
                return None;
            }
            Stop::Spawned => {
                if let Ok(child) = tracee.event_tid() {
                    self.0.entry(child).or_insert_with(|| Followed::child(child));
                }
                return None;
            }
            Stop::Suspended => return None,
            Stop::Signal(signal) => Some(signal),
            Stop::Interrupted | Stop::SystemCall => None,
        };
        let _ = tracee.resume(Resume::Continue, signal);
        self.0.insert(event.tid, Followed { tracee, pid });
        None
    }
}

impl Followed {
    fn child(pid: u32) -> Self {
        Self { tracee: Tracee::inherited_without_reaping(pid), pid }
    }
}

impl Drop for StaticPrograms {
    fn drop(&mut self) {
        for tid in self.0.keys().copied().collect::<Vec<_>>() {
            self.unfollow(tid);
        }
    }
}

/// A program with `memtrace.h` or `memtrace-alloc` reports through the socket, and would be in the trace twice.
fn wants_library(pid: u32) -> bool {
    let mapped = File::open(format!("/proc/{pid}/exe")).ok().and_then(|file| MappedFile::of(&file).ok());
    mapped.as_ref().and_then(MappedFile::elf).is_some_and(|elf| is_static_program(&elf) && !reports_blocks(&elf))
}
