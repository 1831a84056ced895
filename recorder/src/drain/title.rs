//! Notices when a process rewrites its command line, as nginx and PostgreSQL do to label their workers.

use crate::procfs;

const INTERVAL_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct Title {
    /// Empty for a forked child that still has its parent's.
    written: Vec<u8>,
    candidate: Option<Vec<u8>>,
    next_check_ns: Option<u64>,
}

impl Title {
    pub fn starting_as(command: &[u8]) -> Self {
        Self { written: command.into(), ..Self::default() }
    }

    /// Returns a new title. One that was read during an exec is the next program's, so it must be read twice running.
    pub fn check(&mut self, pid: u32, now_ns: u64) -> Option<Vec<u8>> {
        if now_ns < *self.next_check_ns.get_or_insert(now_ns + INTERVAL_NS) {
            return None;
        }
        let title = procfs::command_line(pid).filter(|title| *title != self.written);
        if title.is_some() && title != self.candidate {
            self.candidate = title;
            return None;
        }
        self.next_check_ns = None;
        title.inspect(|title| self.written.clone_from(title))
    }
}
