//! The program images and threads of a trace, and which of them still run.

use memtrace_model::names::file_name;
use memtrace_model::summary::ProcessInfo;
use rustc_hash::FxHashSet;

use crate::profile::{ProcessId, Thread, ThreadId};

pub struct ProcessTable {
    processes: Vec<ProcessInfo>,
    threads: Vec<Thread>,
    threads_by_process: Vec<Vec<ThreadId>>,
    running: FxHashSet<ProcessId>,
    /// A process that ended while no other ran. A trace ends just before its last process gives its memory back, so
    /// that its final levels are not all 0. This one's memory is therefore released only if another process begins.
    unreleased: Option<ProcessId>,
}

impl Default for ProcessTable {
    fn default() -> Self {
        Self {
            processes: vec![ProcessInfo::default()],
            threads: vec![Thread::default()],
            threads_by_process: vec![Vec::new()],
            running: FxHashSet::default(),
            unreleased: None,
        }
    }
}

impl ProcessTable {
    /// `None` for an id that is not defined.
    pub fn process_mut(&mut self, process: ProcessId) -> Option<&mut ProcessInfo> {
        self.processes.get_mut(process.0 as usize).filter(|_| process.0 != 0)
    }

    /// `None` for an id that is not defined.
    pub fn thread_mut(&mut self, thread: ThreadId) -> Option<&mut Thread> {
        self.threads.get_mut(thread.0 as usize).filter(|_| thread.0 != 0)
    }

    /// Process 0 for a thread that is not defined.
    pub fn process_of(&self, thread: ThreadId) -> ProcessId {
        self.threads.get(thread.0 as usize).map_or(ProcessId(0), |thread| thread.process)
    }

    /// In the order in which they were added.
    pub(super) fn threads_of(&self, process: ProcessId) -> &[ThreadId] {
        &self.threads_by_process[process.0 as usize]
    }

    pub(super) fn add_process(&mut self, pid: u32, command: String, start_ns: u64) -> ProcessId {
        let process = ProcessId(self.processes.len() as u32);
        self.processes.push(ProcessInfo { pid, command, start_ns, ..ProcessInfo::default() });
        self.threads_by_process.push(Vec::new());
        self.running.insert(process);
        process
    }

    pub(super) fn add_thread(&mut self, process: ProcessId, tid: u32, name: String) -> ThreadId {
        let thread = ThreadId(self.threads.len() as u32);
        self.threads.push(Thread { process, tid, name });
        self.threads_by_process[process.0 as usize].push(thread);
        thread
    }

    /// Returns the process if its memory is to be released now.
    pub(super) fn end_process(&mut self, process: ProcessId, end_ns: u64) -> Option<ProcessId> {
        if !self.running.remove(&process) {
            return None;
        }
        self.processes[process.0 as usize].end_ns = Some(end_ns);
        if self.running.is_empty() {
            self.unreleased = Some(process);
            return None;
        }
        Some(process)
    }

    /// The process whose memory is to be released before another one begins.
    pub(super) fn take_unreleased(&mut self) -> Option<ProcessId> {
        self.unreleased.take()
    }

    /// Names the processes as `ps` does, but without the kernel's cut where the command line has the rest.
    pub(super) fn finish(mut self) -> (Vec<ProcessInfo>, Vec<Thread>) {
        for (process, threads) in self.processes.iter_mut().zip(&self.threads_by_process) {
            if let Some(first) = threads.first().filter(|_| process.name.is_empty()) {
                process.name.clone_from(&self.threads[first.0 as usize].name);
            }
            let program = file_name(process.command.split(' ').next().unwrap_or(""));
            let is_cut = process.name.len() == Thread::MAX_COMM_BYTES && program.starts_with(&process.name);
            if process.name.is_empty() || is_cut {
                process.name = program.into();
            }
        }
        (self.processes, self.threads)
    }
}
