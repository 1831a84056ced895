//! The files whose code the recorded processes have mapped, with the tables that unwind stacks through them.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::ops::Index;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use memtrace_binaries::arch::{Host, HostRegisters};
use memtrace_binaries::unwind::{CodeLocation, StackWalker, UnwindTables, WalkResult};
use memtrace_binaries::{AddressMap, Placement, VDSO, own_vdso};
use object::ReadCache;
use rustc_hash::FxHashMap;

use crate::module_names::{GLIBC_FILE_NAMES, is_interpreter_file};
use crate::preload::library;
use crate::procfs::{Mapping, files};

/// A module's place in its [`ModuleCache`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleHandle(usize);

/// Which code lies where in one process. It resolves an address to a module and an offset in that module's file.
pub type CodeMap = AddressMap<ModuleHandle>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModuleKind {
    Ordinary,
    Loader,
    /// The recorder's own library.
    Preload,
    Vdso,
    /// Code without a file, as from a JIT compiler.
    Generated,
}

pub struct CachedModule {
    pub path: PathBuf,
    pub kind: ModuleKind,
    /// It is CPython and nothing else.
    pub is_python: bool,
    inode: u64,
    unwind_tables: OnceCell<Rc<UnwindTables<Host>>>,
    /// The last process through which the tables could not be read.
    failed_pid: Cell<Option<u32>>,
}

impl CachedModule {
    fn new(path: PathBuf, inode: u64) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let kind = match &*name {
            VDSO => ModuleKind::Vdso,
            _ if name.contains(library::file_name()) => ModuleKind::Preload,
            _ if name.starts_with("ld-linux") || name.starts_with("ld-2.") => ModuleKind::Loader,
            _ if inode == 0 || path.starts_with("/dev") => ModuleKind::Generated,
            _ => ModuleKind::Ordinary,
        };
        Self {
            is_python: is_interpreter_file(&name),
            path,
            kind,
            inode,
            unwind_tables: OnceCell::new(),
            failed_pid: Cell::new(None),
        }
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn is_glibc(&self) -> bool {
        GLIBC_FILE_NAMES.iter().any(|name| self.file_name().starts_with(name))
    }

    /// Opens the file that the process has mapped, and never another one that has taken its path.
    pub fn open(&self, pid: u32) -> Option<File> {
        // Overlay file systems put their own bits in the upper half of an inode.
        let is_same = |file: &File| file.metadata().is_ok_and(|metadata| metadata.ino() as u32 == self.inode as u32);
        files::candidates(Some(pid), &self.path).find(is_same)
    }

    /// The tables are read at the first call, through the process `pid`. A file in a container cannot be reached through
    /// a process that has ended, so the next process gets another try.
    pub fn unwind_tables(&self, pid: u32) -> Option<&Rc<UnwindTables<Host>>> {
        if self.unwind_tables.get().is_none() && self.failed_pid.replace(Some(pid)) != Some(pid) {
            let tables = Rc::new(self.load_unwind_tables(pid)?);
            return Some(self.unwind_tables.get_or_init(|| tables));
        }
        self.unwind_tables.get()
    }

    fn load_unwind_tables(&self, pid: u32) -> Option<UnwindTables<Host>> {
        match self.kind {
            ModuleKind::Vdso => Some(UnwindTables::load(&object::File::parse(own_vdso()).ok()?, None, VDSO)),
            ModuleKind::Preload => Some(UnwindTables::load(&object::File::parse(library::CONTENT).ok()?, None, "")),
            _ => {
                let content = ReadCache::new(self.open(pid)?);
                Some(UnwindTables::load(&object::File::parse(&content).ok()?, None, &self.file_name()))
            }
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FileIdentity {
    path: PathBuf,
    inode: u64,
    /// Seconds and nanoseconds. A build may give the same path and inode to its next program.
    change_time: Option<(i64, i64)>,
}

/// Holds each module once, however many processes map it.
#[derive(Default)]
pub struct ModuleCache {
    modules: Vec<CachedModule>,
    handles: FxHashMap<FileIdentity, ModuleHandle>,
    walker: StackWalker<Host>,
}

impl Index<ModuleHandle> for ModuleCache {
    type Output = CachedModule;

    fn index(&self, handle: ModuleHandle) -> &CachedModule {
        &self.modules[handle.0]
    }
}

impl ModuleCache {
    /// Adds a mapping to a process's map, if it is code.
    pub fn add_mapping(&mut self, code_map: &mut CodeMap, mapping: &Mapping) {
        if !mapping.is_code || mapping.range.is_empty() {
            return;
        }
        let path = files::without_deleted_suffix(&mapping.path);
        let change_time = path.metadata().ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()));
        let identity = FileIdentity { path, inode: mapping.inode, change_time };
        let module = *self.handles.entry(identity).or_insert_with_key(|identity| {
            self.modules.push(CachedModule::new(identity.path.clone(), identity.inode));
            ModuleHandle(self.modules.len() - 1)
        });
        code_map.insert(mapping.range.clone(), Placement::at_file_offset(module, mapping.range.start, mapping.offset));
    }

    pub fn code_map(&mut self, mappings: &[Mapping]) -> CodeMap {
        let mut code_map = CodeMap::default();
        for mapping in mappings {
            self.add_mapping(&mut code_map, mapping);
        }
        code_map
    }

    /// Unwinds a copy of a stack, and returns the addresses of its frames, innermost first.
    pub fn unwind(
        &mut self,
        pid: u32,
        code_map: &CodeMap,
        registers: HostRegisters,
        stack: &[u8],
        is_trampoline: impl FnMut(u64) -> bool,
    ) -> (Vec<u64>, WalkResult) {
        let mut frames = Vec::new();
        let result = self.walk(pid, code_map, registers, stack, is_trampoline, |address, _| frames.push(address));
        (frames, result)
    }

    /// Likewise, but visits each frame's address and stack pointer.
    pub fn walk(
        &mut self,
        pid: u32,
        code_map: &CodeMap,
        registers: HostRegisters,
        stack: &[u8],
        mut is_trampoline: impl FnMut(u64) -> bool,
        visit: impl FnMut(u64, u64),
    ) -> WalkResult {
        let locate = |address: u64| {
            let (handle, offset) = code_map.resolve(address)?;
            let module = &self.modules[handle.0];
            if module.kind == ModuleKind::Generated {
                return Some(if is_trampoline(address) { CodeLocation::Trampoline } else { CodeLocation::Generated });
            }
            let tables = module.unwind_tables(pid);
            Some(tables.map_or(CodeLocation::Unknown, |tables| CodeLocation::File(tables.clone(), offset)))
        };
        self.walker.walk(registers, stack, locate, visit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_that_one_process_does_not_lead_to_are_read_through_the_next() {
        let (folder, program) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
        let path = folder.path().join("program");
        let module = CachedModule::new(path.clone(), program.metadata().unwrap().ino());
        assert!(module.unwind_tables(u32::MAX).is_none());
        std::os::unix::fs::symlink(program, path).unwrap();
        assert!(module.unwind_tables(u32::MAX).is_none(), "one process has one try");
        assert!(module.unwind_tables(std::process::id()).is_some());
    }
}
