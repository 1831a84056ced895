//! Finds processes for each source, merges their two views, and ends them.

use std::collections::BTreeSet;
use std::process::ExitStatus;
use std::rc::Rc;

use memtrace_format::{ModuleId, ProcessEnding, ProcessId, Record, StackId, ThreadId, ThreadState};
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::heap_view::{HeapView, ProcessNumber};
use super::kernel_view::{KernelView, Task, TaskId};
use super::process::Process;
use super::requests::PendingRequest;
use super::rss_updates::RssUpdates;
use crate::procfs::Inspector;
use crate::trace::TraceWriter;

/// The place of a process that has a heap view. It is valid until that view ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessHandle(usize);

/// How a process that announces itself came to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A program has started, or the recorder has attached to it.
    NewProgram,
    /// The parent's number in the pool is not known for a process that reports through the socket.
    Fork { parent_number: Option<u32> },
}

pub struct ProcessTable {
    processes: Slab<Process>,
    /// The entries that have a heap view. Each round visits these, and must not pay for the rest of the slab, which
    /// stays as large as the largest burst of processes.
    heap_handles: BTreeSet<ProcessHandle>,
    /// The heap views of processes with rings.
    by_number: FxHashMap<ProcessNumber, ProcessHandle>,
    /// The kernel views.
    by_pid: FxHashMap<u32, usize>,
    /// These outlast their processes, since a child may announce itself after its parent has ended.
    ids_by_number: FxHashMap<ProcessNumber, ProcessId>,
    /// The modules of ended processes that reported blocks themselves.
    self_reporting_modules: FxHashSet<ModuleId>,
    /// The processes that have died of SIGKILL since [`Self::take_killed_pids`].
    killed_pids: Vec<u32>,
    /// Processes were running before the recording.
    is_attached: bool,
    /// The last program to end had announced its exit, or the kernel has, so the time of its end is in the file.
    was_last_end_announced: bool,
    pub rss_updates: RssUpdates,
    pub requests: Vec<PendingRequest>,
    inspector: Rc<dyn Inspector>,
}

impl ProcessTable {
    pub fn new(inspector: Rc<dyn Inspector>) -> Self {
        Self {
            processes: Slab::new(),
            heap_handles: BTreeSet::new(),
            by_number: FxHashMap::default(),
            by_pid: FxHashMap::default(),
            ids_by_number: FxHashMap::default(),
            self_reporting_modules: FxHashSet::default(),
            killed_pids: Vec::new(),
            is_attached: false,
            was_last_end_announced: false,
            rss_updates: RssUpdates::default(),
            requests: Vec::new(),
            inspector,
        }
    }

    pub fn set_attached(&mut self) {
        self.is_attached = true;
    }

    pub fn is_attached(&self) -> bool {
        self.is_attached
    }

    /// The processes that have a view. One that has both comes twice.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.heaps().filter_map(|(_, heap)| heap.local_pid).chain(self.by_pid.keys().copied())
    }

    /// Whether no process is left, and it is known when the last one ended.
    pub fn has_ended_at_known_time(&self) -> bool {
        self.processes.is_empty() && self.was_last_end_announced
    }

    pub fn inspector(&self) -> Rc<dyn Inspector> {
        Rc::clone(&self.inspector)
    }

    /// The threads that are in the file and may have further events.
    pub fn thread_ids(&self) -> Vec<ThreadId> {
        self.processes.iter().flat_map(|(_, process)| process.thread_ids()).collect()
    }

    pub fn forget_ended(&mut self) {
        self.ids_by_number.retain(|number, _| self.by_number.contains_key(number));
    }

    pub fn forget_stacks(&mut self) {
        self.processes.iter_mut().for_each(|(_, process)| process.forget_stacks());
    }
}

/// Heap views.
impl ProcessTable {
    /// Finds or adds the process that a ring belongs to.
    pub fn add_ring_process(&mut self, number: ProcessNumber, inner_pid: u32, namespace: u64) -> ProcessHandle {
        if let Some(&handle) = self.by_number.get(&number) {
            return handle;
        }
        let local_pid = self.inspector.local_pid(namespace, inner_pid);
        let handle = self.add_heap_view(HeapView::new(Some(number), inner_pid, local_pid));
        self.by_number.insert(number, handle);
        handle
    }

    /// Adds a process that reports through the socket.
    pub fn add_socket_process(&mut self, pid: u32) -> ProcessHandle {
        self.add_heap_view(HeapView::new(None, pid, Some(pid)))
    }

    fn add_heap_view(&mut self, mut heap: HeapView) -> ProcessHandle {
        heap.ending.pidfd = heap.local_pid.and_then(|pid| self.inspector.open_pidfd(pid));
        let handle = ProcessHandle(self.processes.insert(Process { heap: Some(heap), ..Process::default() }));
        self.heap_handles.insert(handle);
        handle
    }

