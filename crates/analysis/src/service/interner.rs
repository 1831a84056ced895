//! Adds the stacks of segments to a dictionary.
//!
//! An address is known by its module's id, so its names are looked up only once for the whole service, and again when
//! better symbols arrive.

use memtrace_model::stacks::Function;
use memtrace_model::summary::{Summary, SymbolStatus};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::dictionary::{Changes, Dictionary, StoredLocation, StoredModule};
use crate::profile::{Code, CodeTables, LocationId, Module, ModuleId, SourceFrame, Stack, StackId, scripts};
use crate::symbolize::{self, SymbolSource};

/// A segment's code, and what it takes to name it.
pub struct SegmentCode<'a> {
    pub code: &'a Code,
    /// By location: whether it came as a bare address.
    pub is_address: &'a [bool],
    pub embedded_symbols: &'a FxHashMap<ModuleId, RangeMap<u64, Vec<u8>>>,
}

#[derive(PartialEq, Eq, Hash)]
enum LocationKey {
    Address { module: u32, address: u64 },
    Named { module: u32, frames: Vec<u32> },
}

pub struct Interner {
    pub dictionary: Dictionary,
    pub changes: Changes,
    modules: FxHashMap<String, u32>,
    functions: FxHashMap<Function, u32>,
    files: FxHashMap<String, u32>,
    locations: FxHashMap<LocationKey, u32>,
    stacks: FxHashMap<(u32, u32), u32>,
    /// The addresses that are yet to be named.
    unnamed: CodeTables,
    /// Each one's id in `unnamed` and in the dictionary.
    unnamed_ids: Vec<(LocationId, u32)>,
}

/// Hosts may have one build under different paths.
fn module_key(module: &StoredModule) -> String {
    let id = module.id.as_ref().filter(|id| !id.is_empty());
    format!("{}{}", u8::from(module.uses_file_offsets), id.unwrap_or(&module.path))
}

fn location_key(location: &StoredLocation) -> LocationKey {
    match location.address {
        Some(address) => LocationKey::Address { module: location.module, address },
        None => LocationKey::Named { module: location.module, frames: location.frames.clone() },
    }
}

impl Interner {
    pub fn new(dictionary: Dictionary) -> Self {
        let Dictionary { modules, functions, files, locations, stacks } = &dictionary;
        Self {
            changes: Changes {
                first_function: functions.len(),
                first_file: files.len(),
                first_stack: stacks.len(),
                modules: Vec::new(),
                locations: Vec::new(),
            },
            modules: modules.iter().map(module_key).zip(0..).collect(),
            functions: functions.iter().cloned().zip(0..).collect(),
            files: files.iter().cloned().zip(0..).collect(),
            locations: locations.iter().map(location_key).zip(0..).collect(),
            stacks: stacks.iter().map(|stack| (stack.parent.0, stack.location.0)).zip(0..).skip(1).collect(),
            unnamed: CodeTables::default(),
            unnamed_ids: Vec::new(),
            dictionary,
        }
    }

    /// By the segment's stack: its id in the dictionary.
    pub fn add_stacks(&mut self, segment: &SegmentCode) -> Vec<u32> {
        let code = segment.code;
        let modules: Vec<_> = code.modules.iter().map(|module| self.module(module)).collect();
        let mut locations = vec![None; code.locations.len()];
        let mut ids = vec![0; code.stacks.len()];
        for (index, stack) in code.stacks.iter().enumerate().skip(1) {
            let in_segment = stack.location.0 as usize;
            let location = *locations[in_segment].get_or_insert_with(|| self.location(segment, in_segment, &modules));
            ids[index] = self.stack(ids[stack.parent.0 as usize], location);
        }
        ids
    }

    /// The stack that is `parent` with one more frame, which is only a name.
    pub fn add_label(&mut self, parent: u32, function: &Function) -> u32 {
        let frames = vec![self.function(function, ""), 0, 0];
        let (location, _) = self.intern_location(StoredLocation { frames, ..StoredLocation::default() });
        self.stack(parent, location)
    }

    fn stack(&mut self, parent: u32, location: u32) -> u32 {
        *self.stacks.entry((parent, location)).or_insert_with(|| {
            self.dictionary.stacks.push(Stack { parent: StackId(parent), location: LocationId(location) });
            self.dictionary.stacks.len() as u32 - 1
        })
    }

    fn module(&mut self, module: &Module) -> u32 {
        let mut stored = StoredModule::new(self.dictionary.modules.len() as u32, module);
        stored.set_symbols(SymbolStatus::Lines);
        *self.modules.entry(module_key(&stored)).or_insert_with(|| {
            self.changes.modules.push(stored.index);
            self.dictionary.modules.push(stored);
            self.dictionary.modules.len() as u32 - 1
        })
    }

