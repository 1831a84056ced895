//! The code of one traced program.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memtrace_pt::{ExecutionMode, Instruction};
use rustc_hash::FxHashMap;

use super::functions::Found;
use crate::code::{Atlas, Role, Space};
use crate::drain::Transcript;
use crate::procfs;

pub struct Image {
    pub pid: u32,
    memory: File,
    pub space: Space,
    /// What the file has been told of that.
    told: Space,
    pub found: Found,
    instructions: FxHashMap<u64, Instruction>,
}

impl Image {
    pub fn open(pid: u32, tid: u32) -> io::Result<Self> {
        let (space, told, found, instructions) = Default::default();
        Ok(Self { pid, memory: File::open(format!("/proc/{tid}/mem"))?, space, told, found, instructions })
    }

    /// Asks through a thread, since the first one may have ended.
    pub fn read_mappings(&mut self, tid: u32, atlas: &mut Atlas) {
        let space = atlas.space_of(&procfs::mappings(tid).unwrap_or_default());
        if space != self.space {
            self.instructions.clear();
            self.space = space;
        }
    }

    pub fn word(&self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, address).map_or(0, |()| u64::from_ne_bytes(bytes))
    }

    /// Also makes sure that the file knows the code's mapping. `None` if it cannot be read or decoded.
    pub fn instruction(
        &mut self,
        tid: u32,
        address: u64,
        time: u64,
        atlas: &mut Atlas,
        transcript: &mut Transcript,
    ) -> Option<Instruction> {
        if let Some(known) = self.instructions.get(&address) {
            return Some(*known);
        }
        if !self.space.contains_key(&address) {
            self.read_mappings(tid, atlas);
        }
        let mut bytes = [0; 15];
        let length = self.memory.read_at(&mut bytes, address).ok()?;
        let instruction = Instruction::decode(&bytes[..length], address, ExecutionMode::Bits64)?;
        let (range, region) = self.space.get_key_value(&address)?;
        if self.told.get(&address) != Some(region) {
            transcript.tell_mapping((self.pid, tid), time, range, *region, atlas);
            self.told.insert(range.clone(), *region);
        }
        // Generated code may change at any time.
        if atlas.codes[region.code].role != Role::Generated {
            self.instructions.insert(address, instruction);
        }
        Some(instruction)
    }
}
