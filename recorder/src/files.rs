//! Opens the files that a process has loaded, also from another root folder, or after they were deleted.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memtrace_binaries::open_regular_file;

const DELETED: &[u8] = b" (deleted)";

pub fn without_mark(path: &[u8]) -> PathBuf {
    OsStr::from_bytes(path.strip_suffix(DELETED).unwrap_or(path)).into()
}

/// A path that leads to an open file.
pub fn path_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |status: fs::Metadata| (status.dev(), status.ino());
    path.metadata().ok().map(identity) == file.metadata().ok().map(identity)
}

/// Symbolic links stay inside the process's root.
fn open_in_root(pid: u32, path: &Path) -> Option<File> {
    let (root, name) = (File::open(format!("/proc/{pid}/root")).ok()?, CString::new(path.as_os_str().as_bytes()).ok()?);
    let how = [(libc::O_PATH | libc::O_CLOEXEC) as u64, 0, libc::RESOLVE_IN_ROOT];
    // SAFETY: `how` has the layout of `struct open_how`, and a new descriptor is ours.
    let place = unsafe {
        let descriptor = libc::syscall(libc::SYS_openat2, root.as_raw_fd(), name.as_ptr(), &how, size_of_val(&how));
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor as i32))?
    };
    open_regular_file(&path_to(&place)).ok()
}

/// The kernel's own links to a deleted file. Those of libraries need CAP_CHECKPOINT_RESTORE.
fn links_to_deleted(pid: u32, path: &Path) -> impl Iterator<Item = PathBuf> {
    let mapped = std::iter::once_with(move || fs::read_dir(format!("/proc/{pid}/map_files"))).flatten().flatten();
    let links = [format!("/proc/{pid}/exe").into()].into_iter().chain(mapped.flatten().map(|entry| entry.path()));
    links.filter(move |link: &PathBuf| link.read_link().is_ok_and(|to| without_mark(to.as_os_str().as_bytes()) == path))
}

/// The files that the process may mean by `path`, the likeliest first.
pub fn candidates(pid: Option<u32>, path: &Path) -> impl Iterator<Item = File> {
    let inside = pid.into_iter().filter_map(|pid| open_in_root(pid, path));
    let others = [path.to_owned()].into_iter().chain(pid.into_iter().flat_map(|pid| links_to_deleted(pid, path)));
    inside.chain(others.filter_map(|path| open_regular_file(&path).ok())).filter(|_| path.is_absolute())
}
