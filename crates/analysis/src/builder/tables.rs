//! Modules, locations, stacks and names, each stored once.

use memtrace_model::stacks::{self, Function, Origin};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::profile::{Location, LocationId, Module, ModuleId, Profile, SourceFrame, Stack, StackId};
use crate::symbols::origin;

/// The root of a stack that could not be followed to its end.
pub const TRUNCATED: LocationId = LocationId(0);

/// A frame whose name is known.
#[derive(Clone, Copy)]
pub struct NamedFrame<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: u32,
}

impl<'a> NamedFrame<'a> {
    pub fn bare(function: &'a str) -> Self {
        Self { function, file: None, line: 0 }
    }
}

pub struct Tables {
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    /// The mangled names that the trace carries, by module and address.
    pub carried_names: FxHashMap<ModuleId, RangeMap<u64, Vec<u8>>>,
    stacks: Vec<Stack>,
    functions: Vec<Function>,
    files: Vec<String>,
    module_ids: FxHashMap<Module, ModuleId>,
    location_ids: FxHashMap<(ModuleId, u64, Vec<SourceFrame>), LocationId>,
    stack_ids: FxHashMap<(StackId, LocationId), StackId>,
    /// By module.
    function_ids: FxHashMap<ModuleId, FxHashMap<String, u32>>,
    file_ids: FxHashMap<String, u32>,
}

impl Tables {
    pub fn new() -> Self {
        let truncated = Function { name: stacks::TRUNCATED.into(), module: String::new(), origin: Origin::Marker };
        Self {
            modules: vec![Module::default()],
            locations: vec![Location { frames: vec![SourceFrame::default()], ..Location::default() }],
            carried_names: FxHashMap::default(),
            stacks: vec![Stack::default()],
            functions: vec![truncated],
            files: vec![String::new()],
            module_ids: FxHashMap::default(),
            location_ids: FxHashMap::default(),
            stack_ids: FxHashMap::default(),
            function_ids: FxHashMap::default(),
            file_ids: FxHashMap::default(),
        }
    }

    pub fn module(&mut self, module: Module) -> ModuleId {
        *self.module_ids.entry(module).or_insert_with_key(|module| {
            self.modules.push(module.clone());
            ModuleId(self.modules.len() as u32 - 1)
        })
    }

    /// An address whose names are to be looked up in the module's files.
    pub fn location(&mut self, module: ModuleId, address: u64) -> LocationId {
        self.named_location(module, address, [])
    }

    /// `frames` are the real function and then those inlined into it.
    pub fn named_location<'a>(
        &mut self,
        module: ModuleId,
        address: u64,
        frames: impl IntoIterator<Item = NamedFrame<'a>>,
    ) -> LocationId {
        let frames = frames.into_iter().map(|frame| self.frame(module, frame)).collect();
        *self.location_ids.entry((module, address, frames)).or_insert_with_key(|(_, _, frames)| {
            self.locations.push(Location { module, address, frames: frames.clone(), is_function: false });
            LocationId(self.locations.len() as u32 - 1)
        })
    }

    /// A new location for the function that starts at `address`.
    pub fn function_location(&mut self, module: ModuleId, address: u64, name: Option<&str>) -> LocationId {
        let frames = name.map(|name| self.frame(module, NamedFrame::bare(name))).into_iter().collect();
        self.locations.push(Location { module, address, frames, is_function: true });
        LocationId(self.locations.len() as u32 - 1)
    }

    pub fn frame(&mut self, module: ModuleId, frame: NamedFrame) -> SourceFrame {
        let known = self.function_ids.entry(module).or_default();
        let function = known.get(frame.function).copied().unwrap_or_else(|| {
            let module = &self.modules[module.0 as usize];
            let (name, origin) = (frame.function.to_owned(), origin::of(frame.function, frame.file, module));
            known.insert(name.clone(), self.functions.len() as u32);
            self.functions.push(Function { name, module: module.name(), origin });
            self.functions.len() as u32 - 1
        });
        let file = frame.file.filter(|file| !file.is_empty()).map_or(0, |file| {
            self.file_ids.get(file).copied().unwrap_or_else(|| {
                self.file_ids.insert(file.into(), self.files.len() as u32);
                self.files.push(file.into());
                self.files.len() as u32 - 1
            })
        });
        SourceFrame { function, file, line: frame.line }
    }

    pub fn stack(&mut self, parent: StackId, location: LocationId) -> StackId {
        let next = StackId(self.stacks.len() as u32);
        let id = *self.stack_ids.entry((parent, location)).or_insert(next);
        if id == next { self.new_stack(parent, location) } else { id }
    }

    /// For formats that have interned their stacks already.
    pub fn new_stack(&mut self, parent: StackId, location: LocationId) -> StackId {
        self.stacks.push(Stack { parent, location });
        StackId(self.stacks.len() as u32 - 1)
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    pub fn move_into(self, profile: &mut Profile) {
        (profile.modules, profile.locations, profile.stacks) = (self.modules, self.locations, self.stacks);
        (profile.functions, profile.files) = (self.functions, self.files);
    }
}
