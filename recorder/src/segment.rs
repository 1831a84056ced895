//! The memory that holds the pool: a System V segment, or a memory file of an attached process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use memtrace_shm::{Pool, SessionInfo};

use crate::cli::Options;

pub struct Segment {
    pool: &'static Pool,
    session_info: SessionInfo,
}

impl Segment {
    /// The calling thread must live as long as the recorder: programs take its death for the recorder's.
    pub fn create(options: &Options) -> Result<Self> {
        let (id, pool) = attach_new().with_context(|| {
            let size = memtrace_model::units::bytes(size_of::<Pool>() as u64);
            format!("cannot get {size} of System V shared memory; check `ulimit -v` and `sysctl kernel.shmmax kernel.shmall`")
        })?;
        Ok(Self::fill_in(pool, id as u32, options))
    }

    /// Likewise in an empty memory file, which reaches into any namespace.
    pub fn in_file(file: &File, options: &Options) -> io::Result<Self> {
        file.set_len(size_of::<Pool>() as u64)?;
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: sealed, the file cannot shrink under the mapping. It is zeroed, which makes a valid pool.
        unsafe {
            libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK);
            match libc::mmap(std::ptr::null_mut(), size_of::<Pool>(), rights, libc::MAP_SHARED, file.as_raw_fd(), 0) {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                address => Ok(Self::fill_in(&*address.cast(), u32::MAX, options)),
            }
        }
    }

    /// Frees the pool's memory also for the processes that go on mapping it. The first page still says that it is closed.
    pub fn release(&self) {
        const PAGE: usize = 4096;
        self.pool.control.closed.store(true, Relaxed);
        let rest = std::ptr::from_ref(self.pool).cast_mut().wrapping_byte_add(PAGE);
        // SAFETY: zeros are valid throughout a pool.
        unsafe { libc::madvise(rest.cast(), size_of::<Pool>() - PAGE, libc::MADV_REMOVE) };
    }

    fn fill_in(pool: &'static Pool, id: u32, options: &Options) -> Self {
        let random = || {
            let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
            high ^ low
        };
        // SAFETY: geteuid has no preconditions. The pool is new and is never detached.
        let uid = unsafe {
            pool.control.recorder.hold();
            libc::geteuid()
        };
        let session_info = SessionInfo { socket: random(), token: random(), segment: id, uid };
        pool.control.token.store(session_info.token, Relaxed);
        pool.control.checks_stacks.store(options.check_stacks, Relaxed);
        pool.control.sample_bytes.store(options.heap_sample.unwrap_or(0), Relaxed);
        Self { pool, session_info }
    }

    pub fn pool(&self) -> &'static Pool {
        self.pool
    }

    pub fn session_info(&self) -> SessionInfo {
        self.session_info
    }

    /// Lets `user` attach, in place of the last one admitted. The creator keeps its rights.
    pub fn admit(&self, user: u32) {
        let mut status = std::mem::MaybeUninit::<libc::shmid_ds>::zeroed();
        // SAFETY: the calls read and write within `status`, for which zeros are valid.
        unsafe {
            if libc::shmctl(self.session_info.segment as i32, libc::IPC_STAT, status.as_mut_ptr()) == 0 {
                status.assume_init_mut().shm_perm.uid = user;
                libc::shmctl(self.session_info.segment as i32, libc::IPC_SET, status.as_mut_ptr());
            }
        }
    }
}

fn attach_new() -> io::Result<(i32, &'static Pool)> {
    // SAFETY: a new segment is zeroed and page-aligned, which makes a valid pool.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, size_of::<Pool>(), 0o600 | libc::SHM_NORESERVE);
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        let address = libc::shmat(id, std::ptr::null(), 0);
        let error = io::Error::last_os_error();
        // Linux lets others attach a removed segment, and frees it with its last user, however that one ends.
        libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
        if address as isize == -1 { Err(error) } else { Ok((id, &*address.cast::<Pool>())) }
    }
}
