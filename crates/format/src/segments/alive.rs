//! The processes and threads of a stream that have not ended, with their blocks and mappings.

use std::collections::BTreeMap;

use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ids::{ProcessId, StackId, ThreadId};
use crate::record::{Record, ThreadState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Site {
    pub thread: ThreadId,
    pub stack: StackId,
}

pub struct Block {
    pub size: u64,
    pub site: Site,
}

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    pub parent: ProcessId,
    pub command: Vec<u8>,
    pub is_fork: bool,
    has_ended: bool,
    pub blocks: FxHashMap<u64, Block>,
    pub mappings: RangeMap<u64, Site>,
    /// This and the next two are its last records of these kinds.
    pub rss: Option<Record>,
    pub pss: Option<Record>,
    pub rss_breakdown: Option<Record>,
}

pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: Vec<u8>,
    pub state: ThreadState,
    pub wait_stack: StackId,
}

/// Its ids are the stream's, and its stacks are rows of the [`super::code::Code`].
#[derive(Default)]
pub struct Alive {
    pub processes: BTreeMap<ProcessId, Process>,
    pub threads: BTreeMap<ThreadId, Thread>,
    pub last_process: ProcessId,
    pub last_thread: ThreadId,
}

impl Alive {
    pub fn process_of(&mut self, thread: ThreadId) -> Option<&mut Process> {
        self.processes.get_mut(&self.threads.get(&thread)?.process)
    }

    /// `None` if the record is about something that has been forgotten.
    pub fn apply(&mut self, record: &Record, current: ThreadId) -> Option<()> {
        match *record {
            Record::Process { pid, parent, ref command } => {
                let inherited = self.processes.get(&parent).filter(|_| command.is_empty());
                let command = inherited.map_or(command, |parent| &parent.command).clone();
                self.last_process.0 += 1;
                self.processes.insert(self.last_process, Process { pid, parent, command, ..Process::default() });
            }
            Record::Thread { process, tid, ref name } => {
                self.last_thread.0 += 1;
                self.processes.get(&process)?;
                let (state, wait_stack) = Default::default();
                self.threads.insert(self.last_thread, Thread { process, tid, name: name.clone(), state, wait_stack });
            }
            Record::ProcessTitle { process, ref command } => {
                self.processes.get_mut(&process)?.command = command.clone()
            }
            Record::ProcessEnd { process, .. } => {
                *self.processes.get_mut(&process)? = Process { has_ended: true, ..Process::default() };
            }
            Record::Fork { process, .. } => self.processes.get_mut(&process)?.is_fork = true,
            Record::Rss { process, .. } => self.processes.get_mut(&process)?.rss = Some(record.clone()),
            Record::Pss { process, .. } => self.processes.get_mut(&process)?.pss = Some(record.clone()),
            Record::RssBreakdown { process, .. } => {
                self.processes.get_mut(&process)?.rss_breakdown = Some(record.clone())
            }
            Record::ThreadName { thread, ref name } => self.threads.get_mut(&thread)?.name = name.clone(),
            Record::State { state, stack } => {
                let thread = self.threads.get_mut(&current)?;
                (thread.state, thread.wait_stack) = (state, stack);
            }
            Record::Map { address, length: length @ 1.., stack } => {
                let pages = address..address.checked_add(length)?;
                self.process_of(current)?.mappings.insert(pages, Site { thread: current, stack });
            }
            Record::Unmap { address, length: length @ 1.. } => {
                self.process_of(current)?.mappings.remove(address..address.checked_add(length)?);
            }
            _ => {}
        }
        Some(())
    }

    /// Forgets the processes that have ended, and the threads that neither run nor have left memory behind. A process
    /// keeps its first thread, which gives it its name.
    pub fn forget_ended(&mut self, running: &[ThreadId]) {
        self.processes.retain(|_, process| !process.has_ended);
        let mut needed: FxHashSet<_> = running.iter().copied().collect();
        for process in self.processes.values() {
            needed.extend(process.blocks.values().map(|block| block.site.thread));
            needed.extend(process.mappings.iter().map(|(_, site)| site.thread));
        }
        let mut named = FxHashSet::default();
        self.threads.retain(|id, thread| {
            self.processes.contains_key(&thread.process) && (named.insert(thread.process) || needed.contains(id))
        });
    }

    /// Lets `renumber` change every stack that is still needed.
    pub fn renumber_stacks(&mut self, renumber: impl FnOnce(Vec<&mut StackId>)) {
        let take_mappings = |process: &mut Process| std::mem::take(&mut process.mappings).into_iter().collect();
        let mut mappings: Vec<Vec<_>> = self.processes.values_mut().map(take_mappings).collect();
        let of_blocks = self.processes.values_mut().flat_map(|process| process.blocks.values_mut());
        let sites = of_blocks.map(|block| &mut block.site).chain(mappings.iter_mut().flatten().map(|(_, site)| site));
        let waits = self.threads.values_mut().map(|thread| &mut thread.wait_stack);
        renumber(sites.map(|site| &mut site.stack).chain(waits).collect());
        for (process, mappings) in self.processes.values_mut().zip(mappings) {
            process.mappings = mappings.into_iter().collect();
        }
    }
}
