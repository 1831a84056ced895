//! The file's table of modules: one entry for each distinct binary, however many processes load it.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use memtrace_binaries::{ElfFile, cached_path};
use memtrace_format::{ModuleId, Record};
use rustc_hash::FxHashMap;

use super::writer::TraceWriter;
use crate::procfs::files;

/// A binary as it was found in a process.
pub struct ModuleFile {
    /// The path as the process knows it.
    pub path: PathBuf,
    pub build_id: Option<String>,
    /// `None` if it cannot be opened.
    pub file: Option<File>,
    pub pid: Option<u32>,
}

/// An entry of the table.
pub struct TraceModule {
    pub path: PathBuf,
    /// The build id, or else a hash of the content. It is empty if neither is known.
    pub id: String,
}

/// What makes two binaries the same one.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    BuildId(String),
    /// This spares hashing the content more than once.
    File {
        device: u64,
        inode: u64,
        change_time: (i64, i64),
    },
    Unreadable(PathBuf),
}

impl Identity {
    fn of(module: &ModuleFile) -> Self {
        if let Some(build_id) = &module.build_id {
            return Self::BuildId(build_id.clone());
        }
        match module.file.as_ref().and_then(|file| file.metadata().ok()) {
            Some(metadata) => Self::File {
                device: metadata.dev(),
                inode: metadata.ino(),
                change_time: (metadata.ctime(), metadata.ctime_nsec()),
            },
            None => Self::Unreadable(module.path.clone()),
        }
    }
}

/// A binary that is being copied to the cache.
struct RunningCopy {
    path: PathBuf,
    thread: JoinHandle<io::Result<()>>,
}

#[derive(Default)]
pub struct ModuleTable {
    ids: FxHashMap<Identity, ModuleId>,
    /// The first entry is module 1.
    entries: Vec<TraceModule>,
    copies: Vec<RunningCopy>,
}

impl ModuleTable {
    pub fn find(&self, build_id: &str) -> Option<ModuleId> {
        self.ids.get(&Identity::BuildId(build_id.into())).copied()
    }

    pub fn get(&self, module: ModuleId) -> Option<&TraceModule> {
        self.entries.get((module.0 as usize).checked_sub(1)?)
    }

    /// The id of a binary. A new one is defined in the file, and copied to the cache if its path does not lead to it.
    pub fn intern(&mut self, module: ModuleFile, writer: &mut TraceWriter) -> ModuleId {
        let identity = Identity::of(&module);
        if let Some(&known) = self.ids.get(&identity) {
            return known;
        }
        let ModuleFile { mut path, build_id, file, pid } = module;
        let id = build_id.or_else(|| content_hash(file.as_ref()?)).unwrap_or_default();
        if let Some(file) = file {
            let outside_root = pid.and_then(|pid| files::path_outside_root(pid, &path));
            path = outside_root.filter(|outside| files::is_at(&file, outside)).unwrap_or(path);
            if !files::is_at(&file, &path) {
                let id = id.clone();
                let thread = thread::spawn(move || copy_to_cache(file, &id));
                self.copies.push(RunningCopy { path: path.clone(), thread });
            }
        }

        writer.write(Record::Module { path: path.as_os_str().as_bytes().into(), id: id.clone().into() });
        self.entries.push(TraceModule { path, id });
        let module = ModuleId(self.entries.len() as u32);
        self.ids.insert(identity, module);
        module
    }

    /// Waits for the copies, and returns a message for each that has failed.
    pub fn wait_for_copies(&mut self) -> Vec<String> {
        let describe_failure = |copy: RunningCopy| {
            let error = copy.thread.join().ok()?.err()?;
            let path = copy.path.display();
            Some(format!("cannot keep a copy of {path} ({error}); set XDG_CACHE_HOME to a folder with room"))
        };
        self.copies.drain(..).filter_map(describe_failure).collect()
    }

    pub fn into_list(self) -> Vec<TraceModule> {
        self.entries
    }
}

pub fn build_id_of(file: &File) -> Option<String> {
    ElfFile::open(&files::path_to(file)).ok()?.build_id
}

fn content_hash(file: &File) -> Option<String> {
    ElfFile::open(&files::path_to(file)).ok()?.id().ok()
}

/// A file in a container, or a deleted one, can be reached only while its process lives.
fn copy_to_cache(mut file: File, id: &str) -> io::Result<()> {
    let path = cached_path(id).ok_or_else(|| io::Error::other("there is no home folder"))?;
    let Some(folder) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    fs::create_dir_all(folder)?;
    let mut copy = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut file, &mut copy)?;
    copy.persist(path)?;
    Ok(())
}