    #[inline(always)]
    pub fn heap(&mut self, handle: ProcessHandle) -> &mut HeapView {
        self.processes[handle.0].heap()
    }

    /// `None` if the process is not in the file yet.
    pub fn id(&self, handle: ProcessHandle) -> Option<ProcessId> {
        self.processes[handle.0].id
    }

    /// All heap views, each with its id if it is in the file.
    pub fn heaps(&self) -> impl Iterator<Item = (Option<ProcessId>, &HeapView)> {
        let processes = self.heap_handles.iter().map(|handle| &self.processes[handle.0]);
        processes.filter_map(|process| Some((process.id, process.heap.as_ref()?)))
    }

    /// Visits the same as [`Self::heaps`], and lets each be changed.
    pub fn for_each_heap(&mut self, mut visit: impl FnMut(Option<ProcessId>, &mut HeapView)) {
        for handle in &self.heap_handles {
            let process = &mut self.processes[handle.0];
            visit(process.id, process.heap());
        }
    }

    pub fn heap_thread_id(&mut self, handle: ProcessHandle, inner_tid: u32, writer: &mut TraceWriter) -> ThreadId {
        self.processes[handle.0].heap_thread_id(inner_tid, &*self.inspector, writer)
    }

    /// Gives a process its entry in the file, or the one that it already has from the kernel. A forked process has an
    /// empty `command`.
    pub fn announce(&mut self, handle: ProcessHandle, origin: Origin, command: Vec<u8>, writer: &mut TraceWriter) {
        self.end_earlier_programs(handle, origin, writer);
        let parent = match origin {
            Origin::NewProgram => {
                self.heap(handle).is_recorded_from_start = !self.is_attached;
                self.id_of_attached_parent(handle)
            }
            Origin::Fork { parent_number } => parent_number.and_then(|number| self.inherit(handle, number)),
        };
        let &mut HeapView { number, inner_pid, local_pid, .. } = self.heap(handle);
        let pid = local_pid.unwrap_or(inner_pid);
        if !self.heap(handle).needs_patches {
            writer.declare_heap();
        }
        writer.totals.processes.add_program(pid);

        let id = match local_pid.and_then(|pid| self.take_unannounced(pid)) {
            Some(from_kernel) => self.merge_views(handle, from_kernel, command, writer),
            None => writer.define_process(pid, parent.unwrap_or_default(), command),
        };
        if let Some(parent) = parent.filter(|_| origin != Origin::NewProgram) {
            writer.write(Record::Fork { process: id, parent });
            self.heap(handle).has_recorded_ancestors = !self.is_attached;
        }
        let process = &mut self.processes[handle.0];
        process.id = Some(id);
        process.is_announced = true;
        if let Some(number) = number {
            self.ids_by_number.insert(number, id);
        }
    }

    /// The parent of a process that has been attached to, if that is being recorded too.
    fn id_of_attached_parent(&mut self, child: ProcessHandle) -> Option<ProcessId> {
        let pid = self.heap(child).local_pid.filter(|_| self.is_attached)?;
        let parent = self.inspector.parent(pid)?;
        self.heaps().find(|(_, heap)| heap.local_pid == Some(parent))?.0
    }

    /// Ends what had the same process id. That is a program whose exec went without a word, as by a raw system call,
    /// or a process whose end was not noticed before its id was reused.
    fn end_earlier_programs(&mut self, successor: ProcessHandle, origin: Origin, writer: &mut TraceWriter) {
        let Some(pid) = self.heap(successor).local_pid else { return };
        let replaced = self.find_heaps(|process, heap| process.id.is_some() && heap.local_pid == Some(pid));
        for handle in replaced.into_iter().filter(|&handle| handle != successor) {
            let heap = self.heap(handle);
            let has_process_ended = heap.liveness.is_gone || heap.ending.has_begun_exit || origin != Origin::NewProgram;
            heap.ending.is_replaced |= !has_process_ended;
            heap.liveness.is_gone = true;
            self.end_heap_if_finished(handle, writer);
        }
    }

    fn find_heaps(&self, matches: impl Fn(&Process, &HeapView) -> bool) -> Vec<ProcessHandle> {
        let has_match = |process: &Process| process.heap.as_ref().is_some_and(|heap| matches(process, heap));
        self.heap_handles.iter().copied().filter(|handle| has_match(&self.processes[handle.0])).collect()
    }

