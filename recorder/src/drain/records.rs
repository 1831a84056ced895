//! Turns one ring's records into the file's events.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use memtrace_format::{StackId, ThreadId};
use memtrace_shm::{FrameWord, Kind, MODULE_SLOTS, ModuleRole, REPORTED_BLOCK};

use super::processes::{Doubt, Handle, Process, Processes};
use super::reader::{Reader, RingRecord};
use super::title::Title;
use super::transcript::Transcript;
use crate::procfs;

// Addresses go from the rings to the file unchanged, so both must mark reported blocks alike.
const _: () = assert!(REPORTED_BLOCK == memtrace_format::REPORTED_BLOCK);

/// What the recorder knows about the thread that writes a ring.
pub struct Lane {
    pub process: Handle,
    /// For a thread without a robust mutex.
    pub is_dead: bool,
    tid: u32,
    thread: Option<ThreadId>,
    /// The thread's previous stack: for each depth, the stack that ends there.
    path: Vec<StackId>,
    is_named: bool,
    remaps_anonymous: bool,
}

fn pages_of(record: &RingRecord) -> Range<u64> {
    record.number(0)..record.number(0).saturating_add(record.number(1))
}

impl Lane {
    pub fn open(reader: &Reader, processes: &mut Processes) -> Self {
        let (ring, tid) = (reader.ring, reader.ring.tid.load(Relaxed));
        let handle =
            processes.of_ring(ring.process.load(Relaxed), ring.pid.load(Relaxed), ring.pid_namespace.load(Relaxed));
        let process = &mut processes[handle];
        process.open_rings += 1;
        process.living_writers += 1;
        process.threads.entry(tid).or_default().rings += 1;
        Self {
            process: handle,
            is_dead: false,
            tid,
            thread: None,
            path: Vec::new(),
            is_named: false,
            remaps_anonymous: false,
        }
    }

    #[cold]
    pub fn close(&self, reader: &Reader, processes: &mut Processes, transcript: &mut Transcript) {
        if reader.is_damaged {
            let message =
                "the program overwrote the recorder's memory, so events were lost; look for a stray write in it";
            transcript.diagnose("lost_events", message.into(), true);
        }
        let process = &mut processes[self.process];
        process.open_rings -= 1;
        let thread = process.threads.entry(self.tid).or_default();
        thread.rings -= 1;
        if thread.rings == 0 {
            process.threads.remove(&self.tid);
        }
        processes.end_if_finished(self.process, transcript);
    }

    /// Takes the next record, and those after it that are stamped before `until`.
    #[inline]
    pub fn take_run(
        &mut self,
        reader: &mut Reader,
        until: u64,
        processes: &mut Processes,
        transcript: &mut Transcript,
    ) {
        let mut next = reader.peek();
        while let Some(record) = next {
            transcript.advance_to(record.stamp);
            let process = &mut processes[self.process];
            match record.kind {
                Kind::Alloc => {
                    let (thread, address) = (self.thread(process, transcript), record.number(0));
                    let stack = self.stack(&record, 2, process, transcript);
                    if !process.doubts.is_empty() {
                        process.settle_before(thread, address..address.saturating_add(1), true, transcript);
                    }
                    process.reports_blocks |= address & REPORTED_BLOCK != 0;
                    transcript.alloc(thread, address, record.number(1), stack);
                }
                Kind::Free => {
                    let thread = self.thread(process, transcript);
                    transcript.free(thread, record.number(0));
                }
                _ => self.take_rare(&record, processes, transcript),
            }
            reader.skip(&record);
            next = reader.peek().filter(|record| record.stamp < until);
        }
    }

    #[inline(always)]
    fn thread(&mut self, process: &mut Process, transcript: &mut Transcript) -> ThreadId {
        *self.thread.get_or_insert_with(|| process.thread_id(self.tid, transcript))
    }

    #[inline(always)]
    fn stack(
        &mut self,
        record: &RingRecord,
        numbers: usize,
        process: &Process,
        transcript: &mut Transcript,
    ) -> StackId {
        self.path.truncate(record.detail);
        let mut stack = self.path.last().copied().unwrap_or_default();
        for frame in record.words_after(numbers).map(FrameWord) {
            if frame.slot() != FrameWord::OWN_MODULE {
                let placement = process.placements.get(usize::from(frame.slot())).copied().unwrap_or_default();
                stack = transcript.child(stack, placement.key_of(frame.address()));
            }
            self.path.push(stack);
        }
        stack
    }

