//! Opens the files that a process has loaded, also from another root folder, or after they were deleted.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::iter;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memtrace_binaries::open_regular_file;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

/// Takes off the suffix that the kernel adds to the path of a deleted file.
pub fn without_deleted_suffix(path: &[u8]) -> PathBuf {
    OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into()
}

/// A path that leads to an open file.
pub fn path_to(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Whether `path` leads to this very file.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    path.metadata().ok().map(identity) == file.metadata().ok().map(identity)
}

/// The recorder's path for what a process with another root folder calls `path`.
pub fn path_outside_root(pid: u32, path: &Path) -> Option<PathBuf> {
    let root = fs::read_link(format!("/proc/{pid}/root")).ok()?;
    Some(root.join(path.strip_prefix("/").ok()?))
}

/// Opens `path` as the process would: symbolic links stay inside its root folder.
fn open_in_root(pid: u32, path: &Path) -> Option<File> {
    let root = File::open(format!("/proc/{pid}/root")).ok()?;
    let located = openat2(&root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
    open_regular_file(&path_to(&located)).ok()
}

/// The kernel's own links to a deleted file. Following those of libraries takes CAP_CHECKPOINT_RESTORE.
fn links_to_deleted(pid: u32, path: &Path) -> impl Iterator<Item = PathBuf> {
    let program = PathBuf::from(format!("/proc/{pid}/exe"));
    // The folder is read only if the caller gets this far.
    let entries = iter::once_with(move || fs::read_dir(format!("/proc/{pid}/map_files"))).flatten().flatten();
    let links = iter::once(program).chain(entries.flatten().map(|entry| entry.path()));
    links.filter(move |link| {
        link.read_link().is_ok_and(|target| without_deleted_suffix(target.as_os_str().as_bytes()) == path)
    })
}

/// The files that a process may mean by `path`, the likeliest first.
pub fn candidates(pid: Option<u32>, path: &Path) -> impl Iterator<Item = File> {
    let in_root = pid.into_iter().filter_map(|pid| open_in_root(pid, path));
    let deleted = pid.into_iter().flat_map(|pid| links_to_deleted(pid, path));
    let others = iter::once(path.to_owned()).chain(deleted).filter_map(|path| open_regular_file(&path).ok());
    in_root.chain(others).filter(|_| path.is_absolute())
}
