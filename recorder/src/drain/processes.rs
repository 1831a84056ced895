//! The processes that have not ended yet, and their threads.

use std::ops::{Index, IndexMut, Range};

use memtrace_format::{ModuleId, ProcessId, Record, StackId, ThreadId};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::residency::Residency;
use super::stacks::Placement;
use super::title::Title;
use super::transcript::Transcript;
use crate::procfs;

/// A block or pages that a running realloc, munmap or mremap may have released already.
///
/// Only its return tells, but another thread can be given the same address before that. That proves the release, so
/// it is written then, and neither thread has to wait.
pub struct Doubt {
    pub thread: ThreadId,
    pub range: Range<u64>,
    pub is_block: bool,
}

#[derive(Default)]
pub struct Thread {
    id: Option<ThreadId>,
    pub name: Vec<u8>,
    pub rings: u32,
}

#[derive(Default)]
pub struct Process {
    id: Option<ProcessId>,
    number: u32,
    /// As the process knows it.
    pub pid: u32,
    /// As the recorder knows it, if it can be found.
    pub local_pid: Option<u32>,
    pub threads: FxHashMap<u32, Thread>,
    /// By slot.
    pub placements: Vec<Placement>,
    pub modules: Vec<ModuleId>,
    pub doubts: Vec<Doubt>,
    /// What it has mapped anonymously, since mremap does not say what it moves.
    pub anonymous: RangeSet<u64>,
    pub residency: Residency,
    pub title: Title,
    pub reports_blocks: bool,
    pub open_rings: u32,
    pub living_writers: u32,
    pub is_in_exec: bool,
    pub is_gone: bool,
}

impl Process {
    pub fn id(&mut self, transcript: &mut Transcript) -> ProcessId {
        *self.id.get_or_insert_with(|| {
            transcript.declare_heap();
            transcript.define_process(self.pid, ProcessId(0), Vec::new())
        })
    }

    pub fn is_announced(&self) -> bool {
        self.id.is_some()
    }

    /// A thread enters the file with its first event.
    pub fn thread_id(&mut self, tid: u32, transcript: &mut Transcript) -> ThreadId {
        let process = self.id(transcript);
        let thread = self.threads.entry(tid).or_default();
        *thread.id.get_or_insert_with(|| {
            transcript.claim_thread(process, self.local_pid, self.local_pid != Some(self.pid), tid, thread.name.clone())
        })
    }

    pub fn rename_thread(&mut self, tid: u32, name: Vec<u8>, transcript: &mut Transcript) {
        // A thread without a ring reads its own name when it gets one.
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.id.iter().for_each(|&id| transcript.record(Record::ThreadName { thread: id, name: name.clone() }));
        thread.name = name;
    }

    /// Writes the releases that a new block or mapping proves, and the one that its thread was in the middle of.
    #[cold]
    pub fn settle_before(&mut self, thread: ThreadId, new: Range<u64>, is_block: bool, transcript: &mut Transcript) {
        let overlaps = |doubt: &Doubt| doubt.range.start < new.end && new.start < doubt.range.end;
        let is_released = |doubt: &Doubt| doubt.is_block == is_block && (doubt.thread == thread || overlaps(doubt));
        while let Some(index) = self.doubts.iter().rposition(is_released) {
            self.resolve(index, true, transcript);
        }
    }

    /// Ends the thread's latest doubt; a munmap inside an allocator's resize leaves the outer one open.
    pub fn settle(&mut self, thread: ThreadId, is_released: bool, transcript: &mut Transcript) {
        if let Some(index) = self.doubts.iter().rposition(|doubt| doubt.thread == thread) {
            self.resolve(index, is_released, transcript);
        }
    }

    fn resolve(&mut self, index: usize, is_released: bool, transcript: &mut Transcript) {
        match self.doubts.remove(index) {
            _ if !is_released => {}
            Doubt { thread, range, is_block: true } => transcript.free(thread, range.start),
            Doubt { thread, range, is_block: false } => self.unmap(thread, range, transcript),
        }
    }

    pub fn map(&mut self, thread: ThreadId, pages: Range<u64>, stack: StackId, transcript: &mut Transcript) {
        if !pages.is_empty() {
            transcript.record_by(thread, Record::Map { address: pages.start, length: pages.end - pages.start, stack });
            self.anonymous.insert(pages);
        }
    }

    pub fn unmap(&mut self, thread: ThreadId, pages: Range<u64>, transcript: &mut Transcript) {
        if !pages.is_empty() && self.anonymous.overlaps(&pages) {
            transcript.record_by(thread, Record::Unmap { address: pages.start, length: pages.end - pages.start });
            self.anonymous.remove(pages);
        }
    }

    /// With no living writer, the rest of its threads are ones that never allocated, or there are none.
    fn is_finished(&self) -> bool {
        self.open_rings == 0 && (self.is_gone || self.is_in_exec || self.local_pid.is_none())
    }

    fn excuse_modules(&self, transcript: &mut Transcript) {
        self.modules.iter().filter(|_| self.reports_blocks).for_each(|&module| transcript.blind_spots.excuse(module));
    }
}

