//! The copy of `/proc/self/maps` that ends the profiles of jemalloc and gperftools, and stacks of addresses in it.

use memtrace_binaries::{AddressMap, Placement};

use super::maps_line::MapsLine;
use crate::profile::{CodeTables, Module, ModuleId, StackId};

#[derive(Default)]
pub struct MemoryMap {
    modules: AddressMap<ModuleId>,
    /// Where the main thread's stack ends. The kernel chooses that at random for each run of a program.
    pub stack_end: Option<u64>,
    /// The path of the lowest mapped file, which is the program.
    pub program: Option<String>,
}

impl MemoryMap {
    pub fn is_empty(&self) -> bool {
        self.modules.is_empty()
    }

    /// `None` for a line that describes no mapping.
    pub fn add_line(&mut self, line: &[u8], tables: &mut CodeTables) -> Option<()> {
        let MapsLine { range, offset, path, .. } = MapsLine::parse(line)?;
        if path == b"[stack]" {
            self.stack_end = Some(range.end);
        } else if !path.is_empty() && (!path.starts_with(b"[") || path == b"[vdso]") {
            self.program.get_or_insert_with(|| String::from_utf8_lossy(path).into_owned());
            // A path that ends in " (deleted)" keeps that, since a file that is there now is another.
            let module = tables.intern_module(Module { uses_file_offsets: true, ..Module::at(path) });
            self.modules.insert(range.clone(), Placement::at_file_offset(module, range.start, offset));
        }
        Some(())
    }

    /// The addresses lie within instructions, and go from the outermost frame inwards.
    pub fn intern_stack(&self, addresses: impl Iterator<Item = u64>, tables: &mut CodeTables) -> StackId {
        addresses.fold(StackId(0), |parent, address| {
            let (module, address) = self.modules.resolve(address).unwrap_or((ModuleId(0), address));
            let location = tables.intern_address(module, address);
            tables.intern_stack(parent, location)
        })
    }
}
