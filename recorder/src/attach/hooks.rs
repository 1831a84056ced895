//! Gets the preload library and the pool into a running process, and switches the hooks on and off.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use rustix::fs::MemfdFlags;

use super::glibc::{Glibc, find_export};
use super::injection::Injection;
use super::safe_point::{self, SafePoint};
use crate::arch::call_frame::SHADOW_STACK_STATUS;
use crate::arch::system_calls;
use crate::clock;
use crate::preload::library;
use crate::preload::pool::{HeapSettings, SharedPool};
use crate::procfs::{self, Status};

const ATTACH_FUNCTION: &str = "memtrace_attach";
const DETACH_FUNCTION: &str = "memtrace_detach";

/// Loads the library, unless an earlier attach has done so, and returns the pool into which the process then writes.
pub fn install(pid: u32, settings: HeapSettings) -> Result<SharedPool> {
    check_survives_injection(pid)?;
    let mut process = RemoteProcess::borrow_thread(pid)?;
    let attach_function = match find_library_function(pid, ATTACH_FUNCTION) {
        Some(address) => address,
        None => process.load_library()?,
    };
    process.with_memory_file("memtrace-pool", |process, file, descriptor| {
        let pool = SharedPool::in_memory_file(&file, settings)?;
        // The process must know how to stamp its records before it writes the first.
        clock::choose_time_source(pool.pool());
        process.injection.call(attach_function, [descriptor, 0, 0])?;
        let has_joined = pool.pool().control.attached_at.load(Relaxed) != 0;
        ensure!(has_joined, "it has no address space left for the recorder's buffers");
        Ok(pool)
    })
}

/// Switches the hooks off. The library stays loaded.
pub fn remove(pid: u32) -> Result<()> {
    if find_library_function(pid, DETACH_FUNCTION).is_none() {
        return Ok(());
    }
    let mut process = RemoteProcess::borrow_thread(pid)?;
    // The function is looked up again, since the process may have called exec meanwhile.
    if let Some(detach_function) = find_library_function(pid, DETACH_FUNCTION) {
        process.injection.call(detach_function, [0; 3])?;
    }
    Ok(())
}

/// Refuses a process that an injected call would kill.
fn check_survives_injection(pid: u32) -> Result<()> {
    let Some(status) = Status::of(pid) else { return Ok(()) };
    ensure!(status.field("Seccomp") != Some("1"), "it runs under strict seccomp");
    let (field, feature) = SHADOW_STACK_STATUS;
    ensure!(!status.field(field).is_some_and(|features| features.contains(feature)), "it has a shadow stack");
    Ok(())
}

/// The suffix tells a library that was loaded by attaching from one that was preloaded.
fn attached_library_name() -> String {
    format!("{}.attached", library::file_name())
}

/// The address of one of the library's exports, if this build has been attached to the process before.
fn find_library_function(pid: u32, function: &str) -> Option<u64> {
    let name = attached_library_name();
    let mut first_mappings = procfs::mappings(pid).ok()?.into_iter().filter(|mapping| mapping.offset == 0);
    let base = first_mappings.find(|mapping| memmem::find(&mapping.path, name.as_bytes()).is_some())?.range.start;
    Some(base + find_export(&object::File::parse(library::CONTENT).ok()?, function)?.start)
}

/// A process in which functions can be called, on one borrowed thread.
struct RemoteProcess {
    pid: u32,
    injection: Injection,
    glibc: Glibc,
}

impl RemoteProcess {
    fn borrow_thread(pid: u32) -> Result<Self> {
        let SafePoint { tracee, glibc } = safe_point::find(pid)?;
        Ok(Self { pid, injection: Injection::begin(tracee, &glibc)?, glibc })
    }

    /// A failure is a negated error number.
    fn system_call(&mut self, number: i64, first: u64, second: u64) -> Result<i64> {
        self.injection.call(self.glibc.syscall.start, [number as u64, first, second])
    }

    /// Makes a memory file in the process for the time of `work`, which gets the file and its descriptor there.
    fn with_memory_file<T>(&mut self, name: &str, work: impl FnOnce(&mut Self, File, u64) -> Result<T>) -> Result<T> {
        let name_address = self.injection.write_string(name)?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let descriptor = self.system_call(system_calls::MEMFD_CREATE, name_address, flags.bits().into())?;
        ensure!(descriptor >= 0, "it cannot make a memory file: {}", io::Error::from_raw_os_error(-descriptor as i32));

        let file = File::options().read(true).write(true).open(format!("/proc/{}/fd/{descriptor}", self.pid));
        let result = file.map_err(Into::into).and_then(|file| work(self, file, descriptor as u64));
        let closed = self.system_call(system_calls::CLOSE, descriptor as u64, 0);
        result.and_then(|value| closed.map(|_| value))
    }

    /// Returns the address of the attach function, or `None` if the library was not loaded.
    fn dlopen(&mut self, path: &str) -> Result<Option<u64>> {
        let path_address = self.injection.write_string(path)?;
        self.injection.call(self.glibc.dlopen, [path_address, libc::RTLD_NOW as u64, 0])?;
        Ok(find_library_function(self.pid, ATTACH_FUNCTION))
    }

    /// Returns the address of the attach function.
    fn load_library(&mut self) -> Result<u64> {
        match self.load_from_memory_file()? {
            Some(attach_function) => Ok(attach_function),
            None => self.load_from_temporary_file(),
        }
    }

    fn load_from_memory_file(&mut self) -> Result<Option<u64>> {
        self.with_memory_file(&attached_library_name(), |process, mut file, descriptor| {
            file.write_all(library::CONTENT)?;
            // Given a path that it has loaded before, the loader returns that library, and descriptor numbers are
            // reused. To make the path unique to this build, each bit of the library's checksum adds "/" or "./" to
            // it. Neither changes which file it names.
            let checksum = library::checksum();
            let padding: String = (0..u32::BITS).map(|bit| if checksum >> bit & 1 == 0 { "/" } else { "./" }).collect();
            process.dlopen(&format!("/proc/thread-self/fd/{padding}{descriptor}"))
        })
    }

    fn load_from_temporary_file(&mut self) -> Result<u64> {
        const FAILURE: &str = "it cannot load the recorder's library; it needs /proc, or a /tmp without noexec";
        let folder = format!("/proc/{}/root/tmp", self.pid);
        let mut file =
            tempfile::Builder::new().suffix(&attached_library_name()).tempfile_in(folder).context(FAILURE)?;
        file.write_all(library::CONTENT)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        let name = file.path().file_name().unwrap_or_default();
        self.dlopen(&format!("/tmp/{}", name.display()))?.context(FAILURE)
    }
}
