//! Puts the embedded preload library where the loader can map it.

use std::ffi::{CStr, CString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

pub static CONTENT: &[u8] = include_bytes!(env!("PRELOAD_LIBRARY"));

/// The first with `_dl_find_object`, which finds unwind tables without the loader's lock.
const OLDEST_GLIBC: (u32, u32) = (2, 35);

/// Tells this build's library from any other.
pub fn checksum() -> u32 {
    crc32fast::hash(CONTENT)
}

pub fn name() -> String {
    static NAME: OnceLock<String> = OnceLock::new();
    NAME.get_or_init(|| format!("memtrace-preload-{:08x}.so", checksum())).clone()
}

pub fn running_glibc() -> String {
    // SAFETY: glibc returns a static C string.
    unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy().into_owned()
}

pub fn check_glibc(version: &str) -> Result<()> {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    let (major, minor) = OLDEST_GLIBC;
    ensure!(
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_GLIBC,
        "recording needs glibc {major}.{minor} or later (Debian 12, Ubuntu 22.04, Fedora 36), and this system has \
         {version}; run the program in a container of a newer system"
    );
    Ok(())
}

pub struct Library {
    pub path: PathBuf,
    _memory_file: Option<File>,
}

impl Library {
    /// A file in a temporary folder is best: workers that drop privileges can read it, and it outlives the recorder.
    /// Where no such folder allows execution, the library is served from the recorder's memory.
    pub fn install() -> Result<Self> {
        let folders = [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into(), "/var/tmp".into()];
        if let Some(path) = folders.iter().find_map(|folder| install_in(folder).ok()) {
            return Ok(Self { path, _memory_file: None });
        }
        let file =
            memory_file().context("found no place for the preload library; set TMPDIR to a folder without noexec")?;
        Ok(Self {
            path: format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into(),
            _memory_file: Some(file),
        })
    }
}

fn install_in(temporary: &Path) -> Result<PathBuf> {
    // SAFETY: it has no preconditions.
    let user = unsafe { libc::geteuid() };
    // LD_PRELOAD has no way to quote its separators.
    ensure!(temporary.is_absolute() && !temporary.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)));
    ensure!(allows_execution(temporary)?);

    let folder = temporary.join(format!("memtrace-{user}"));
    if fs::create_dir(&folder).is_ok() {
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    }
    // Anyone may have made the folder, and whoever can write there chooses the code that the program runs.
    let status = folder.symlink_metadata()?;
    ensure!(status.is_dir() && status.uid() == user && status.mode() & 0o022 == 0);

    let path = folder.join(name());
    if !fs::read(&path).is_ok_and(|found| found == CONTENT) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(CONTENT)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}

fn allows_execution(folder: &Path) -> Result<bool> {
    let folder = CString::new(folder.as_os_str().as_bytes())?;
    let mut status = std::mem::MaybeUninit::uninit();
    // SAFETY: `status` is read only if the call has filled it.
    Ok(unsafe {
        libc::statvfs(folder.as_ptr(), status.as_mut_ptr()) == 0 && status.assume_init().f_flag & libc::ST_NOEXEC == 0
    })
}

fn memory_file() -> io::Result<File> {
    // SAFETY: the name is a C string, and a new descriptor is ours to own.
    let mut file = match unsafe { libc::memfd_create(CString::new(name())?.as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: as above.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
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