    /// Copies what a fork inherits, if the parent is still there, and returns the parent's id.
    fn inherit(&mut self, child: ProcessHandle, in_pool: u32) -> Option<ProcessId> {
        let parent_number = ProcessNumber { in_pool, ..self.heap(child).number? };
        if let Some(&parent) = self.by_number.get(&parent_number) {
            let mappings = self.heap(parent).memory.anonymous_mappings().clone();
            self.heap(child).memory.inherit_mappings(mappings);
            self.heap(child).reports_blocks = self.heap(parent).reports_blocks;
            self.heap(child).has_linked_in_allocator = self.heap(parent).has_linked_in_allocator;
        }
        self.ids_by_number.get(&parent_number).copied()
    }

    /// Takes out the entry that only the kernel has told of.
    fn take_unannounced(&mut self, pid: u32) -> Option<Process> {
        let key = *self.by_pid.get(&pid)?;
        (!self.processes[key].is_announced).then(|| self.processes.remove(key))
    }

    fn merge_views(
        &mut self,
        handle: ProcessHandle,
        mut from_kernel: Process,
        command: Vec<u8>,
        writer: &mut TraceWriter,
    ) -> ProcessId {
        // The process's own word counts, since `/proc` may have been read too late.
        if !command.is_empty() && command != from_kernel.kernel().command {
            from_kernel.kernel().command.clone_from(&command);
            if let Some(process) = from_kernel.id {
                writer.write(Record::ProcessTitle { process, command });
            }
        }
        let id = from_kernel.id_from_kernel(writer);
        self.by_pid.insert(from_kernel.kernel().pid, handle.0);
        self.processes[handle.0].kernel = from_kernel.kernel;
        id
    }

    /// Looks up whether the processes that `is_in_doubt` chooses still exist.
    pub fn check_liveness(&mut self, is_in_doubt: impl Fn(&HeapView) -> bool) {
        let inspector = self.inspector();
        self.for_each_heap(|_, heap| {
            if !heap.liveness.is_gone && is_in_doubt(heap) {
                heap.liveness.is_gone = heap.local_pid.is_some_and(|pid| inspector.is_gone(pid));
            }
        });
    }

    /// The recorder has reaped this process.
    pub fn set_reaped(&mut self, pid: u32, status: ExitStatus) {
        self.for_each_heap(|_, heap| {
            if heap.local_pid == Some(pid) {
                heap.ending.reaped_status = Some(status);
            }
        });
    }

    pub fn end_finished_heaps(&mut self, writer: &mut TraceWriter) {
        for handle in self.find_heaps(|_, heap| heap.is_finished()) {
            self.end_heap_if_finished(handle, writer);
        }
    }

    pub fn end_heap_if_finished(&mut self, handle: ProcessHandle, writer: &mut TraceWriter) {
        let process = &mut self.processes[handle.0];
        let Some(mut heap) = process.heap.take_if(|heap| heap.is_finished()) else { return };
        self.heap_handles.remove(&handle);
        if let Some(process) = process.id {
            heap.ending.is_replaced |= heap.liveness.is_in_exec;
            let ending = heap.ending.conclude(heap.local_pid, &*self.inspector);
            if ending == (ProcessEnding::Killed { signal: libc::SIGKILL as u32 }) {
                self.killed_pids.extend(heap.local_pid);
            }
            writer.write(Record::ProcessEnd { process, ending });
            if ending != ProcessEnding::Replaced {
                writer.totals.processes.release_id(heap.local_pid.unwrap_or(heap.inner_pid));
            }
            self.rss_updates.ended.push(process);
            self.was_last_end_announced = heap.ending.has_begun_exit;
        }
        if process.kernel.is_none() {
            self.processes.remove(handle.0);
        }
        if let Some(number) = heap.number {
            self.by_number.remove(&number);
        }
        if heap.reports_blocks {
            self.self_reporting_modules.extend(heap.modules);
        }
    }

    pub fn take_killed_pids(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.killed_pids)
    }

    /// The modules of all processes, ended or not, that have reported blocks themselves.
    pub fn self_reporting_modules(&self) -> impl Iterator<Item = ModuleId> {
        let heaps = self.heaps().map(|(_, heap)| heap);
        let running = heaps.filter(|heap| heap.reports_blocks).flat_map(|heap| &heap.modules);
        self.self_reporting_modules.iter().chain(running).copied()
    }
}

