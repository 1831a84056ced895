//! Creates the pool of rings, in memory that the recorder shares with the recorded processes.

use std::fs::File;
use std::io;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use memtrace_model::units;
use memtrace_shm::{MutexFunctions, PAGES, Pool, SessionInfo};
use rustix::fs::{SealFlags, fcntl_add_seals};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap};

use crate::cli::Options;
use crate::os::{process, shared_memory};
use crate::procfs::Status;

/// The id in the [`SessionInfo`] of a pool that is not a System V segment.
const NO_SEGMENT: u32 = u32::MAX;
pub const POOL_FILE_NAME: &str = "memtrace-pool";
const MUTEX_FUNCTIONS: MutexFunctions = MutexFunctions {
    init_attributes: libc::pthread_mutexattr_init,
    set_shared: libc::pthread_mutexattr_setpshared,
    set_robust: libc::pthread_mutexattr_setrobust,
    init: libc::pthread_mutex_init,
    try_lock: libc::pthread_mutex_trylock,
};

/// What the preload library is asked to do.
#[derive(Clone, Copy, Default)]
pub struct HeapSettings {
    /// The mean number of bytes between two recorded blocks; 0 records all.
    pub sample_bytes: u64,
    pub checks_stacks: bool,
    pub allows_patches: bool,
    pub is_continuous: bool,
}

impl From<&Options> for HeapSettings {
    fn from(options: &Options) -> Self {
        Self {
            sample_bytes: options.sample_bytes().unwrap_or(0),
            checks_stacks: options.check_stacks,
            allows_patches: options.flow.is_none(),
            is_continuous: options.continuous.is_some(),
        }
    }
}

/// A pool, and what a process must know to find it. It stays mapped until the recorder ends.
///
/// The thread that creates it must live as long as the recorder, since it holds the robust mutex by which programs
/// notice the recorder's death.
#[derive(Clone, Copy)]
pub struct SharedPool {
    pool: &'static Pool,
    session_info: SessionInfo,
}

impl SharedPool {
    /// Creates a pool in a System V segment, which a launched program finds through its environment.
    pub fn create(settings: HeapSettings) -> Result<Self> {
        let segment = shared_memory::create(size_of::<Pool>()).with_context(|| {
            format!(
                "cannot get {} of System V shared memory; check `ulimit -v` and `sysctl kernel.shmmax kernel.shmall`",
                units::bytes(size_of::<Pool>() as u64)
            )
        })?;
        // SAFETY: the segment is zeroed and page-aligned, which makes a valid pool, and it is never detached.
        Ok(unsafe { Self::initialize(&*segment.address.cast(), segment.id, settings) })
    }

    /// Creates a pool in a new memory file of an attached process, which works across all namespaces.
    pub fn in_memory_file(file: &File, settings: HeapSettings) -> Result<Self> {
        ensure!(file.metadata()?.len() == 0, "the memory file for the pool is not empty");
        file.set_len(size_of::<Pool>() as u64)?;
        // If the file shrank under the mapping, an access would kill the recorder with SIGBUS.
        fcntl_add_seals(file, SealFlags::SHRINK)
            .context("cannot seal the memory file for the pool against shrinking")?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no mapping is replaced.
        let address = unsafe { mmap(null_mut(), size_of::<Pool>(), protection, MapFlags::SHARED, file, 0) }
            .context("the recorder cannot map one more pool; raise its `ulimit -v`")?;
        // SAFETY: the mapping is zeroed and page-aligned, which makes a valid pool, and it is never removed.
        Ok(unsafe { Self::initialize(&*address.cast(), NO_SEGMENT, settings) })
    }

