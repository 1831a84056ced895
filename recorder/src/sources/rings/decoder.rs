//! Turns the records that a ring's scan has left into the file's events. [`Kind`] says what the payload of each record is.

use std::ops::Range;

use memtrace_format::{Record, ThreadId};
use memtrace_model::diagnostic;
use memtrace_shm::{Kind, ModuleRole, PatchOutcome, PlanKey, Pool, REPORTED_BLOCK, Request, Ring};

use super::reader::RingRecord;
use super::stack::RingStack;
use crate::cli::PythonDetail;
use crate::plans::PlanRequest;
use crate::processes::{HeapView, LastStatus, Origin, PendingRequest, ProcessHandle, ProcessTable, ThreadRequest};
use crate::procfs::{Status, files};
use crate::trace::{ReportedModule, StackHash, Trace, TraceWriter};

// Addresses go from the rings to the file unchanged, so both must mark reported blocks alike.
const _: () = assert!(REPORTED_BLOCK == memtrace_format::REPORTED_BLOCK);

/// A larger range that a record claims as the recorder's memory is damage.
const MAX_RECORDER_RANGE_BYTES: u64 = 1 << 30;

/// What the recorder knows about the thread that writes a ring.
pub struct RingDecoder {
    pool: &'static Pool,
    ring: &'static Ring,
    pub process: ProcessHandle,
    /// The thread's id as its process knows it.
    pub tid: u32,
    thread: Option<ThreadId>,
    pub stack: RingStack,
    has_named_thread: bool,
    /// The pages that the running `mremap` moves are anonymous.
    is_remapping_anonymous: bool,
}

/// The range of a record that starts with an address and a length.
fn range_of(record: &RingRecord) -> Range<u64> {
    let start = record.number(0);
    start..start.saturating_add(record.number(1))
}

impl RingDecoder {
    pub fn new(pool: &'static Pool, ring: &'static Ring, process: ProcessHandle, tid: u32) -> Self {
        Self {
            pool,
            ring,
            process,
            tid,
            thread: None,
            stack: RingStack::default(),
            has_named_thread: false,
            is_remapping_anonymous: false,
        }
    }

    /// `hash` is that of an allocation's stack, if the cache lacks it.
    #[inline]
    pub fn decode(
        &mut self,
        record: &RingRecord,
        hash: Option<StackHash>,
        processes: &mut ProcessTable,
        trace: &mut Trace,
    ) {
        if record.kind != Kind::Alloc {
            return self.decode_rare(record, processes, trace);
        }
        let thread = self.thread(processes, &mut trace.writer);
        let heap = processes.heap(self.process);
        let address = record.number(0);
        let stack = self.stack.change(record, heap, trace);
        if let Some(hash) = hash.filter(|_| !self.stack.has_generated_code()) {
            trace.stack_cache.insert(hash, stack);
        }
        heap.memory.settle_before_alloc(thread, address, &mut trace.writer);
        if address & REPORTED_BLOCK != 0 {
            heap.reports_blocks = true;
            heap.memory.arenas.note_reported_block(address & !REPORTED_BLOCK);
        } else {
            heap.memory.note_malloc_block(address, record.number(1));
        }
        trace.writer.alloc(thread, address, record.number(1), stack);
    }

    #[inline(always)]
    pub fn thread(&mut self, processes: &mut ProcessTable, writer: &mut TraceWriter) -> ThreadId {
        *self.thread.get_or_insert_with(|| processes.heap_thread_id(self.process, self.tid, writer))
    }

