//! Finds a module's files on this machine, in the places where GDB looks.

use std::path::{Path, PathBuf};

use crate::elf_file::{ElfFile, SymbolDetail};
use crate::module_id::is_valid_id;

/// The environment variable that names more folders like `/usr/lib/debug`, separated by colons.
const DEBUG_PATH_VARIABLE: &str = "MEMTRACE_DEBUG_PATH";
/// The environment variable that names a folder to use in place of `/usr/lib/debug`.
const SYSTEM_DEBUG_VARIABLE: &str = "MEMTRACE_SYSTEM_DEBUG_DIR";

/// The files that describe one module.
#[derive(Debug, Default)]
pub struct ModuleFiles {
    pub executable: Option<ElfFile>,
    /// The separate debug file, if it knows more than the executable.
    pub debug: Option<ElfFile>,
    /// The dwz file of whichever of the two has the DWARF.
    pub supplement: Option<ElfFile>,
}

impl ModuleFiles {
    /// The file that knows most.
    pub fn best(&self) -> Option<&ElfFile> {
        self.executable.iter().chain(&self.debug).max_by_key(|file| file.detail)
    }
}

#[derive(Debug, Default)]
pub struct SearchResult {
    pub files: ModuleFiles,
    /// There is a file at the module's path, but it is another build.
    pub is_replaced: bool,
}

/// The files for the module that was loaded from `path` and had `id`.
pub fn find(path: &Path, id: &str) -> SearchResult {
    let (at_path, is_replaced) = match ElfFile::open(path) {
        Ok(file) if has_id(&file, id) => (Some(file), false),
        Ok(_) => (None, true),
        Err(_) => (None, false),
    };
    let executable = at_path.or_else(|| first_match(build_id_paths(id, ""), |file| has_id(file, id)));
    let debug = find_debug_file(executable.as_ref(), id);
    let mut files = ModuleFiles { executable, debug, supplement: None };
    files.supplement = files.best().and_then(find_supplement);
    SearchResult { files, is_replaced }
}

/// Where [`find`] looks for a copy of a binary that has no path on this machine, such as one from a container.
pub fn cached_path(id: &str) -> Option<PathBuf> {
    Some(cache_folder()?.join(build_id_name(id, "")?))
}

/// A separate debug file that knows more than `executable`.
fn find_debug_file(executable: Option<&ElfFile>, id: &str) -> Option<ElfFile> {
    let mut candidates = build_id_paths(id, ".debug");
    let Some(executable) = executable else {
        return first_match(candidates, |file| has_id(file, id));
    };
    if executable.detail == SymbolDetail::Dwarf {
        return None;
    }
    candidates.extend(debug_link_paths(executable));
    first_match(candidates, |file| file.detail > executable.detail && file.is_debug_file_of(executable))
}

fn find_supplement(file: &ElfFile) -> Option<ElfFile> {
    let (name, id) = file.supplement.as_ref()?;
    let beside = file.path.canonicalize().ok()?.parent()?.join(name);
    let candidates = [beside].into_iter().chain(build_id_paths(id, ".debug"));
    first_match(candidates, |candidate| candidate.build_id.as_ref() == Some(id))
}

fn has_id(file: &ElfFile, id: &str) -> bool {
    file.id().is_ok_and(|found| found == id)
}

fn first_match(paths: impl IntoIterator<Item = PathBuf>, is_match: impl Fn(&ElfFile) -> bool) -> Option<ElfFile> {
    paths.into_iter().filter_map(|path| ElfFile::open(&path).ok()).find(is_match)
}

fn debug_folders() -> Vec<PathBuf> {
    let variable = std::env::var_os(DEBUG_PATH_VARIABLE).unwrap_or_default();
    let extra = std::env::split_paths(&variable).filter(|folder| !folder.as_os_str().is_empty());
    let system = std::env::var_os(SYSTEM_DEBUG_VARIABLE).unwrap_or_else(|| "/usr/lib/debug".into());
    extra.chain([system.into()]).chain(cache_folder()).collect()
}

fn cache_folder() -> Option<PathBuf> {
    let folder_in = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let user_cache = folder_in("XDG_CACHE_HOME").or_else(|| Some(folder_in("HOME")?.join(".cache")))?;
    Some(user_cache.join("memtrace"))
}

/// A path below a debug folder, such as `.build-id/ab/cdef.debug`.
fn build_id_name(id: &str, suffix: &str) -> Option<String> {
    let (folder, name) = id.split_at_checked(2).filter(|_| is_valid_id(id))?;
    Some(format!(".build-id/{folder}/{name}{suffix}"))
}

fn build_id_paths(id: &str, suffix: &str) -> Vec<PathBuf> {
    let Some(name) = build_id_name(id, suffix) else { return Vec::new() };
    debug_folders().iter().map(|folder| folder.join(&name)).collect()
}

/// The places for the file that `.gnu_debuglink` names, both for the path as given and with its links resolved.
fn debug_link_paths(executable: &ElfFile) -> Vec<PathBuf> {
    let Some((name, _)) = &executable.debug_link else { return Vec::new() };
    let real_path = executable.path.canonicalize().ok();
    let mut paths = Vec::new();
    for folder in [&executable.path].into_iter().chain(&real_path).filter_map(|path| path.parent()) {
        paths.extend([folder.join(name), folder.join(".debug").join(name)]);
        let relative_folder = folder.strip_prefix("/").unwrap_or(folder);
        for debug_folder in debug_folders() {
            paths.extend([debug_folder.join(relative_folder).join(name), debug_folder.join(name)]);
        }
    }
    paths
}
