//! Puts the embedded preload library where the loader can map it, and tells which programs can load it.

use std::ffi::CStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use memtrace_binaries::open_regular_file;
use memtrace_shm::is_foreign_program;
use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};

/// The library's file.
pub static CONTENT: &[u8] = include_bytes!(env!("PRELOAD_LIBRARY"));

/// The first version with `_dl_find_object`, which finds unwind tables without the loader's lock.
const MIN_GLIBC: (u32, u32) = (2, 35);

/// Tells this build's library from any other.
pub fn checksum() -> u32 {
    crc32fast::hash(CONTENT)
}

pub fn file_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| format!("memtrace-preload-{:08x}.so", checksum()));
    &NAME
}

/// The version of glibc that the recorder itself runs on.
pub fn running_glibc() -> String {
    // SAFETY: glibc returns a static C string.
    unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy().into_owned()
}

/// Refuses a version of glibc that is too old for the library.
pub fn check_glibc(version: &str) -> Result<()> {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    let (major, minor) = MIN_GLIBC;
    ensure!(
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= MIN_GLIBC,
        "recording needs glibc {major}.{minor} or later (Debian 12, Ubuntu 22.04, Fedora 36), and this system has \
         {version}; run the program in a container of a newer system"
    );
    Ok(())
}

/// The file that a shell would run for this name.
pub fn find_in_path(program: &Path) -> PathBuf {
    let is_bare_name = !program.as_os_str().as_bytes().contains(&b'/');
    let search =
        |folders| std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    std::env::var_os("PATH").filter(|_| is_bare_name).and_then(search).unwrap_or_else(|| program.into())
}

/// Whether the program's loader would reject the library, because it is for another architecture or C library.
pub fn is_rejected_by(program: &Path) -> bool {
    let mut start = Vec::new();
    let _ = open_regular_file(&find_in_path(program)).and_then(|file| file.take(1024).read_to_end(&mut start));
    is_foreign_program(&start)
}

/// The library at a path that can go into `LD_PRELOAD`.
pub struct InstalledLibrary {
    pub path: PathBuf,
    /// The memory file that the path leads to, if it is one.
    _memory_file: Option<File>,
}

impl InstalledLibrary {
    /// A file in a temporary folder is best: workers that drop privileges can read it, and it outlives the recorder.
    /// Where no such folder allows execution, the library is served from the recorder's memory.
    pub fn install() -> Result<Self> {
        check_glibc(&running_glibc())?;
        let folders = [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into(), "/var/tmp".into()];
        if let Some(path) = folders.iter().find_map(|folder| install_in(folder).ok()) {
            return Ok(Self { path, _memory_file: None });
        }
        let file =
            memory_file().context("found no place for the preload library; set TMPDIR to a folder without noexec")?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
        Ok(Self { path, _memory_file: Some(file) })
    }
}

fn install_in(temporary: &Path) -> Result<PathBuf> {
    // LD_PRELOAD has no way to quote its separators.
    let has_separator = temporary.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte));
    ensure!(temporary.is_absolute() && !has_separator);
    ensure!(!statvfs(temporary)?.f_flag.contains(StatVfsMountFlags::NOEXEC));

    let user = rustix::process::geteuid().as_raw();
    let folder = temporary.join(format!("memtrace-{user}"));
    if fs::create_dir(&folder).is_ok() {
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    }
    // Anyone may have made the folder, and whoever can write there chooses the code that the program runs.
    let metadata = folder.symlink_metadata()?;
    ensure!(metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o022 == 0);

    let path = folder.join(file_name());
    if !fs::read(&path).is_ok_and(|found| found == CONTENT) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(CONTENT)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}

fn memory_file() -> io::Result<File> {
    let mut file = File::from(memfd_create(file_name(), MemfdFlags::CLOEXEC)?);
    file.write_all(CONTENT)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_glibc_is_named_with_the_minimum() {
        let message = check_glibc("2.31").unwrap_err().to_string();
        assert!(message.contains("2.35") && message.contains("2.31"), "{message}");
        assert!(["2.35", "2.40.9000", "3.0"].iter().all(|version| check_glibc(version).is_ok()));
    }

    #[test]
    fn a_folder_that_others_can_write_is_refused() {
        let temporary = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let path = install_in(temporary.path()).unwrap();
        fs::write(&path, "tampered").unwrap();
        assert_eq!(fs::read(install_in(temporary.path()).unwrap()).unwrap(), CONTENT);

        fs::set_permissions(path.parent().unwrap(), Permissions::from_mode(0o777)).unwrap();
        assert!(install_in(temporary.path()).is_err());
    }
}