    #[inline(never)]
    fn decode_rare(&mut self, record: &RingRecord, processes: &mut ProcessTable, trace: &mut Trace) {
        let heap = processes.heap(self.process);
        match record.kind {
            // The scan deals with these.
            Kind::Alloc | Kind::Frames | Kind::Unloads | Kind::Padding => {}
            Kind::Free => {
                let thread = self.thread(processes, &mut trace.writer);
                trace.writer.free(thread, record.number(0));
            }
            Kind::Exiting => heap.ending.has_begun_exit = true,
            Kind::Status => {
                let is_before_exec = heap.liveness.is_in_exec;
                let memory = Status::parse(&record.text_after(0)).memory();
                processes.rss_updates.last_status = memory.map(|memory| LastStatus { memory, is_before_exec });
            }
            Kind::Interpreter | Kind::PythonCodePart | Kind::PythonCode | Kind::PythonFrames => {
                self.stack.prepare(record, heap, trace);
            }
            Kind::MayFree | Kind::MayUnmap | Kind::Commit | Kind::Cancel | Kind::Map | Kind::Remap | Kind::Unmap => {
                let thread = self.thread(processes, &mut trace.writer);
                self.change_memory(record, thread, processes.heap(self.process), trace);
            }
            Kind::Process => self.announce_process(record, processes, trace),
            Kind::ThreadName => self.name_thread(record, heap, &mut trace.writer),
            Kind::Module => load_module(record, heap, trace),
            Kind::Exec => {
                let replaces_own_program = record.number(1) != 0;
                heap.liveness.is_in_exec |= replaces_own_program;
                trace.blind_spots.programs.expect(record.number(0) as u32, &record.text_after(2));
            }
            Kind::ExecFailed => {
                let pid = record.number(0);
                heap.liveness.is_in_exec &= pid != u64::from(heap.inner_pid);
                trace.blind_spots.programs.account_for(pid as u32);
            }
            Kind::OwnMemory => {
                let range = range_of(record);
                if (1..MAX_RECORDER_RANGE_BYTES).contains(&(range.end - range.start)) {
                    heap.recorder_memory.insert(range);
                }
            }
            Kind::AllocatorPages => match range_of(record) {
                pages if pages.is_empty() => {}
                pages if record.number(2) != 0 => heap.memory.allocator_mappings.insert(pages),
                pages => heap.memory.allocator_mappings.remove(pages),
            },
            Kind::PlanWanted => {
                let (key, path) = (PlanKey(record.number(0)), files::without_deleted_suffix(&record.text_after(1)));
                let request = PlanRequest { pool: self.pool, key, path, pid: heap.local_pid };
                processes.requests.push(PendingRequest::Plan(request));
            }
            Kind::Patched => self.note_patches(record, processes, trace),
            Kind::Request => {
                let request = self.thread_request(record, processes);
                processes.requests.push(PendingRequest::Thread { request, ring: self.ring });
            }
            Kind::Unseen => {
                let function = String::from_utf8_lossy(&record.text_after(0)).into_owned();
                let message = format!("the program used {function}, whose effect on blocks cannot be recorded");
                trace.report(diagnostic::UNSEEN_ALLOCATOR, message);
            }
        }
    }

    fn note_patches(&self, record: &RingRecord, processes: &mut ProcessTable, trace: &mut Trace) {
        let Some(&outcome) = PatchOutcome::ALL.get(record.number(1) as usize) else { return };
        trace.blind_spots.patches.note(PlanKey(record.number(0)), outcome);
        if let Some(process) =
            processes.id(self.process).filter(|_| outcome == PatchOutcome::Applied && record.number(2) != 0)
        {
            trace.writer.declare_heap();
            let heap = processes.heap(self.process);
            heap.has_linked_in_allocator |= record.number(3) != 0;
            // The object for which Python maps its first arena is not seen.
            let misses_a_block = trace.blind_spots.patches.planner.python_detail() == PythonDetail::Objects;
            if heap.is_recorded_from_start && !misses_a_block && !std::mem::replace(&mut heap.is_patched, true) {
                trace.writer.write(Record::Patched { process });
            }
        }
    }

    /// A ring may speak only for its own process, and for a vfork child of that.
    fn thread_request(&self, record: &RingRecord, processes: &mut ProcessTable) -> Option<ThreadRequest> {
        let [request, argument, inner_pid, inner_tid, namespace] = std::array::from_fn(|index| record.number(index));
        let (inspector, heap) = (processes.inspector(), processes.heap(self.process));
        let own_pid = heap.local_pid?;
        let is_own = inner_pid == u64::from(heap.inner_pid);
        let child = || {
            inspector.local_pid(namespace, inner_pid as u32).filter(|&child| inspector.parent(child) == Some(own_pid))
        };
        let pid = if is_own { own_pid } else { child()? };
        let tid = if inner_tid == inner_pid { pid } else { inspector.local_tid(pid, inner_tid as u32)? };
        Some(ThreadRequest { request: *Request::ALL.get(request as usize)?, argument, pid, tid })
    }