/// A process's place in [`Processes`]; it is reused once the process has ended.
#[derive(Clone, Copy, PartialEq)]
pub struct Handle(usize);

pub struct Processes {
    places: Vec<Option<Process>>,
    by_number: FxHashMap<u32, Handle>,
    /// Kept for good: a child may announce itself after its parent has ended.
    ids_by_number: FxHashMap<u32, ProcessId>,
    own_namespace: Option<u64>,
    /// The first of them was running before the recording.
    pub is_attached: bool,
}

impl Index<Handle> for Processes {
    type Output = Process;

    #[inline]
    fn index(&self, handle: Handle) -> &Process {
        self.places[handle.0].as_ref().expect("a process outlives its rings")
    }
}

impl IndexMut<Handle> for Processes {
    #[inline]
    fn index_mut(&mut self, handle: Handle) -> &mut Process {
        self.places[handle.0].as_mut().expect("a process outlives its rings")
    }
}

impl Processes {
    pub fn new() -> Self {
        let (places, by_number, ids_by_number) = Default::default();
        Self { places, by_number, ids_by_number, own_namespace: procfs::pid_namespace("self"), is_attached: false }
    }

    /// The process with this number from the pool.
    pub fn of_ring(&mut self, number: u32, pid: u32, namespace: u64) -> Handle {
        if let Some(&handle) = self.by_number.get(&number) {
            return handle;
        }
        let local_pid =
            if Some(namespace) == self.own_namespace { Some(pid) } else { procfs::find_nested(namespace, pid) };
        let handle = self.add(Process { number, pid, local_pid, ..Process::default() });
        self.by_number.insert(number, handle);
        handle
    }

    /// A process that has no ring, and reports by datagram.
    pub fn without_ring(&mut self, pid: u32) -> Handle {
        let process = Process { pid, local_pid: Some(pid), reports_blocks: true, ..Process::default() };
        self.add(process)
    }

    fn add(&mut self, process: Process) -> Handle {
        let index = self.places.iter().position(Option::is_none).unwrap_or_else(|| {
            self.places.push(None);
            self.places.len() - 1
        });
        self.places[index] = Some(process);
        Handle(index)
    }

    /// `parent` is the number of the process that forked it, or 0 for a new program.
    pub fn announce(&mut self, handle: Handle, parent: u32, command: Vec<u8>, transcript: &mut Transcript) {
        let (pid, local_pid) = (self[handle].pid, self[handle].local_pid);
        // The image that an exec replaced, if it went without a word, as by a raw system call.
        let is_predecessor = |it: &Process| local_pid.is_some() && it.local_pid == local_pid && it.is_announced();
        for index in 0..self.places.len() {
            if let Some(process) =
                self.places[index].as_mut().filter(|process| index != handle.0 && is_predecessor(process))
            {
                process.is_gone = true;
                self.end_if_finished(Handle(index), transcript);
            }
        }
        if parent == 0 {
            transcript.blind_spots.account_for(pid);
            self[handle].residency.census.is_possible = !self.is_attached;
        } else if let Some(&parent) = self.by_number.get(&parent) {
            self[handle].anonymous = self[parent].anonymous.clone();
            self[handle].reports_blocks = self[parent].reports_blocks;
        }
        transcript.declare_heap();
        transcript.totals.pids.insert(local_pid.unwrap_or(pid));
        let parent = self.ids_by_number.get(&parent).copied().unwrap_or_default();
        let id = transcript.claim_process(pid, local_pid, parent, command);
        self[handle].id = Some(id);
        if let number @ 1.. = self[handle].number {
            self.ids_by_number.insert(number, id);
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        self.places.iter_mut().flatten()
    }

    /// Asks the kernel about processes in which no thread holds a ring.
    pub fn check_unwatched(&mut self) {
        self.check(|process| process.living_writers == 0);
    }

    pub fn check_all(&mut self) {
        self.check(|_| true);
    }

    fn check(&mut self, is_in_doubt: impl Fn(&Process) -> bool) {
        for process in self.iter_mut().filter(|process| !process.is_gone && is_in_doubt(process)) {
            process.is_gone = process.local_pid.is_some_and(procfs::is_gone);
        }
    }

    pub fn end_finished(&mut self, transcript: &mut Transcript) {
        (0..self.places.len()).for_each(|index| self.end_if_finished(Handle(index), transcript));
    }

    pub fn end_if_finished(&mut self, handle: Handle, transcript: &mut Transcript) {
        let Some(process) = self.places[handle.0].take_if(|process| process.is_finished()) else { return };
        self.by_number.remove(&process.number);
        process.excuse_modules(transcript);
        process.id.into_iter().for_each(|process| transcript.record(Record::ProcessEnd { process }));
    }

    /// Returns those that are still running, by their ids here.
    pub fn finish(&mut self, transcript: &mut Transcript) -> Vec<Option<u32>> {
        self.iter_mut().inspect(|process| process.excuse_modules(transcript)).map(|process| process.local_pid).collect()
    }
}
