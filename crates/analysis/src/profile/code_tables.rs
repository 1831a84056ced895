//! Interns modules, functions, files, locations and stacks while a trace is read and symbolized.

use indexmap::{Equivalent, IndexMap, IndexSet};
use memtrace_format::{LocationId, ModuleId, StackId};
use memtrace_model::stacks::{self, Function, Origin};
use rangemap::RangeMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::code::{Code, Location, Module, SourceFrame, Stack};
use super::origin;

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
    /// A frame without a file or a line.
    pub fn bare(function: &'a str) -> Self {
        Self { function, file: None, line: 0 }
    }
}

/// Looks a function up without copying its name. It hashes like the tuple that it stands for.
#[derive(Hash)]
struct FunctionKey<'a>(ModuleId, &'a str);

impl Equivalent<(ModuleId, String)> for FunctionKey<'_> {
    fn equivalent(&self, (module, name): &(ModuleId, String)) -> bool {
        self.0 == *module && self.1 == name
    }
}

/// The interners hold no row for "none", so an id is the index plus 1.
fn id_at(index: usize) -> u32 {
    index as u32 + 1
}

/// What becomes a [`Code`] once all locations have names.
pub struct CodeTables {
    no_module: Module,
    modules: IndexSet<Module, FxBuildHasher>,
    functions: IndexMap<(ModuleId, String), Origin, FxBuildHasher>,
    files: IndexSet<String, FxBuildHasher>,
    // These two are no interners, since rows are also added without a look-up, and symbolizing changes locations.
    pub locations: Vec<Location>,
    location_ids: FxHashMap<(ModuleId, u64, Vec<SourceFrame>), LocationId>,
    stacks: Vec<Stack>,
    stack_ids: FxHashMap<(StackId, LocationId), StackId>,
    /// The mangled function names that the trace itself holds, by module and address. They serve if no file is found.
    pub embedded_symbols: FxHashMap<ModuleId, RangeMap<u64, Vec<u8>>>,
}

impl Default for CodeTables {
    fn default() -> Self {
        Self {
            no_module: Module::default(),
            modules: IndexSet::default(),
            functions: IndexMap::default(),
            files: IndexSet::default(),
            locations: vec![Location { frames: vec![SourceFrame::default()], ..Location::default() }],
            location_ids: FxHashMap::default(),
            stacks: vec![Stack::default()],
            stack_ids: FxHashMap::default(),
            embedded_symbols: FxHashMap::default(),
        }
    }
}

impl CodeTables {
    pub fn intern_module(&mut self, module: Module) -> ModuleId {
        ModuleId(id_at(self.modules.insert_full(module).0))
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        id.0.checked_sub(1).map_or(&self.no_module, |index| &self.modules[index as usize])
    }

    /// All modules in the order of their ids, starting with the one for "none".
    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        std::iter::once(&self.no_module).chain(&self.modules)
    }

    /// An address whose names are to be looked up in the module's files.
    pub fn intern_address(&mut self, module: ModuleId, address: u64) -> LocationId {
        self.intern_location(module, address, [])
    }

    /// A location that is only a name, such as a marker or a frame of folded stacks.
    pub fn intern_label(&mut self, name: &str) -> LocationId {
        self.intern_location(ModuleId(0), 0, [NamedFrame::bare(name)])
    }

    /// `frames` are the real function and then those inlined into it.
    pub fn intern_location<'a>(
        &mut self,
        module: ModuleId,
        address: u64,
        frames: impl IntoIterator<Item = NamedFrame<'a>>,
    ) -> LocationId {
        let frames = frames.into_iter().map(|frame| self.intern_frame(module, frame)).collect();
        *self.location_ids.entry((module, address, frames)).or_insert_with_key(|(_, _, frames)| {
            self.locations.push(Location { module, address, frames: frames.clone(), is_function: false });
            LocationId(self.locations.len() as u32 - 1)
        })
    }

    /// Adds a location for the whole function that starts at `address`.
    pub fn push_function_location(&mut self, module: ModuleId, address: u64, name: Option<&str>) -> LocationId {
        let frames = name.map(|name| self.intern_frame(module, NamedFrame::bare(name))).into_iter().collect();
        self.locations.push(Location { module, address, frames, is_function: true });
        LocationId(self.locations.len() as u32 - 1)
    }

    /// A function's origin is judged from the first of its frames that is interned.
    pub fn intern_frame(&mut self, module: ModuleId, frame: NamedFrame) -> SourceFrame {
        let function = self.functions.get_index_of(&FunctionKey(module, frame.function)).unwrap_or_else(|| {
            let origin = origin::classify(frame.function, frame.file, self.module(module));
            self.functions.insert_full((module, frame.function.into()), origin).0
        });
        let file = frame.file.filter(|path| !path.is_empty()).map_or(0, |path| self.intern_file(path));
        SourceFrame { function: id_at(function), file, line: frame.line }
    }

    fn intern_file(&mut self, path: &str) -> u32 {
        id_at(self.files.get_index_of(path).unwrap_or_else(|| self.files.insert_full(path.into()).0))
    }

    pub fn intern_stack(&mut self, parent: StackId, location: LocationId) -> StackId {
        let next = StackId(self.stacks.len() as u32);
        let id = *self.stack_ids.entry((parent, location)).or_insert(next);
        if id == next { self.push_stack(parent, location) } else { id }
    }

    /// Adds a stack without a look-up, for formats that have interned their stacks already.
    pub fn push_stack(&mut self, parent: StackId, location: LocationId) -> StackId {
        self.stacks.push(Stack { parent, location });
        StackId(self.stacks.len() as u32 - 1)
    }

    /// The number of stacks, with the empty one.
    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    /// Drops what served only for look-ups.
    pub fn finish(self) -> Code {
        let modules: Vec<_> = std::iter::once(self.no_module).chain(self.modules).collect();
        let truncated = Function { name: stacks::TRUNCATED.into(), module: String::new(), origin: Origin::Marker };
        let functions = self.functions.into_iter().map(|((module, name), origin)| Function {
            name,
            module: modules[module.0 as usize].name(),
            origin,
        });
        Code {
            functions: std::iter::once(truncated).chain(functions).collect(),
            files: std::iter::once(String::new()).chain(self.files).collect(),
            modules,
            locations: self.locations,
            stacks: self.stacks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_one_name_in_one_module() {
        let mut tables = CodeTables::default();
        let [app, library, app_again] =
            [&b"/app"[..], b"/lib.so", b"/app"].map(|path| tables.intern_module(Module::at(path)));
        assert_eq!([app, library, app_again], [1, 2, 1].map(ModuleId));

        let frame = NamedFrame { function: "init", file: Some("init.c"), line: 3 };
        let frames = [app, library, app].map(|module| tables.intern_frame(module, frame));
        assert_eq!(frames.map(|frame| (frame.function, frame.file)), [(1, 1), (2, 1), (1, 1)]);

        let code = tables.finish();
        assert_eq!(code.function_of(&frames[1]).module, "lib.so");
        assert_eq!(code.file_of(&frames[1]), Some("init.c"));
    }
}
