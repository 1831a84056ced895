//! The code of one traced program.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memtrace_pt::Instruction;
use rustc_hash::FxHashMap;

use super::function_finder::WatchedAddresses;
use crate::arch::stepping::{MAX_INSTRUCTION_BYTES, decode_instruction};
use crate::module_cache::{CodeMap, ModuleCache, ModuleKind};
use crate::processes::{ProcessTable, TaskId};
use crate::procfs;
use crate::sources::control_flow::CodeMapping;
use crate::trace::Trace;

pub struct AddressSpace {
    memory: File,
    pub code_map: CodeMap,
    /// The mappings that the file has been given.
    written: CodeMap,
    pub watched: WatchedAddresses,
    /// The instructions that have been decoded, by address.
    instructions: FxHashMap<u64, Instruction>,
}

impl AddressSpace {
    /// The process is always asked through a thread, since its first one may have ended.
    pub fn open(tid: u32) -> io::Result<Self> {
        Ok(Self {
            memory: File::open(format!("/proc/{tid}/mem"))?,
            code_map: CodeMap::default(),
            written: CodeMap::default(),
            watched: WatchedAddresses::default(),
            instructions: FxHashMap::default(),
        })
    }

    pub fn read_mappings(&mut self, tid: u32, modules: &mut ModuleCache) {
        let code_map = modules.code_map(&procfs::mappings(tid).unwrap_or_default());
        if !code_map.iter().eq(self.code_map.iter()) {
            self.instructions.clear();
            self.code_map = code_map;
        }
    }

    /// Gives 0 if the word cannot be read.
    pub fn read_word(&self, address: u64) -> u64 {
        let mut bytes = [0; size_of::<u64>()];
        self.memory.read_exact_at(&mut bytes, address).map_or(0, |()| u64::from_ne_bytes(bytes))
    }

    /// Decodes the instruction that a thread is about to run, and makes sure that the file has its mapping by `time`.
    /// Gives `None` if it cannot be read or decoded.
    pub fn instruction_at(
        &mut self,
        address: u64,
        task: TaskId,
        time: u64,
        modules: &mut ModuleCache,
        processes: &mut ProcessTable,
        trace: &mut Trace,
    ) -> Option<Instruction> {
        if let Some(known) = self.instructions.get(&address) {
            return Some(*known);
        }
        if self.code_map.placement(address).is_none() {
            self.read_mappings(task.tid, modules);
        }
        let mut bytes = [0; MAX_INSTRUCTION_BYTES];
        let length = self.memory.read_at(&mut bytes, address).ok()?;
        let instruction = decode_instruction(&bytes[..length], address)?;
        let (range, placement) = self.code_map.get(address)?;
        if self.written.placement(address) != Some(placement) {
            CodeMapping::new(range, placement, modules).write(task, time, processes, trace);
            self.written.insert(range.clone(), *placement);
        }
        // Generated code may change at any time.
        if modules[placement.module].kind != ModuleKind::Generated {
            self.instructions.insert(address, instruction);
        }
        Some(instruction)
    }
}