/// Kernel views. A process or a thread that is asked for is added if it is new.
impl ProcessTable {
    pub fn has_kernel_view(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    fn by_pid(&mut self, pid: u32) -> &mut Process {
        let key = *self.by_pid.entry(pid).or_insert_with(|| {
            let kernel = KernelView { pid, ..KernelView::default() };
            self.processes.insert(Process { kernel: Some(kernel), ..Process::default() })
        });
        &mut self.processes[key]
    }

    pub fn kernel_view(&mut self, pid: u32) -> &mut KernelView {
        self.by_pid(pid).kernel()
    }

    pub fn task(&mut self, TaskId { pid, tid }: TaskId) -> &mut Task {
        let inspector = self.inspector();
        let new_task = || Task { name: inspector.thread_name(pid, tid).unwrap_or_default(), ..Task::default() };
        self.kernel_view(pid).tasks.entry(tid).or_insert_with(new_task)
    }

    pub fn task_thread_id(&mut self, task: TaskId, writer: &mut TraceWriter) -> ThreadId {
        self.task(task).id.unwrap_or_else(|| self.by_pid(task.pid).task_thread_id(task.tid, writer))
    }

    pub fn rename_task(&mut self, task: TaskId, name: Vec<u8>, writer: &mut TraceWriter) {
        let task = self.task(task);
        if let Some(thread) = task.id {
            writer.write(Record::ThreadName { thread, name: name.clone() });
        }
        task.name = name;
    }

    /// Writes a change of state. Each wait is written, since it may be at another stack than the last.
    pub fn set_task_state(&mut self, task: TaskId, state: ThreadState, stack: StackId, writer: &mut TraceWriter) {
        let previous = std::mem::replace(&mut self.task(task).state, state);
        if previous != state || state == ThreadState::Blocked {
            let thread = self.task_thread_id(task, writer);
            writer.thread_state(thread, state, stack);
        }
    }

    /// Gives a process that was running already its parent, if that has a kernel view too.
    pub fn link_to_parent(&mut self, pid: u32, writer: &mut TraceWriter) {
        if let Some(parent) = self.inspector.parent(pid).filter(|&parent| self.has_kernel_view(parent)) {
            self.task_thread_id(TaskId::first_of(parent), writer);
            self.kernel_view(pid).parent = self.by_pid(parent).id_from_kernel(writer);
        }
    }

    /// `parent` has started a thread or a process.
    pub fn fork(&mut self, parent: TaskId, child: TaskId, writer: &mut TraceWriter) {
        let name = self.task(parent).name.clone();
        if child.pid != parent.pid {
            // The id may have been another process's, whose end was lost.
            self.end_kernel_view(child.pid, writer);
            let parent = self.by_pid(parent.pid);
            let inherited = KernelView {
                pid: child.pid,
                parent: parent.id.unwrap_or_default(),
                command: parent.kernel().command.clone(),
                code_map: parent.kernel().code_map.clone(),
                ..KernelView::default()
            };
            *self.kernel_view(child.pid) = inherited;
        }
        self.begin_task(child, name);
    }

    /// The process has started the program `name`.
    pub fn exec(&mut self, pid: u32, name: Vec<u8>, writer: &mut TraceWriter) {
        self.end_kernel_program(pid, ProcessEnding::Replaced, writer);
        // By now the process may have ended, or gone on to yet another program.
        let is_current = self.inspector.thread_name(pid, pid).as_ref() == Some(&name);
        let command = self.inspector.command_line(pid).filter(|_| is_current);
        self.kernel_view(pid).command = command.unwrap_or_else(|| name.clone());
        self.begin_task(TaskId::first_of(pid), name);
    }

    fn begin_task(&mut self, task: TaskId, name: Vec<u8>) {
        self.kernel_view(task.pid).tasks.entry(task.tid).or_default().name = name;
    }

    /// Ends a thread, and with the last one its process.
    pub fn exit(&mut self, task: TaskId, writer: &mut TraceWriter) {
        self.end_task(task, writer);
        if self.has_kernel_view(task.pid) && self.kernel_view(task.pid).tasks.is_empty() {
            self.end_kernel_view(task.pid, writer);
            self.was_last_end_announced = true;
        }
    }

    pub fn end_task(&mut self, task: TaskId, writer: &mut TraceWriter) {
        if self.has_kernel_view(task.pid) && self.kernel_view(task.pid).tasks.contains_key(&task.tid) {
            self.set_task_state(task, ThreadState::Ended, StackId(0), writer);
            self.kernel_view(task.pid).tasks.remove(&task.tid);
        }
    }

    /// The process has ended, and the kernel's records do not tell how.
    pub fn end_kernel_view(&mut self, pid: u32, writer: &mut TraceWriter) {
        writer.totals.processes.release_id(pid);
        self.end_kernel_program(pid, ProcessEnding::Unknown, writer);
    }

    fn end_kernel_program(&mut self, pid: u32, ending: ProcessEnding, writer: &mut TraceWriter) {
        let Some(&key) = self.by_pid.get(&pid) else { return };
        let tids: Vec<u32> = self.processes[key].kernel().tasks.keys().copied().collect();
        for tid in tids {
            self.end_task(TaskId { pid, tid }, writer);
        }
        self.by_pid.remove(&pid);
        let process = &mut self.processes[key];
        process.kernel = None;
        if let Some(process) = process.id.filter(|_| !process.is_announced) {
            writer.write(Record::ProcessEnd { process, ending });
        }
        if process.heap.is_none() {
            self.processes.remove(key);
        }
    }
}
