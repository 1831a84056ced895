//! Gets the preload library into a running process, through calls on one of its threads.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use rustix::fs::MemfdFlags;

use super::safe_point::SafePoint;
use crate::injection::{self, Glibc, Injection, Libc, SystemCaller};
use crate::os::process::read_word;
use crate::os::system_calls;
use crate::preload::library;
use crate::preload::pool::POOL_FILE_NAME;
use crate::procfs::{self, Stat};

pub const ATTACH_FUNCTION: &str = "memtrace_attach";

/// The suffix tells a library that was loaded by attaching from one that was preloaded.
fn attached_library_name() -> String {
    format!("{}.attached", library::file_name())
}

/// Whether it is the memory file of a recorder that was killed before it could learn the descriptor. Such a file is
/// still empty, unlike one that an abandoned call has yet to close.
pub fn is_leftover_file(pid: u32, descriptor: u32) -> bool {
    let path = PathBuf::from(format!("/proc/{pid}/fd/{descriptor}"));
    let name_of =
        |target: &Path| Some(target.to_str()?.strip_prefix("/memfd:")?.strip_suffix(" (deleted)")?.to_owned());
    let name = path.read_link().ok().and_then(|target| name_of(&target));
    name.is_some_and(|name| name == POOL_FILE_NAME || name == attached_library_name())
        && path.metadata().is_ok_and(|metadata| metadata.len() == 0)
}

/// The address of one of the library's exports, if this build has been attached to the process before.
pub fn find_attached_export(pid: u32, function: &str) -> Option<u64> {
    let name = attached_library_name();
    let mut first_mappings = procfs::mappings(pid).ok()?.into_iter().filter(|mapping| mapping.offset == 0);
    let base = first_mappings.find(|mapping| memmem::find(&mapping.path, name.as_bytes()).is_some())?.range.start;
    Some(base + injection::library_export(function)?)
}

/// A process in which functions can be called, on one borrowed thread.
pub struct RemoteProcess {
    pid: u32,
    pub injection: Injection,
    pub libc: Libc,
}

impl RemoteProcess {
    pub fn borrow_thread(pid: u32, SafePoint { tracee, libc }: SafePoint) -> Result<Self> {
        Ok(Self { pid, injection: Injection::begin(tracee, &libc)?, libc })
    }

    /// A failure is a negated error number.
    fn system_call(&mut self, number: i64, first: u64, second: u64) -> Result<i64> {
        self.injection.system_call(number, [first, second, 0, 0, 0, 0])
    }

    /// Makes a memory file in the process for the time of `work`, which gets the file and its descriptor there.
    pub fn with_memory_file<T>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut Self, File, u64) -> Result<T>,
    ) -> Result<T> {
        let name_address = self.injection.write_string(name)?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let descriptor = self.system_call(system_calls::MEMFD_CREATE, name_address, flags.bits().into())?;
        ensure!(descriptor >= 0, "it cannot make a memory file: {}", io::Error::from_raw_os_error(-descriptor as i32));

        let close_arguments = [descriptor as u64, 0, 0, 0, 0, 0];
        let deferred = self.injection.defer(system_calls::CLOSE, close_arguments);
        let path = format!("/proc/{}/fd/{descriptor}", self.pid);
        let file = deferred.and_then(|()| File::options().read(true).write(true).open(path));
        let result = file.map_err(Into::into).and_then(|file| work(self, file, descriptor as u64));
        let closed = self.injection.clean_up(system_calls::CLOSE, close_arguments);
        result.and_then(|value| closed.map(|_| value))
    }

    /// Closes those of `descriptors` that are still leftovers, now that the thread is stopped.
    pub fn close_leftover_files(&mut self, descriptors: &[u32]) -> Result<()> {
        let pid = self.pid;
        for &descriptor in descriptors.iter().filter(|&&descriptor| is_leftover_file(pid, descriptor)) {
            self.system_call(system_calls::CLOSE, descriptor.into(), 0)?;
        }
        Ok(())
    }

    /// Returns the address of the attach function, or `None` if the library was not loaded.
    fn dlopen(&mut self, glibc: &Glibc, path: &str) -> Result<Option<u64>> {
        let path_address = self.injection.write_string(path)?;
        self.injection.call(glibc.dlopen, [path_address, glibc.dlopen_flags])?;
        Ok(find_attached_export(self.pid, ATTACH_FUNCTION))
    }

    /// Returns the address of the attach function.
    pub fn load_library(&mut self) -> Result<u64> {
        let Some(glibc) = self.libc.glibc.clone() else { return self.map_library() };
        match self.load_from_memory_file(&glibc)? {
            Some(attach_function) => Ok(attach_function),
            None => self.load_from_temporary_file(&glibc),
        }
    }

    fn map_library(&mut self) -> Result<u64> {
        let initial_stack = Stat::of(self.pid).and_then(|stat| stat.initial_stack()).context("its stack is hidden")?;
        let debug_interface = self.libc.musl_debug_pointer.map_or(Ok(0), |pointer| read_word(self.pid, pointer))?;
        let info = injection::program_info(self.pid, initial_stack, debug_interface)?;
        self.with_memory_file(&attached_library_name(), |process, mut file, descriptor| {
            file.write_all(library::CONTENT)?;
            injection::map_library(&mut process.injection, descriptor, &info)
        })?;
        find_attached_export(self.pid, ATTACH_FUNCTION).context("it has ended")
    }

    fn load_from_memory_file(&mut self, glibc: &Glibc) -> Result<Option<u64>> {
        self.with_memory_file(&attached_library_name(), |process, mut file, descriptor| {
            file.write_all(library::CONTENT)?;
            // Given a path that it has loaded before, the loader returns that library, and descriptor numbers are
            // reused. To make the path unique to this build, each bit of the library's checksum adds "/" or "./" to
            // it. Neither changes which file it names.
            let checksum = library::checksum();
            let padding: String = (0..u32::BITS).map(|bit| if checksum >> bit & 1 == 0 { "/" } else { "./" }).collect();
            process.dlopen(glibc, &format!("/proc/thread-self/fd/{padding}{descriptor}"))
        })
    }

    fn load_from_temporary_file(&mut self, glibc: &Glibc) -> Result<u64> {
        const FAILURE: &str = "it cannot load the recorder's library; it needs /proc, or a /tmp without noexec";
        let folder = format!("/proc/{}/root/tmp", self.pid);
        let mut file =
            tempfile::Builder::new().suffix(&attached_library_name()).tempfile_in(folder).context(FAILURE)?;
        file.write_all(library::CONTENT)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        let name = file.path().file_name().unwrap_or_default();
        self.dlopen(glibc, &format!("/tmp/{}", name.display()))?.context(FAILURE)
    }
}
