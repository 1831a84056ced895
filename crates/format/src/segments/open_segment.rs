//! The segment that is being written. It defines modules, locations and stacks when they are first used.

use rustc_hash::FxHashMap;

use super::code::Code;
use crate::chunk::Chunk;
use crate::encoder::Encoder;
use crate::ids::{LocationId, ModuleId, ProcessId, StackId, ThreadId};
use crate::record::Record;

/// A module of the open segment.
pub struct UsedModule {
    /// As the segment numbers it.
    pub module: ModuleId,
    pub path: Vec<u8>,
    pub id: Vec<u8>,
    /// The addresses in this module that the segment has a location for.
    pub addresses: Vec<u64>,
}

/// Its maps lead from the stream's ids to the segment's.
#[derive(Default)]
pub struct OpenSegment {
    pub encoder: Encoder,
    full_chunks: Vec<Chunk>,
    modules: FxHashMap<ModuleId, ModuleId>,
    locations: FxHashMap<LocationId, LocationId>,
    stacks: FxHashMap<StackId, StackId>,
    processes: FxHashMap<ProcessId, ProcessId>,
    threads: FxHashMap<ThreadId, ThreadId>,
}

impl OpenSegment {
    pub fn has_module(&self, module: ModuleId) -> bool {
        self.modules.contains_key(&module)
    }

    fn module(&mut self, module: ModuleId, code: &Code) -> ModuleId {
        let next = ModuleId(self.modules.len() as u32 + 1);
        if module.0 == 0 {
            return module;
        }
        *self.modules.entry(module).or_insert_with(|| {
            let entry = code.modules[module.0 as usize].clone();
            self.encoder.record(&Record::Module { path: entry.path, id: entry.id });
            next
        })
    }

    fn location(&mut self, location: LocationId, code: &Code) -> LocationId {
        if let Some(&known) = self.locations.get(&location).or((location.0 == 0).then_some(&location)) {
            return known;
        }
        let (module, address) = code.locations[location.0 as usize];
        if let Some(name) = code.names.get(&(module, address)) {
            self.record(name.clone(), ThreadId(0), code);
        }
        let module = self.module(module, code);
        let defined = self.encoder.define_location(module, address);
        self.locations.insert(location, defined);
        defined
    }

    pub fn stack(&mut self, stack: StackId, code: &Code) -> StackId {
        let ancestry = std::iter::successors(Some(stack), |stack| Some(code.stacks[stack.0 as usize].parent));
        let undefined: Vec<_> = ancestry.take_while(|stack| stack.0 != 0 && !self.stacks.contains_key(stack)).collect();
        for new in undefined.into_iter().rev() {
            let node = code.stacks[new.0 as usize];
            let location = self.location(node.location, code);
            let parent = self.stacks.get(&node.parent).copied().unwrap_or_default();
            self.stacks.insert(new, self.encoder.define_stack(parent, location));
        }
        self.stacks.get(&stack).copied().unwrap_or_default()
    }

    /// `None` for a thread that the segment does not have.
    pub fn switch_to(&mut self, thread: ThreadId) -> Option<()> {
        self.encoder.switch_to(*self.threads.get(&thread)?);
        Some(())
    }

    /// The next record defines this process.
    pub fn add_process(&mut self, process: ProcessId) {
        self.processes.insert(process, ProcessId(self.processes.len() as u32 + 1));
    }

    /// The next record defines this thread.
    pub fn add_thread(&mut self, thread: ThreadId) {
        self.threads.insert(thread, ThreadId(self.threads.len() as u32 + 1));
    }

    /// Writes a record under the segment's ids, unless it is about a process or a thread that the segment lacks.
    pub fn record(&mut self, mut record: Record, current: ThreadId, code: &Code) -> Option<()> {
        let references = record.references();
        if references.has_current_thread {
            self.switch_to(current)?;
        }
        if let Some(thread) = references.thread {
            *thread = *self.threads.get(thread)?;
        }
        // A fork whose parent has gone names itself, so that it is still known to hold older blocks.
        let mut stand_in = ProcessId(0);
        if let Some(process) = references.process {
            *process = *self.processes.get(process)?;
            stand_in = *process;
        }
        if let Some(parent) = references.parent {
            *parent = self.processes.get(parent).copied().unwrap_or(stand_in);
        }
        if let Some(module) = references.module {
            *module = self.module(*module, code);
        }
        if let Some(stack) = references.stack {
            *stack = self.stack(*stack, code);
        }
        self.encoder.record(&record);
        self.end_chunk_if_full();
        Some(())
    }

    pub fn end_chunk_if_full(&mut self) {
        if self.encoder.is_full() {
            self.full_chunks.push(self.encoder.swap_chunk(Chunk::default()));
        }
    }

    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        self.full_chunks.push(self.encoder.swap_chunk(Chunk::default()));
        std::mem::take(&mut self.full_chunks)
    }

    pub fn used_modules(&self, code: &Code) -> Vec<UsedModule> {
        let describe = |(&in_stream, &module): (&ModuleId, &ModuleId)| {
            let entry = code.modules[in_stream.0 as usize].clone();
            (in_stream, UsedModule { module, path: entry.path, id: entry.id, addresses: Vec::new() })
        };
        let mut used: FxHashMap<_, _> = self.modules.iter().map(describe).collect();
        for location in self.locations.keys() {
            let (module, address) = code.locations[location.0 as usize];
            if let Some(used) = used.get_mut(&module) {
                used.addresses.push(address);
            }
        }
        used.into_values().collect()
    }
}
