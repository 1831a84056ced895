//! The running processes that an attached recording has given up on. Each segment opens alone, so each must name them.

use crate::procfs;

/// Each message with the processes that it names.
#[derive(Default)]
pub struct UnhookedProcesses(Vec<(Vec<u32>, String)>);

impl UnhookedProcesses {
    pub fn add(&mut self, pids: Vec<u32>, message: String) {
        self.0.push((pids, message));
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(_, message)| message.clone())
    }

    pub fn forget_ended(&mut self) {
        self.0.retain(|(pids, _)| !pids.iter().copied().all(procfs::is_gone));
    }
}