    /// Each segment numbers its namesakes anew. A script's function has all of its lines in one file, which thus gives it a
    /// lasting number. Native functions of one name and module become one.
    fn function(&mut self, function: &Function, file: &str) -> u32 {
        let is_script = scripts::is_script_function(function);
        let namesake = if is_script { crc32fast::hash(scripts::lasting_name(file).as_bytes()) } else { 0 };
        *self.functions.entry(Function { namesake, ..function.clone() }).or_insert_with_key(|function| {
            self.dictionary.functions.push(function.clone());
            self.dictionary.functions.len() as u32 - 1
        })
    }

    fn frames(&mut self, frames: &[SourceFrame], code: &Code) -> Vec<u32> {
        let mut numbers = Vec::new();
        for frame in frames {
            let path = &code.files[frame.file as usize];
            let file = *self.files.entry(path.clone()).or_insert_with_key(|file| {
                self.dictionary.files.push(file.clone());
                self.dictionary.files.len() as u32 - 1
            });
            numbers.extend([self.function(code.function_of(frame), path), file, frame.line]);
        }
        numbers
    }

    /// Also says whether it is new.
    fn intern_location(&mut self, location: StoredLocation) -> (u32, bool) {
        let next = self.dictionary.locations.len() as u32;
        let index = *self.locations.entry(location_key(&location)).or_insert(next);
        if index == next {
            self.changes.locations.push(index);
            self.dictionary.locations.push(StoredLocation { index, ..location });
        }
        (index, index == next)
    }

    fn location(&mut self, segment: &SegmentCode, index: usize, modules: &[u32]) -> u32 {
        let location = &segment.code.locations[index];
        let module = modules[location.module.0 as usize];
        let address = segment.is_address.get(index).is_some_and(|is_address| *is_address).then_some(location.address);
        let frames = if address.is_some() { Vec::new() } else { self.frames(&location.frames, segment.code) };
        let (id, is_new) = self.intern_location(StoredLocation { index: 0, module, address, frames });
        if is_new && address.is_some() {
            let module = self.ask_for_names(id);
            let symbols = segment.embedded_symbols.get(&location.module);
            if let Some((range, name)) = symbols.and_then(|symbols| symbols.get_key_value(&location.address)) {
                self.unnamed.embedded_symbols.entry(module).or_default().insert(range.clone(), name.clone());
            }
        }
        id
    }

    /// Returns the id of its module among the unnamed.
    fn ask_for_names(&mut self, id: u32) -> ModuleId {
        let location = &self.dictionary.locations[id as usize];
        let module = match location.module {
            0 => ModuleId(0),
            index => self.unnamed.intern_module(self.dictionary.modules[index as usize].to_module()),
        };
        self.unnamed_ids.push((self.unnamed.intern_address(module, location.address.unwrap_or(0)), id));
        module
    }

    /// Has the addresses in modules without lines named again, in case that better files have come.
    pub fn ask_for_better_names(&mut self) {
        let Dictionary { locations, modules, .. } = &self.dictionary;
        let may_improve = |location: &&StoredLocation| {
            location.address.is_some() && modules[location.module as usize].symbols() < SymbolStatus::Lines
        };
        let ids: Vec<_> = locations.iter().filter(may_improve).map(|location| location.index).collect();
        for id in ids {
            self.ask_for_names(id);
        }
    }

    /// Names the addresses that are new, and those whose module now has better symbols. A module keeps the worst status
    /// that any of its names has. Returns the ids of those without lines.
    pub fn name_addresses(&mut self, files: &mut dyn SymbolSource, asked_for_better: bool) -> Vec<String> {
        let mut tables = std::mem::take(&mut self.unnamed);
        let mut summary = Summary::default();
        symbolize::name_locations(&mut tables, files, &mut summary);
        let code = tables.finish();
        let mut has_improved = vec![false; self.dictionary.modules.len()];
        for status in &summary.modules {
            let is_same = |module: &&mut StoredModule| {
                module.path == status.path && module.id.as_ref().filter(|id| !id.is_empty()) == status.id.as_ref()
            };
            for module in self.dictionary.modules.iter_mut().filter(is_same) {
                has_improved[module.index as usize] = asked_for_better && status.symbols > module.symbols();
                if has_improved[module.index as usize] || status.symbols < module.symbols() {
                    module.set_symbols(status.symbols);
                    self.changes.modules.push(module.index);
                }
            }
        }
        for (named, id) in std::mem::take(&mut self.unnamed_ids) {
            let stored = &self.dictionary.locations[id as usize];
            if stored.frames.is_empty() || has_improved[stored.module as usize] {
                self.changes.locations.extend((!stored.frames.is_empty()).then_some(id));
                self.dictionary.locations[id as usize].frames =
                    self.frames(&code.locations[named.0 as usize].frames, &code);
            }
        }
        summary
            .modules
            .into_iter()
            .filter(|status| status.symbols < SymbolStatus::Lines)
            .filter_map(|status| status.id)
            .collect()
    }
}
