//! Which code lies where in a process, and the stacks that follow from that.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use memtrace_binaries::arch::{Host, HostRegisters};
use memtrace_binaries::unwind::{CodeLocation, StackWalker, UnwindTables, WalkResult};
use memtrace_binaries::{VDSO, own_vdso};
use object::ReadCache;
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::procfs::Mapping;
use crate::{files, library};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ordinary,
    Loader,
    Preload,
    Vdso,
    /// Without a file, as from a JIT compiler.
    Generated,
}

pub struct Code {
    pub path: PathBuf,
    pub role: Role,
    inode: u64,
    tables: OnceCell<Option<Rc<UnwindTables<Host>>>>,
}

impl Code {
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Never another file that has taken its path. Overlay file systems put their own bits in an inode's upper half.
    pub fn open(&self, pid: u32) -> Option<File> {
        let is_same = |file: &File| file.metadata().is_ok_and(|status| status.ino() as u32 == self.inode as u32);
        files::candidates(Some(pid), &self.path).find(is_same)
    }

    pub fn tables(&self, pid: u32) -> Option<&Rc<UnwindTables<Host>>> {
        let load = || match self.role {
            Role::Vdso => Some(UnwindTables::load(&object::File::parse(own_vdso()).ok()?, None, VDSO)),
            Role::Preload => Some(UnwindTables::load(&object::File::parse(library::CONTENT).ok()?, None, "")),
            _ => Some(UnwindTables::load(
                &object::File::parse(&ReadCache::new(self.open(pid)?)).ok()?,
                None,
                &self.name(),
            )),
        };
        self.tables.get_or_init(|| load().map(Rc::new)).as_ref()
    }
}

/// An index in [`Atlas::codes`], and what turns an address into an offset in that file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub code: usize,
    pub shift: u64,
}

pub type Space = RangeMap<u64, Region>;

/// All code that any process has mapped.
#[derive(Default)]
pub struct Atlas {
    pub codes: Vec<Code>,
    /// By path, inode and time of change: a build may give all three but the last to its next program.
    known: FxHashMap<(PathBuf, u64, Option<i64>), usize>,
    walker: StackWalker<Host>,
}

impl Atlas {
    pub fn map(&mut self, space: &mut Space, mapping: &Mapping) {
        if !mapping.is_code || mapping.range.is_empty() {
            return;
        }
        let (path, inode) = (files::without_mark(&mapping.path), mapping.inode);
        let changed = path.metadata().ok().map(|status| status.ctime() << 30 | status.ctime_nsec());
        let code = *self.known.entry((path.clone(), inode, changed)).or_insert_with(|| {
            let mut code = Code { path, role: Role::Ordinary, inode, tables: OnceCell::new() };
            code.role = match code.name() {
                name if name == VDSO => Role::Vdso,
                name if name.contains(&library::name()) => Role::Preload,
                name if name.starts_with("ld-linux") => Role::Loader,
                _ if inode == 0 || code.path.starts_with("/dev") => Role::Generated,
                _ => Role::Ordinary,
            };
            self.codes.push(code);
            self.codes.len() - 1
        });
        space.insert(mapping.range.clone(), Region { code, shift: mapping.offset.wrapping_sub(mapping.range.start) });
    }

    pub fn space_of(&mut self, mappings: &[Mapping]) -> Space {
        let mut space = Space::new();
        mappings.iter().for_each(|mapping| self.map(&mut space, mapping));
        space
    }

    /// The addresses, innermost first.
    pub fn unwind(
        &mut self,
        pid: u32,
        space: &Space,
        registers: HostRegisters,
        stack: &[u8],
    ) -> (Vec<u64>, WalkResult) {
        let locate = |address: u64| {
            let region = space.get(&address)?;
            let in_file = |tables: &Rc<UnwindTables<Host>>| {
                CodeLocation::File(tables.clone(), address.wrapping_add(region.shift))
            };
            Some(match &self.codes[region.code] {
                Code { role: Role::Generated, .. } => CodeLocation::Generated,
                code => code.tables(pid).map_or(CodeLocation::Unknown, in_file),
            })
        };
        let mut frames = Vec::new();
        let outcome = self.walker.walk(registers, stack, locate, |address| frames.push(address));
        (frames, outcome)
    }
}
