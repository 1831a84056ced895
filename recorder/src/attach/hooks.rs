//! Gets the preload library and the pool into a running process, and switches the hooks on and off.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use super::c_library::{CLibrary, export};
use super::injection::Injection;
use super::{permission, safe_point};
use crate::cli::Options;
use crate::clock::Clock;
use crate::segment::Segment;
use crate::{library, procfs};

struct Visit {
    pid: u32,
    injection: Injection,
    c_library: CLibrary,
}

/// The address of one of our exports, if the process has this build's library. One that was preloaded does not count.
fn entry_point(pid: u32, name: &str) -> Option<u64> {
    let is_ours = |path: &[u8]| memmem::find(path, format!("{}.attached", library::name()).as_bytes()).is_some();
    let first = procfs::mappings(pid).ok()?.into_iter().find(|it| it.offset == 0 && is_ours(&it.path))?;
    Some(first.range.start + export(&object::File::parse(library::CONTENT).ok()?, name)?.start)
}

impl Visit {
    fn begin(pid: u32) -> Result<Self> {
        let (injection, c_library) = safe_point::enter(pid)?;
        Ok(Self { pid, injection, c_library })
    }

    /// Lends `work` a new memory file of the process's, and its descriptor there.
    fn with_memory_file<T>(&mut self, name: &str, work: impl FnOnce(&mut Self, File, u64) -> Result<T>) -> Result<T> {
        let (syscall, flags) = (self.c_library.syscall.start, libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
        let descriptor =
            self.injection.call(syscall, [libc::SYS_memfd_create as u64, self.injection.text(name)?, flags.into()])?;
        ensure!(descriptor >= 0, "it cannot make a memory file: {}", io::Error::from_raw_os_error(-descriptor as i32));
        let file = File::options().read(true).write(true).open(format!("/proc/{}/fd/{descriptor}", self.pid));
        let result = file.map_err(Into::into).and_then(|file| work(self, file, descriptor as u64));
        let closed = self.injection.call(syscall, [libc::SYS_close as u64, descriptor as u64, 0]);
        result.and_then(|value| closed.map(|_| value))
    }

    fn dlopen(&mut self, path: &str) -> Result<Option<u64>> {
        self.injection.call(self.c_library.dlopen, [self.injection.text(path)?, libc::RTLD_NOW as u64, 0])?;
        Ok(entry_point(self.pid, "memtrace_attach"))
    }

    /// Returns the address of `memtrace_attach`.
    fn load_library(&mut self) -> Result<u64> {
        let name = format!("{}.attached", library::name());
        let from_memory = self.with_memory_file(&name, |visit, mut file, descriptor| {
            file.write_all(library::CONTENT)?;
            // The loader remembers the path, so it must be one that no other library will ever have.
            let padding: String =
                (0..32).map(|bit| if library::checksum() >> bit & 1 == 0 { "/" } else { "./" }).collect();
            visit.dlopen(&format!("/proc/thread-self/fd/{padding}{descriptor}"))
        })?;
        if let Some(entry) = from_memory {
            return Ok(entry);
        }
        let failure = "it cannot load the recorder's library; it needs /proc, or a /tmp without noexec";
        let mut file = tempfile::Builder::new()
            .suffix(&name)
            .tempfile_in(format!("/proc/{}/root/tmp", self.pid))
            .context(failure)?;
        file.write_all(library::CONTENT)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        self.dlopen(&format!("/tmp/{}", file.path().file_name().unwrap_or_default().display()))?.context(failure)
    }
}

/// Returns the pool, into which the process now writes.
pub fn install(pid: u32, options: &Options) -> Result<Segment> {
    permission::check_guards(pid)?;
    let mut visit = Visit::begin(pid)?;
    let entry = entry_point(pid, "memtrace_attach").map_or_else(|| visit.load_library(), Ok)?;
    visit.with_memory_file("memtrace-pool", |visit, file, descriptor| {
        let segment = Segment::in_file(&file, options)?;
        // Tells the process which clock to stamp with.
        Clock::start(segment.pool());
        visit.injection.call(entry, [descriptor, 0, 0])?;
        let has_joined = segment.pool().control.attached_at.load(Relaxed) != 0;
        ensure!(has_joined, "it has no address space left for the recorder's buffers");
        Ok(segment)
    })
}

pub fn remove(pid: u32) -> Result<()> {
    if entry_point(pid, "memtrace_detach").is_none() {
        return Ok(());
    }
    let mut visit = Visit::begin(pid)?;
    // Looked up again, since it may have called exec meanwhile.
    entry_point(pid, "memtrace_detach").into_iter().try_for_each(|entry| visit.injection.call(entry, [0; 3]).map(drop))
}
