//! The binaries that came in one of perf's archives.

use std::io;
use std::path::{Path, PathBuf};

use memtrace_binaries::dwarf::Skeleton;
use memtrace_binaries::{ElfFile, ModuleFiles, SearchResult, is_valid_id};
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use super::source::SymbolSource;
use super::stand_ins;
use crate::profile::Module;

/// The files last as long as this does.
pub struct ArchivedFiles {
    folder: TempDir,
    by_build_id: FxHashMap<String, Vec<ElfFile>>,
}

impl ArchivedFiles {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { folder: TempDir::with_prefix("memtrace-archive-")?, by_build_id: FxHashMap::default() })
    }

    /// It holds the files, under numbers.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Takes the file at `path`, which had this name in the archive. One that names no code is passed over.
    pub(crate) fn add(&mut self, name: &Path, path: PathBuf) {
        if name.ends_with("kallsyms") {
            replace_with_stand_in(name, &path);
        }
        if let Ok(file) = ElfFile::open(&path)
            && let Some(id) = file.build_id.clone()
        {
            self.by_build_id.entry(id).or_default().push(file);
        }
    }

    /// What was `found` elsewhere, unless the archive's files know more of the module.
    pub(super) fn improve(&self, module: &Module, mut found: SearchResult) -> SearchResult {
        let Some(copies) = module.id.as_ref().and_then(|id| self.by_build_id.get(id)) else { return found };
        let executable = found.files.executable.clone().or_else(|| copies.iter().find(|file| file.has_code).cloned());
        let detail = found.files.best().map(|best| best.detail);
        if copies.iter().any(|copy| Some(copy.detail) > detail) {
            found.files = ModuleFiles::choose(executable, copies.clone(), &mut found.damaged);
        } else {
            found.files.executable = executable;
        }
        found
    }
}

/// The kernel's list of symbols is text, in a folder that is named after its build id.
fn replace_with_stand_in(name: &Path, path: &Path) -> Option<()> {
    let id = name.parent()?.file_name()?.to_str().filter(|id| is_valid_id(id))?;
    std::fs::write(path, stand_ins::of_kernel(&std::fs::read_to_string(path).ok()?, id)?).ok()
}

/// A source of files, and the archive that the trace came in, if any.
pub struct WithArchive<'a> {
    pub source: &'a mut dyn SymbolSource,
    pub archive: Option<&'a ArchivedFiles>,
}

impl SymbolSource for WithArchive<'_> {
    fn find(&mut self, module: &Module) -> SearchResult {
        let found = self.source.find(module);
        match self.archive {
            Some(archive) => archive.improve(module, found),
            None => found,
        }
    }

    fn prepare(&mut self, module: &Module) {
        self.source.prepare(module);
    }

    fn find_split_files(&mut self, module: &Module, files: &ModuleFiles, skeleton: &Skeleton) -> Vec<PathBuf> {
        self.source.find_split_files(module, files, skeleton)
    }

    fn has_meaningful_paths(&self) -> bool {
        self.source.has_meaningful_paths()
    }
}
