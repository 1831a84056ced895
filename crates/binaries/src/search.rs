//! Finds a module's files on this machine, in the places where GDB looks.

use std::path::{Path, PathBuf};

use crate::{Detail, ElfFile, is_valid_id};

/// More folders like `/usr/lib/debug`, separated by colons.
const DEBUG_PATH: &str = "MEMTRACE_DEBUG_PATH";

#[derive(Debug, Default)]
pub struct ModuleFiles {
    pub executable: Option<ElfFile>,
    /// Only if it knows more than the executable.
    pub debug: Option<ElfFile>,
    /// The dwz file of whichever of the two has the DWARF.
    pub supplement: Option<ElfFile>,
}

#[derive(Debug, Default)]
pub struct Found {
    pub files: ModuleFiles,
    /// There is a file at the path, but it is another build.
    pub is_replaced: bool,
}

impl ModuleFiles {
    /// The file that knows most.
    pub fn best(&self) -> Option<&ElfFile> {
        self.executable.iter().chain(&self.debug).max_by_key(|file| file.detail)
    }
}

fn debug_folders() -> Vec<PathBuf> {
    let extra = std::env::var_os(DEBUG_PATH).unwrap_or_default();
    let extra = std::env::split_paths(&extra).filter(|folder| !folder.as_os_str().is_empty());
    extra.chain(["/usr/lib/debug".into()]).chain(cache_folder()).collect()
}

fn cache_folder() -> Option<PathBuf> {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")))?.join("memtrace"))
}

fn build_id_name(id: &str, ending: &str) -> Option<String> {
    let (first, rest) = id.split_at_checked(2).filter(|_| is_valid_id(id))?;
    Some(format!(".build-id/{first}/{rest}{ending}"))
}

/// Where [`find`] looks for a copy of a binary that has no path on this machine, such as one from a container.
pub fn cached_path(id: &str) -> Option<PathBuf> {
    Some(cache_folder()?.join(build_id_name(id, "")?))
}

fn in_build_id_folders(id: &str, ending: &str) -> Vec<PathBuf> {
    let Some(name) = build_id_name(id, ending) else { return Vec::new() };
    debug_folders().iter().map(|folder| folder.join(&name)).collect()
}

fn linked_debug_files(executable: &ElfFile) -> Vec<PathBuf> {
    let Some((name, _)) = &executable.debug_link else { return Vec::new() };
    let real_path = executable.path.canonicalize().ok();
    let mut paths = Vec::new();
    for folder in [&executable.path].into_iter().chain(&real_path).filter_map(|path| path.parent()) {
        paths.extend([folder.join(name), folder.join(".debug").join(name)]);
        for global in debug_folders() {
            paths.extend([global.join(folder.strip_prefix("/").unwrap_or(folder)).join(name), global.join(name)]);
        }
    }
    paths
}

fn first_match(paths: impl IntoIterator<Item = PathBuf>, is_match: impl Fn(&ElfFile) -> bool) -> Option<ElfFile> {
    paths.into_iter().filter_map(|path| ElfFile::open(&path).ok()).find(is_match)
}

/// The files for the module that was loaded from `path` and had `id`.
pub fn find(path: &Path, id: &str) -> Found {
    let has_id = |file: &ElfFile| file.id().is_ok_and(|found| found == id);
    let at_path = ElfFile::open(path).ok();
    let exists = at_path.is_some();
    let at_path = at_path.filter(has_id);
    let is_replaced = exists && at_path.is_none();
    let executable = at_path.or_else(|| first_match(in_build_id_folders(id, ""), has_id));

    let known = executable.as_ref().map(|file| file.detail);
    let mut candidates = in_build_id_folders(id, ".debug");
    candidates.extend(executable.iter().flat_map(linked_debug_files));
    candidates.retain(|_| known < Some(Detail::Dwarf));
    let debug = first_match(candidates, |file| {
        Some(file.detail) > known && executable.as_ref().map_or_else(|| has_id(file), |it| file.is_debug_file_of(it))
    });

    let mut files = ModuleFiles { executable, debug, supplement: None };
    files.supplement = files.best().and_then(|best| {
        let (name, id) = best.supplement.as_ref()?;
        let beside = best.path.canonicalize().ok()?.parent()?.join(name);
        first_match([beside].into_iter().chain(in_build_id_folders(id, ".debug")), |it| {
            it.build_id.as_ref() == Some(id)
        })
    });
    Found { files, is_replaced }
}
