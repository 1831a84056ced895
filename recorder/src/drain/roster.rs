//! The processes and threads that perf has told of. It hears of each before the preload library runs in it, so the
//! rings look here first, and both sources share one entry in the file.

use memtrace_format::{ProcessId, Record, StackId, ThreadId, ThreadState};
use rustc_hash::FxHashMap;

use super::transcript::Transcript;
use crate::code::Space;
use crate::procfs;

#[derive(Default)]
pub struct Task {
    id: Option<ThreadId>,
    pub name: Vec<u8>,
    pub state: ThreadState,
    /// Where it is about to leave the CPU.
    pub leaving: StackId,
    /// When it was last sampled, and how much time had passed by then that no sample stood for.
    pub sampled: (u64, u64),
}

/// One program in one process. It enters the file with its first event.
#[derive(Default)]
pub struct Image {
    id: Option<ProcessId>,
    /// A ring has announced it, and will tell its end.
    is_claimed: bool,
    /// Its mappings are in the file, for control flow.
    pub is_told: bool,
    pub parent: ProcessId,
    pub command: Vec<u8>,
    pub space: Space,
    pub tasks: FxHashMap<u32, Task>,
}

impl Image {
    pub fn id(&self) -> ProcessId {
        self.id.unwrap_or_default()
    }
}

/// By process id in the recorder's PID namespace.
pub type Roster = FxHashMap<u32, Image>;

impl Transcript {
    /// Gives a process that a ring has announced its entry in the file.
    pub fn claim_process(
        &mut self,
        pid: u32,
        local_pid: Option<u32>,
        parent: ProcessId,
        command: Vec<u8>,
    ) -> ProcessId {
        let unclaimed = local_pid.and_then(|pid| self.roster.get_mut(&pid)).filter(|image| !image.is_claimed);
        let Some((image, local_pid)) = unclaimed.zip(local_pid) else {
            return self.define_process(local_pid.unwrap_or(pid), parent, command);
        };
        image.is_claimed = true;
        if !command.is_empty() && command != image.command {
            image.command.clone_from(&command);
            image
                .id
                .into_iter()
                .for_each(|process| self.record(Record::ProcessTitle { process, command: command.clone() }));
        }
        self.process_in_roster(local_pid)
    }

    /// Likewise for a thread, whose `tid` is as its process knows it.
    pub fn claim_thread(
        &mut self,
        process: ProcessId,
        local_pid: Option<u32>,
        is_nested: bool,
        tid: u32,
        name: Vec<u8>,
    ) -> ThreadId {
        let image = local_pid.and_then(|pid| self.roster.get(&pid)).filter(|image| image.id == Some(process));
        let translated = local_pid
            .filter(|_| is_nested)
            .and_then(|pid| procfs::threads(pid).into_iter().rev().find(|&outer| procfs::inner_id(outer) == Some(tid)));
        let local_tid = if is_nested { translated } else { Some(tid) };
        match local_pid.zip(local_tid) {
            Some((pid, tid)) if image.is_some_and(|image| image.tasks.contains_key(&tid)) => {
                self.thread_in_roster(pid, tid)
            }
            _ => self.define_thread(process, local_tid.unwrap_or(tid), name),
        }
    }

    fn process_in_roster(&mut self, pid: u32) -> ProcessId {
        let image = self.roster.entry(pid).or_default();
        if let Some(id) = image.id {
            return id;
        }
        let (parent, command) = (image.parent, image.command.clone());
        let id = self.define_process(pid, parent, command);
        self.totals.pids.insert(pid);
        *self.roster.entry(pid).or_default().id.insert(id)
    }

    pub fn task(&mut self, pid: u32, tid: u32) -> &mut Task {
        let new = || Task { name: procfs::thread_name(pid, tid).unwrap_or_default(), ..Task::default() };
        self.roster.entry(pid).or_default().tasks.entry(tid).or_insert_with(new)
    }

    pub fn thread_in_roster(&mut self, pid: u32, tid: u32) -> ThreadId {
        if let Some(id) = self.task(pid, tid).id {
            return id;
        }
        // The first thread gives the process its name.
        if tid != pid && self.roster[&pid].tasks.contains_key(&pid) {
            self.thread_in_roster(pid, pid);
        }
        let (process, name) = (self.process_in_roster(pid), self.task(pid, tid).name.clone());
        let id = self.define_thread(process, tid, name);
        *self.task(pid, tid).id.insert(id)
    }

    pub fn rename_task(&mut self, pid: u32, tid: u32, name: Vec<u8>) {
        let task = self.task(pid, tid);
        task.name.clone_from(&name);
        if let Some(thread) = task.id {
            self.record(Record::ThreadName { thread, name });
        }
    }

    pub fn set_state(&mut self, pid: u32, tid: u32, state: ThreadState, stack: StackId) {
        if std::mem::replace(&mut self.task(pid, tid).state, state) != state || state == ThreadState::Blocked {
            let thread = self.thread_in_roster(pid, tid);
            self.record_by(thread, Record::State { state, stack });
        }
    }

    pub fn end_task(&mut self, pid: u32, tid: u32) {
        if self.roster.get(&pid).is_some_and(|image| image.tasks.contains_key(&tid)) {
            self.set_state(pid, tid, ThreadState::Ended, StackId(0));
            self.roster.entry(pid).or_default().tasks.remove(&tid);
        }
    }

    pub fn end_image(&mut self, pid: u32) {
        let tids: Vec<u32> = self.roster.get(&pid).into_iter().flat_map(|image| image.tasks.keys().copied()).collect();
        tids.into_iter().for_each(|tid| self.end_task(pid, tid));
        if let Some(Image { id: Some(process), is_claimed: false, .. }) = self.roster.remove(&pid) {
            self.record(Record::ProcessEnd { process });
        }
    }
}