    /// Takes a record about mappings or a pending free.
    fn change_memory(&mut self, record: &RingRecord, thread: ThreadId, heap: &mut HeapView, trace: &mut Trace) {
        let pages = range_of(record);
        match record.kind {
            Kind::MayFree => heap.memory.begin_free(thread, record.number(0)),
            Kind::MayUnmap => {
                self.is_remapping_anonymous = heap.memory.anonymous_mappings().contains(&pages.start);
                heap.memory.begin_unmap(thread, pages);
            }
            Kind::Commit => heap.memory.commit(thread, &mut trace.writer),
            Kind::Cancel => heap.memory.cancel(thread),
            Kind::Map | Kind::Remap => {
                let stack = self.stack.change(record, heap, trace);
                heap.memory.settle_before_map(thread, pages.clone(), &mut trace.writer);
                if record.kind == Kind::Map || self.is_remapping_anonymous {
                    heap.memory.map(thread, pages, stack, &mut trace.writer);
                } else {
                    // A file's pages have moved there, in place of any anonymous ones.
                    heap.memory.unmap(thread, pages, &mut trace.writer);
                }
            }
            Kind::Unmap => heap.memory.unmap(thread, pages, &mut trace.writer),
            _ => {}
        }
    }

    fn announce_process(&self, record: &RingRecord, processes: &mut ProcessTable, trace: &mut Trace) {
        let inspector = processes.inspector();
        let &mut HeapView { inner_pid, local_pid, .. } = processes.heap(self.process);
        let origin = match record.number(0) as u32 {
            0 => Origin::NewProgram,
            parent => Origin::Fork { parent_number: Some(parent) },
        };
        processes.heap(self.process).needs_patches = record.number(1) != 0;
        let mut command = record.text_after(2);
        command.pop_if(|byte| *byte == 0);
        if origin == Origin::NewProgram {
            trace.blind_spots.programs.account_for(inner_pid);
            // An attached process may have overwritten its own copy.
            if command.is_empty() {
                command = local_pid.and_then(|pid| inspector.command_line(pid)).unwrap_or_default();
            }
        }
        processes.heap(self.process).title.clone_from(&command);
        processes.announce(self.process, origin, command, &mut trace.writer);

        // The first thread gives the process its name. In an attached process, this ring may be another thread's.
        if self.tid != inner_pid {
            let name = local_pid.and_then(|pid| inspector.thread_name(pid, pid));
            processes.heap(self.process).threads.entry(inner_pid).or_default().name = name.unwrap_or_default();
        }
        processes.heap_thread_id(self.process, inner_pid, &mut trace.writer);
    }

    fn name_thread(&mut self, record: &RingRecord, heap: &mut HeapView, writer: &mut TraceWriter) {
        let tid = match record.number(0) as u32 {
            0 => self.tid,
            other => other,
        };
        // The name that a new thread has read may be older than one that its creator has just given it.
        let is_outdated =
            !self.has_named_thread && heap.threads.get(&tid).is_some_and(|thread| !thread.name.is_empty());
        self.has_named_thread = true;
        if !is_outdated {
            heap.rename_thread(tid, record.text_after(1), writer);
        }
    }
}

fn load_module(record: &RingRecord, heap: &mut HeapView, trace: &mut Trace) {
    let [slot, start, load_bias, id_length, role] = std::array::from_fn(|index| record.number(index));
    let text = record.text_after(5);
    let (build_id, path) = text.split_at((id_length as usize).min(text.len()));
    let module = trace.add_reported_module(ReportedModule {
        path,
        build_id: (!build_id.is_empty()).then(|| hex::encode(build_id)),
        pid: heap.local_pid,
        is_program: role == ModuleRole::Program as u64,
    });
    if role == ModuleRole::HookedAllocator as u64 {
        trace.blind_spots.allocators.exempt(module);
    }
    heap.load_module(slot as usize, module, trace.stacks.place_module(module, start, load_bias));
}
