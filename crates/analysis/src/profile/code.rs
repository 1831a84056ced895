//! The traced program's code: modules, functions, addresses, and the stacks made of them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use memtrace_format::{LocationId, ModuleId, StackId};
use memtrace_model::stacks::{Function, Origin};

/// An executable or a shared library, as the trace describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    /// The build id. `None` if the format has none, so that only the path can find the file.
    pub id: Option<String>,
    /// Whether its locations are offsets in the file instead of the ELF file's virtual addresses.
    pub uses_file_offsets: bool,
    /// The summed sizes of its segments, which tell most builds apart where there is no id.
    pub loaded_bytes: Option<u64>,
    pub is_kernel: bool,
    /// Whether the tool that wrote the trace has looked up its names already.
    pub is_symbolized: bool,
}

impl Module {
    /// A module of which only the path is known.
    pub fn at(path: &[u8]) -> Self {
        Self { path: OsStr::from_bytes(path).into(), ..Self::default() }
    }

    /// The last part of its path.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// A code address, and the source positions that it stands for.
#[derive(Clone, Default)]
pub struct Location {
    pub module: ModuleId,
    pub address: u64,
    /// The real function first, then those inlined into it. Empty until symbols are looked up.
    pub frames: Vec<SourceFrame>,
    /// Whether it stands for a whole function. Functions that are inlined at that address are then left out.
    pub is_function: bool,
}

/// A position in the source, as ids into [`Code`]. A file or line of 0 is unknown.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

/// A node in the tree of all stacks. Its parent has a lower id.
#[derive(Clone, Copy, Default)]
pub struct Stack {
    pub parent: StackId,
    /// The innermost frame.
    pub location: LocationId,
}

/// The finished tables, each indexed by id.
#[derive(Default)]
pub struct Code {
    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    pub files: Vec<String>,
    pub locations: Vec<Location>,
    pub stacks: Vec<Stack>,
}

impl Code {
    /// The frames of a stack's innermost location, outermost first.
    pub fn frames_of(&self, stack: usize) -> &[SourceFrame] {
        if stack == 0 { &[] } else { &self.locations[self.stacks[stack].location.0 as usize].frames }
    }

    pub fn parent_of(&self, stack: usize) -> usize {
        self.stacks[stack].parent.0 as usize
    }

    pub fn function_of(&self, frame: &SourceFrame) -> &Function {
        &self.functions[frame.function as usize]
    }

    pub fn file_of(&self, frame: &SourceFrame) -> Option<&str> {
        (frame.file != 0).then(|| self.files[frame.file as usize].as_str())
    }

    /// The files that the user's own functions come from.
    pub fn own_source_files(&self) -> BTreeSet<&str> {
        let frames = self.locations.iter().flat_map(|location| &location.frames);
        let own = frames.filter(|frame| self.function_of(frame).origin == Origin::Own);
        own.filter_map(|frame| self.file_of(frame)).collect()
    }
}
