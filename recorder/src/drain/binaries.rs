//! The file's table of modules: one entry for each distinct binary, however many processes load it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use memtrace_binaries::symbols::function_symbols;
use memtrace_binaries::{Detail, ElfFile, MappedFile, cached_path};
use memtrace_format::{ModuleId, Record};
use rustc_hash::{FxHashMap, FxHashSet};

use super::transcript::Transcript;
use crate::files;

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    BuildId(String),
    /// Device, inode and time of change, so that the content is hashed once.
    File(u64, u64, i64, i64),
    Unreadable(PathBuf),
}

#[derive(Default)]
pub struct Binaries {
    known: FxHashMap<Identity, ModuleId>,
    inspected: FxHashSet<ModuleId>,
    /// Paths and ids.
    list: Vec<(PathBuf, String)>,
    copies: Vec<(PathBuf, JoinHandle<io::Result<()>>)>,
}

impl Binaries {
    /// Waits for the copies, and says which have failed.
    pub fn finish_copies(&mut self) -> Vec<String> {
        let failure = |(path, copy): (PathBuf, JoinHandle<io::Result<()>>)| {
            let error = copy.join().ok()?.err()?;
            Some(format!(
                "cannot keep a copy of {} ({error}); set XDG_CACHE_HOME to a folder with room",
                path.display()
            ))
        };
        self.copies.drain(..).filter_map(failure).collect()
    }

    pub fn into_list(self) -> Vec<(PathBuf, String)> {
        self.list
    }
}

pub fn build_id_of(file: &File) -> Option<String> {
    ElfFile::open(&files::path_to(file)).ok()?.build_id
}

impl Transcript {
    /// Names the functions that stacks pass through, so that the trace says something without its binaries. A stripped
    /// file, or one that has changed, gives none.
    pub fn record_functions(&mut self) {
        for (module, addresses) in self.stacks.addresses() {
            let Some((path, id)) = (module.0 as usize).checked_sub(1).and_then(|index| self.binaries.list.get(index))
            else {
                continue;
            };
            let is_fit = |elf: &ElfFile| elf.detail >= Detail::SymbolTable && elf.id().is_ok_and(|found| found == *id);
            let elf = [Some(path.clone()), cached_path(id)]
                .into_iter()
                .flatten()
                .find_map(|it| ElfFile::open(&it).ok().filter(is_fit));
            let map = elf.as_ref().and_then(MappedFile::open);
            let Some(elf) = map.as_ref().and_then(MappedFile::elf) else { continue };
            let used: BTreeSet<_> = addresses.into_iter().collect();
            for symbol in
                function_symbols([&elf].into_iter()).iter().filter(|it| used.range(it.start..it.end).next().is_some())
            {
                let (start, length, name) = (symbol.start, symbol.end - symbol.start, symbol.name.into());
                self.record(Record::Function { module, start, length, name });
                if self.output.encoder.is_full() {
                    self.output.flush();
                }
            }
        }
    }

    /// A module in a process whose heap is recorded. `build_id` is from the process's memory, so it is right even if
    /// the file has been replaced since.
    pub fn module(&mut self, path: &[u8], build_id: Option<String>, pid: Option<u32>, is_program: bool) -> ModuleId {
        let known = build_id.clone().and_then(|id| self.binaries.known.get(&Identity::BuildId(id)).copied());
        if let Some(module) = known.filter(|module| self.binaries.inspected.contains(module)) {
            return module;
        }
        let path = files::without_mark(path);
        let open = || files::candidates(pid, &path).find(|file| build_id_of(file) == build_id);
        let module = known.unwrap_or_else(|| self.module_of_file(path.clone(), build_id.clone(), open(), pid));
        if self.binaries.inspected.insert(module) {
            self.blind_spots.inspect(module, &path, open(), is_program);
        }
        module
    }

    pub fn module_of_file(
        &mut self,
        path: PathBuf,
        build_id: Option<String>,
        file: Option<File>,
        pid: Option<u32>,
    ) -> ModuleId {
        let identity = match (&build_id, file.as_ref().and_then(|file| file.metadata().ok())) {
            (Some(id), _) => Identity::BuildId(id.clone()),
            (None, Some(it)) => Identity::File(it.dev(), it.ino(), it.ctime(), it.ctime_nsec()),
            (None, None) => Identity::Unreadable(path.clone()),
        };
        if let Some(&module) = self.binaries.known.get(&identity) {
            return module;
        }
        let hash = || ElfFile::open(&files::path_to(file.as_ref()?)).ok()?.id().ok();
        let id = build_id.or_else(hash).unwrap_or_default();
        let outside = pid.and_then(|pid| outside_chroot(&path, pid));
        let path =
            outside.filter(|outside| file.as_ref().is_some_and(|file| files::is_at(file, outside))).unwrap_or(path);
        if let Some(file) = file.filter(|file| !files::is_at(file, &path)) {
            let id = id.clone();
            self.binaries.copies.push((path.clone(), std::thread::spawn(move || keep_copy(file, &id))));
        }

        self.record(Record::Module { path: path.as_os_str().as_bytes().into(), id: id.clone().into() });
        let module = ModuleId(self.binaries.list.len() as u32 + 1);
        self.binaries.known.insert(identity, module);
        self.binaries.list.push((path, id));
        module
    }
}

/// The path here of a file that a process with another root folder has loaded.
fn outside_chroot(path: &Path, pid: u32) -> Option<PathBuf> {
    Some(fs::read_link(format!("/proc/{pid}/root")).ok()?.join(path.strip_prefix("/").ok()?))
}

/// A file in a container, or a deleted one, can be reached only while its process lives.
fn keep_copy(mut file: File, id: &str) -> io::Result<()> {
    let path = cached_path(id).ok_or_else(|| io::Error::other("there is no home folder"))?;
    let Some(folder) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    fs::create_dir_all(folder)?;
    let mut copy = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut file, &mut copy)?;
    Ok(copy.persist(path).map(drop)?)
}