    #[inline(never)]
    fn take_rare(&mut self, record: &RingRecord, processes: &mut Processes, transcript: &mut Transcript) {
        let process = &mut processes[self.process];
        match record.kind {
            Kind::Alloc | Kind::Free | Kind::Padding | Kind::Exiting => {}
            Kind::Frames => _ = self.stack(record, 0, process, transcript),
            Kind::MayFree | Kind::MayUnmap | Kind::Commit | Kind::Cancel | Kind::Map | Kind::Remap | Kind::Unmap => {
                self.take_release(record, process, transcript);
            }
            Kind::Process => {
                let mut command = record.text_after(1);
                command.pop_if(|byte| *byte == 0);
                // An attached process may have overwritten its own copy.
                if command.is_empty() && record.number(0) == 0 {
                    command = process.local_pid.and_then(procfs::command_line).unwrap_or_default();
                }
                process.title = Title::starting_as(&command);
                processes.announce(self.process, record.number(0) as u32, command, transcript);
                // The first thread gives the process its name. In an attached process, that may be another one.
                let process = &mut processes[self.process];
                if self.tid != process.pid {
                    let name = process.local_pid.and_then(|pid| procfs::thread_name(pid, pid));
                    process.threads.entry(process.pid).or_default().name = name.unwrap_or_default();
                }
                process.thread_id(process.pid, transcript);
            }
            Kind::ThreadName => {
                let tid = Some(record.number(0) as u32).filter(|&tid| tid != 0).unwrap_or(self.tid);
                // The name that a new thread read may be older than one that its creator has just given it.
                let is_first = !std::mem::replace(&mut self.is_named, true);
                if !is_first || process.threads.get(&tid).is_some_and(|thread| thread.name.is_empty()) {
                    process.rename_thread(tid, record.text_after(1), transcript);
                }
            }
            Kind::Module => take_module(record, process, transcript),
            Kind::Exec => {
                process.is_in_exec |= record.number(1) != 0;
                transcript.blind_spots.expect(record.number(0) as u32, &record.text_after(2));
            }
            Kind::ExecFailed => {
                process.is_in_exec &= record.number(0) != u64::from(process.pid);
                transcript.blind_spots.account_for(record.number(0) as u32);
            }
            Kind::OwnMemory => process.residency.add_own(pages_of(record)),
            Kind::Unseen => {
                let function = String::from_utf8_lossy(&record.text_after(0)).into_owned();
                let message = format!("the program used {function}, whose effect on blocks cannot be recorded");
                transcript.diagnose("unseen_allocator", message, true);
            }
        }
    }

    fn take_release(&mut self, record: &RingRecord, process: &mut Process, transcript: &mut Transcript) {
        let (thread, address, pages) = (self.thread(process, transcript), record.number(0), pages_of(record));
        match record.kind {
            Kind::MayFree => {
                process.doubts.push(Doubt { thread, range: address..address.saturating_add(1), is_block: true })
            }
            Kind::MayUnmap => {
                self.remaps_anonymous = process.anonymous.contains(&address);
                process.doubts.push(Doubt { thread, range: pages, is_block: false });
            }
            Kind::Commit | Kind::Cancel => process.settle(thread, record.kind == Kind::Commit, transcript),
            Kind::Unmap => process.unmap(thread, pages, transcript),
            _ => {
                let stack = self.stack(record, 2, process, transcript);
                process.settle_before(thread, pages.clone(), false, transcript);
                if record.kind == Kind::Map || self.remaps_anonymous {
                    process.map(thread, pages, stack, transcript);
                } else {
                    process.unmap(thread, pages, transcript);
                }
            }
        }
    }
}

fn take_module(record: &RingRecord, process: &mut Process, transcript: &mut Transcript) {
    let [slot, start, bias, id_length, role] = std::array::from_fn(|index| record.number(index));
    let mut id = record.text_after(5);
    let path = id.split_off((id_length as usize).min(id.len()));
    let id = (!id.is_empty()).then(|| hex::encode(id));
    let module = transcript.module(&path, id, process.local_pid, role == ModuleRole::Program as u64);
    if role == ModuleRole::HookedAllocator as u64 {
        transcript.blind_spots.excuse(module);
    }
    let slot = slot as usize % MODULE_SLOTS;
    process.placements.resize(process.placements.len().max(slot + 1), Default::default());
    process.placements[slot] = transcript.stacks.place(module, start, bias);
    if !process.modules.contains(&module) {
        process.modules.push(module);
    }
}
