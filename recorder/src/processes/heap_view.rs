//! What a process has reported of itself, through its rings or the socket.

use memtrace_format::{ModuleId, Record, ThreadId};
use memtrace_shm::MODULE_SLOTS;
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::ending_evidence::EndingEvidence;
use super::memory::ProcessMemory;
use crate::python::PythonCodes;
use crate::trace::{KeyBias, TraceWriter};

/// The number that a process has taken from its pool, which unlike a process id is never reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProcessNumber {
    pub pool_index: usize,
    pub in_pool: u32,
}

#[derive(Default)]
pub struct HeapThread {
    /// A thread enters the file with its first event.
    pub(super) id: Option<ThreadId>,
    pub name: Vec<u8>,
    /// There can be several, as when a new thread gets the id of one whose ring is still being read.
    open_rings: u32,
}

/// The evidence on whether a process can still report anything.
#[derive(Default)]
pub struct Liveness {
    /// The rings that have not been read to their end. The socket counts as one.
    pub open_channels: u32,
    /// The rings whose threads are alive. While there is one, the process need not be looked up.
    pub living_writers: u32,
    /// The kernel may fail to mark the end of one of those threads.
    pub needs_polling: bool,
    /// It has called exec, and that call has not failed.
    pub is_in_exec: bool,
    pub is_gone: bool,
}

#[derive(Default)]
pub struct HeapView {
    /// A process that reports through the socket has none.
    pub number: Option<ProcessNumber>,
    /// The process id as the process knows it.
    pub inner_pid: u32,
    /// The process id in the recorder's PID namespace, if it can be found.
    pub local_pid: Option<u32>,
    /// By thread id as the process knows it.
    pub threads: FxHashMap<u32, HeapThread>,
    pub liveness: Liveness,
    pub ending: EndingEvidence,
    pub memory: ProcessMemory,
    /// The memory that the recorder has added to the process.
    pub recorder_memory: RangeSet<u64>,
    pub modules: Vec<ModuleId>,
    /// By the slot that the process's frames name.
    module_slots: Vec<KeyBias>,
    pub python_codes: PythonCodes,
    /// The address of Python's type `object`, if its objects are recorded.
    pub python_base_type: Option<u64>,
    /// The command line as the file has it. It is empty for a forked child that still has its parent's.
    pub title: Vec<u8>,
    /// It reports blocks itself, with `memtrace.h` or `memtrace-alloc`.
    pub reports_blocks: bool,
    /// It is a static program, of whose heap nothing is known unless its allocator is patched.
    pub needs_patches: bool,
    /// The file says that all of its allocations should have been recorded.
    pub is_patched: bool,
    pub has_linked_in_allocator: bool,
    /// Its heap has no blocks from before the recording, or from before a fork.
    pub is_recorded_from_start: bool,
    /// It was forked, and all that it has inherited is in the file as its ancestors'.
    pub has_recorded_ancestors: bool,
}

impl HeapView {
    pub(super) fn new(number: Option<ProcessNumber>, inner_pid: u32, local_pid: Option<u32>) -> Self {
        Self { number, inner_pid, local_pid, ..Self::default() }
    }

    /// An unknown slot stands for code outside any module.
    #[inline(always)]
    pub fn module_in_slot(&self, slot: u16) -> KeyBias {
        self.module_slots.get(usize::from(slot)).copied().unwrap_or_default()
    }

    /// A slot is used again once its module has been unloaded.
    pub fn load_module(&mut self, slot: usize, module: ModuleId, bias: KeyBias) {
        let slot = slot % MODULE_SLOTS;
        if slot >= self.module_slots.len() {
            self.module_slots.resize(slot + 1, KeyBias::default());
        }
        self.module_slots[slot] = bias;
        if !self.modules.contains(&module) {
            self.modules.push(module);
        }
    }

    pub fn open_ring(&mut self, tid: u32) {
        self.liveness.open_channels += 1;
        self.liveness.living_writers += 1;
        self.threads.entry(tid).or_default().open_rings += 1;
    }

    pub fn close_ring(&mut self, tid: u32) {
        self.liveness.open_channels -= 1;
        let thread = self.threads.entry(tid).or_default();
        thread.open_rings -= 1;
        if thread.open_rings == 0 {
            self.threads.remove(&tid);
        }
    }

    pub fn rename_thread(&mut self, tid: u32, name: Vec<u8>, writer: &mut TraceWriter) {
        // A thread that has no ring yet reads its own name when it gets one.
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if let Some(id) = thread.id {
            writer.write(Record::ThreadName { thread: id, name: name.clone() });
        }
        thread.name = name;
    }

    /// Whether nothing more can come. The end of its last ring does not prove that, since threads that never allocated
    /// may live on. But for a process that cannot be looked up, there is no other evidence.
    pub(super) fn is_finished(&self) -> bool {
        let Liveness { open_channels, is_in_exec, is_gone, .. } = self.liveness;
        open_channels == 0 && (is_gone || is_in_exec || self.local_pid.is_none())
    }
}
