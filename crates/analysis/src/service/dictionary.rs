//! A service's stacks with their names. It only grows, and is stored in parts that each add to those before.

use std::path::Path;

use memtrace_format::varint::{put, take_u32};
use memtrace_model::stacks::{self, Function, Origin};
use memtrace_model::summary::SymbolStatus;
use prost::Message;

use super::block::{compress, damaged};
use crate::error::Result;
use crate::profile::{LocationId, Module, SourceFrame, Stack, StackId, get_or_grow};

const MAGIC: [u8; 8] = *b"\x89MTDIC1\n";
/// Each is stored as its index.
const ORIGINS: [Origin; 5] = [Origin::Own, Origin::Library, Origin::Runtime, Origin::Kernel, Origin::Marker];
const STATUSES: [SymbolStatus; 5] =
    [SymbolStatus::Missing, SymbolStatus::Mismatch, SymbolStatus::Exports, SymbolStatus::Names, SymbolStatus::Lines];

/// A later part may have it again, with better symbols.
#[derive(Clone, PartialEq, prost::Message)]
pub struct StoredModule {
    #[prost(uint32, tag = "1")]
    pub index: u32,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(string, optional, tag = "3")]
    pub id: Option<String>,
    #[prost(bool, tag = "4")]
    pub uses_file_offsets: bool,
    #[prost(uint32, tag = "5")]
    symbols: u32,
}

impl StoredModule {
    pub fn new(index: u32, module: &Module) -> Self {
        let path = module.path.to_string_lossy().into();
        Self { index, path, id: module.id.clone(), uses_file_offsets: module.uses_file_offsets, symbols: 0 }
    }

    pub fn to_module(&self) -> Module {
        Module { id: self.id.clone(), uses_file_offsets: self.uses_file_offsets, ..Module::at(self.path.as_bytes()) }
    }

    pub fn symbols(&self) -> SymbolStatus {
        STATUSES.get(self.symbols as usize).copied().unwrap_or(SymbolStatus::Missing)
    }

    pub fn set_symbols(&mut self, status: SymbolStatus) {
        self.symbols = STATUSES.iter().position(|&known| known == status).unwrap_or(0) as u32;
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredFunction {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    module: String,
    #[prost(uint32, tag = "3")]
    origin: u32,
    #[prost(uint32, tag = "4")]
    namesake: u32,
}

/// A later part may have it again, with better names.
#[derive(Clone, PartialEq, prost::Message)]
pub struct StoredLocation {
    #[prost(uint32, tag = "1")]
    pub index: u32,
    #[prost(uint32, tag = "2")]
    pub module: u32,
    /// `None` for one that came with its names.
    #[prost(uint64, optional, tag = "3")]
    pub address: Option<u64>,
    /// The function, the file and the line of each frame.
    #[prost(uint32, repeated, tag = "4")]
    pub frames: Vec<u32>,
}

impl StoredLocation {
    pub fn source_frames(&self) -> impl Iterator<Item = SourceFrame> {
        self.frames.as_chunks().0.iter().map(|&[function, file, line]| SourceFrame { function, file, line })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Part {
    #[prost(message, repeated, tag = "1")]
    modules: Vec<StoredModule>,
    #[prost(message, repeated, tag = "2")]
    functions: Vec<StoredFunction>,
    #[prost(string, repeated, tag = "3")]
    files: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<StoredLocation>,
    /// For each, varints of how far its parent lies before it, and of its location.
    #[prost(bytes = "vec", tag = "5")]
    stacks: Vec<u8>,
}

/// Row 0 of each table stands for none, as in a profile.
pub struct Dictionary {
    pub(super) modules: Vec<StoredModule>,
    pub(super) functions: Vec<Function>,
    pub(super) files: Vec<String>,
    pub(super) locations: Vec<StoredLocation>,
    pub(super) stacks: Vec<Stack>,
}

/// What a part is to hold: the rows from these indexes on, and these modules and locations.
pub struct Changes {
    pub first_function: usize,
    pub first_file: usize,
    pub first_stack: usize,
    pub modules: Vec<u32>,
    pub locations: Vec<u32>,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self {
            modules: vec![StoredModule::default()],
            functions: vec![Function::marker(stacks::TRUNCATED)],
            files: vec![String::new()],
            locations: vec![StoredLocation { frames: vec![0; 3], ..StoredLocation::default() }],
            stacks: vec![Stack::default()],
        }
    }
}

impl Dictionary {
    /// The parts are in their order.
    pub fn read(parts: &[impl AsRef<Path>]) -> Result<Self> {
        let mut dictionary = Self::default();
        for path in parts {
            let content = std::fs::read(path)?;
            let plain = zstd::decode_all(content.strip_prefix(&MAGIC).ok_or_else(|| damaged(()))?).map_err(damaged)?;
            dictionary.add_part(Part::decode(&plain[..]).map_err(damaged)?)?;
        }
        Ok(dictionary)
    }

    fn add_part(&mut self, part: Part) -> Result<()> {
        for module in part.modules {
            let index = module.index as usize;
            *get_or_grow(&mut self.modules, index) = module;
        }
        self.functions.extend(part.functions.into_iter().map(|StoredFunction { name, module, origin, namesake }| {
            Function { name, module, origin: ORIGINS.get(origin as usize).copied().unwrap_or(Origin::Own), namesake }
        }));
        self.files.extend(part.files);
        for location in part.locations {
            let index = location.index as usize;
            *get_or_grow(&mut self.locations, index) = location;
        }
        let mut rest = &part.stacks[..];
        while !rest.is_empty() {
            let parent = (self.stacks.len() as u32).checked_sub(take_u32(&mut rest).map_err(damaged)?);
            let location = LocationId(take_u32(&mut rest).map_err(damaged)?);
            self.stacks.push(Stack { parent: StackId(parent.ok_or_else(|| damaged(()))?), location });
        }
        Ok(())
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    /// An estimate from the lengths of the tables.
    pub fn memory_bytes(&self) -> usize {
        self.stacks.len() * 8 + self.locations.len() * 100 + self.functions.len() * 200
    }

    /// The changes that lead from an empty one to this.
    pub(super) fn everything(&self) -> Changes {
        Changes {
            first_function: 1,
            first_file: 1,
            first_stack: 1,
            modules: (1..self.modules.len() as u32).collect(),
            locations: (1..self.locations.len() as u32).collect(),
        }
    }

    /// `None` if nothing has changed.
    pub(super) fn encode_part(&self, changes: &Changes) -> Result<Option<Vec<u8>>> {
        let store = |Function { name, module, origin, namesake }: &Function| StoredFunction {
            namesake: *namesake,
            name: name.clone(),
            module: module.clone(),
            origin: ORIGINS.iter().position(|known| known == origin).unwrap_or(0) as u32,
        };
        let mut part = Part {
            modules: changes.modules.iter().map(|&index| self.modules[index as usize].clone()).collect(),
            functions: self.functions[changes.first_function..].iter().map(store).collect(),
            files: self.files[changes.first_file..].into(),
            locations: changes.locations.iter().map(|&index| self.locations[index as usize].clone()).collect(),
            stacks: Vec::new(),
        };
        for (index, stack) in self.stacks.iter().enumerate().skip(changes.first_stack) {
            put(&mut part.stacks, index as u64 - u64::from(stack.parent.0));
            put(&mut part.stacks, stack.location.0.into());
        }
        let plain = part.encode_to_vec();
        (!plain.is_empty()).then(|| Ok([&MAGIC[..], &compress(&plain)?].concat())).transpose()
    }
}
