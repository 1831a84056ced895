//! The file's table of modules: one entry for each distinct binary, however many processes load it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memtrace_binaries::ElfFile;
use memtrace_format::file::{ModuleId, Record};
use rustc_hash::FxHashMap;

use super::transcript::Transcript;

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    BuildId(String),
    /// Path, inode and time of change, so that the content is hashed once.
    File(PathBuf, Option<(u64, i64, i64)>),
}

#[derive(Default)]
pub struct Binaries {
    known: FxHashMap<Identity, ModuleId>,
    /// Paths and ids.
    list: Vec<(PathBuf, String)>,
}

impl Binaries {
    pub fn into_list(self) -> Vec<(PathBuf, String)> {
        self.list
    }
}

impl Transcript {
    /// `build_id` is from the process's memory, so it is right even if the file has been replaced since.
    pub fn module(
        &mut self,
        mut path: Vec<u8>,
        build_id: Option<String>,
        pid: Option<u32>,
        is_program: bool,
    ) -> ModuleId {
        path.truncate(path.strip_suffix(b" (deleted)").unwrap_or(&path).len());
        let path = PathBuf::from(OsString::from_vec(path));
        let identity = build_id.clone().map_or_else(
            || Identity::File(path.clone(), path.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))),
            Identity::BuildId,
        );
        if let Some(&module) = self.binaries.known.get(&identity) {
            return module;
        }
        let path = pid.and_then(|pid| outside_chroot(&path, pid)).unwrap_or(path);
        let hash = || ElfFile::open(&path).ok().filter(|file| file.build_id.is_none())?.id().ok();
        let id = build_id.or_else(hash).unwrap_or_default();

        self.record(Record::Module { path: path.as_os_str().as_bytes().into(), id: id.clone().into() });
        let module = ModuleId(self.binaries.list.len() as u32 + 1);
        self.blind_spots.inspect(module, &path, is_program);
        self.binaries.known.insert(identity, module);
        self.binaries.list.push((path, id));
        module
    }
}

/// The path here of a file that a process with another root folder has loaded.
fn outside_chroot(path: &Path, pid: u32) -> Option<PathBuf> {
    let root = std::fs::read_link(format!("/proc/{pid}/root")).ok()?;
    Some(root.join(path.strip_prefix("/").ok()?)).filter(|path| path.is_file())
}
