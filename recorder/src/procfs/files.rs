//! Opens the files that a process has loaded, also from another root folder, or after they were deleted.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::iter;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use memtrace_binaries::open_regular_file;
use rustix::fs::{Mode, OFlags, openat, readlinkat};

/// The kernel's own limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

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
    open_regular_file(&path_to(&locate_in(&root, path)?)).ok()
}

/// Follows `path` one name at a time, with `root` as its `/`. `openat2` does the same, but only from Linux 5.6 on.
///
/// The kernel is never left to follow a link or `..`, so a process that changes its folders meanwhile cannot lead the
/// recorder outside.
fn locate_in(root: &File, path: &Path) -> Option<File> {
    let mut visited: Vec<File> = Vec::new();
    let mut rest = path.to_owned();
    let mut link_count = 0;
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return visited.pop() };
        let mut next = components.as_path().to_owned();
        match component {
            Component::RootDir => visited.clear(),
            Component::ParentDir => drop(visited.pop()),
            Component::CurDir | Component::Prefix(_) => {}
            Component::Normal(name) => {
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let entry = File::from(openat(visited.last().unwrap_or(root), name, flags, Mode::empty()).ok()?);
                if entry.metadata().ok()?.is_symlink() {
                    link_count += 1;
                    let target = readlinkat(&entry, "", Vec::new()).ok().filter(|_| link_count <= MAX_LINKS)?;
                    next = Path::new(OsStr::from_bytes(target.as_bytes())).join(next);
                } else {
                    visited.push(entry);
                }
            }
        }
        rest = next;
    }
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_and_parents_stay_inside_the_root() {
        let folder = tempfile::tempdir().unwrap();
        let inside = |path: &str| folder.path().join("root").join(path);
        fs::create_dir_all(inside("usr/lib")).unwrap();
        fs::write(inside("usr/lib/real.so"), "inside").unwrap();
        fs::write(folder.path().join("outside.so"), "outside").unwrap();
        let links =
            [("lib", "/usr/lib"), ("usr/lib/a.so", "../lib/real.so"), ("out", "../outside.so"), ("loop", "loop")];
        for (link, target) in links {
            symlink(target, inside(link)).unwrap();
        }

        let root = File::open(inside("")).unwrap();
        let read = |path: &str| fs::read_to_string(path_to(&locate_in(&root, Path::new(path))?)).ok();
        for path in ["/lib/a.so", "/../../usr/./lib/real.so", "/lib/../lib/real.so"] {
            assert_eq!(read(path).as_deref(), Some("inside"), "{path}");
        }
        for path in ["/out", "/../outside.so", "/loop", "/missing"] {
            assert_eq!(read(path), None, "{path}");
        }
    }
}