    /// Creates a pool of the same recording in a new memory file.
    pub fn twin_in(&self, file: &File) -> Result<&'static Pool> {
        let Pool { control, exit_snapshots: exits, .. } = self.pool;
        let settings = HeapSettings {
            sample_bytes: control.sample_bytes.load(Relaxed),
            checks_stacks: control.checks_stacks.load(Relaxed),
            allows_patches: control.allows_patches.load(Relaxed),
            is_continuous: control.drops_at_once.load(Relaxed),
        };
        let twin = Self::in_memory_file(file, settings)?.pool;
        twin.control.token.store(self.session_info.token, Relaxed);
        twin.control.uses_hardware_counter.store(control.uses_hardware_counter.load(Relaxed), Relaxed);
        twin.control.withheld_pages.store(control.withheld_pages.load(Relaxed), Relaxed);
        twin.exit_snapshots.copy_from(exits);
        Ok(twin)
    }

    /// # Safety
    /// The pool is new, so that no thread holds its mutex.
    unsafe fn initialize(pool: &'static Pool, segment: u32, settings: HeapSettings) -> Self {
        // SAFETY: the caller vouches for the mutex, and a static pool stays mapped.
        unsafe { pool.control.recorder.hold(&MUTEX_FUNCTIONS) };
        let uid = rustix::process::geteuid().as_raw();
        let session_info = SessionInfo { socket: random_word(), token: random_word(), segment, uid };
        pool.control.token.store(session_info.token, Relaxed);
        pool.control.checks_stacks.store(settings.checks_stacks, Relaxed);
        pool.control.allows_patches.store(settings.allows_patches, Relaxed);
        pool.control.allows_gaps.store(settings.is_continuous, Relaxed);
        pool.control.drops_at_once.store(settings.is_continuous, Relaxed);
        pool.control.sample_bytes.store(settings.sample_bytes, Relaxed);
        Self { pool, session_info }
    }

    pub fn pool(&self) -> &'static Pool {
        self.pool
    }

    /// Keeps the writers to this many pages, besides one for each thread.
    pub fn limit_pages(&self, pages: usize) {
        self.pool.control.withheld_pages.store(PAGES.saturating_sub(pages) as u32, Relaxed);
    }

    pub fn session_info(&self) -> SessionInfo {
        self.session_info
    }

    /// Whether this is the attached process, or a fork of it, and still runs the same program.
    pub fn is_mapped_in(&self, pid: u32) -> bool {
        has_token_in(self.pool, pid).unwrap_or(false)
    }

    /// Whether the process has joined.
    pub fn has_ring_of(&self, pid: u32) -> bool {
        let inner_pid = Status::of(pid).and_then(|status| status.inner_id());
        self.pool.used_rings().any(|ring| Some(ring.pid.load(Relaxed)) == inner_pid)
    }

    /// Frees the pool's memory, also in the processes that go on mapping it. Its first page stays, to say that it is
    /// closed.
    pub fn release(&self) {
        self.pool.control.closed.store(true, Relaxed);
        let page_size = rustix::param::page_size();
        let rest = std::ptr::from_ref(self.pool).cast_mut().wrapping_byte_add(page_size);
        // SAFETY: the range is within the pool. It reads as zeros afterwards, which are valid throughout a pool.
        let _ = unsafe { madvise(rest.cast(), size_of::<Pool>() - page_size, Advice::LinuxRemove) };
    }
}

/// Whether a process has the pool where the attached one has mapped it. The pool's first word is its token.
pub fn has_token_in(pool: &Pool, pid: u32) -> io::Result<bool> {
    let word = process::read_word(pid, pool.control.attached_at.load(Relaxed))?;
    Ok(word == pool.control.token.load(Relaxed))
}

fn random_word() -> u64 {
    // Each half of a UUID has a few fixed bits, in different places.
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

#[cfg(test)]
mod tests {
    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    #[test]
    fn a_memory_file_is_refused_if_it_is_in_use_or_could_shrink() {
        let settings = HeapSettings::default();
        let [sealable, unsealable] = [MemfdFlags::ALLOW_SEALING, MemfdFlags::empty()]
            .map(|flags| File::from(memfd_create("pool", flags).unwrap()));
        let refusal = |file| SharedPool::in_memory_file(file, settings).err().map(|error| error.to_string());
        assert_eq!(refusal(&sealable), None);
        assert_eq!(refusal(&sealable).unwrap(), "the memory file for the pool is not empty");
        assert_eq!(refusal(&unsealable).unwrap(), "cannot seal the memory file for the pool against shrinking");
    }
}
