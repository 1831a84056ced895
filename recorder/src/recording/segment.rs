//! The System V segment that holds the pool.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use memtrace_format::pool::{Invitation, Pool};

pub struct Segment {
    pool: &'static Pool,
    invitation: Invitation,
}

impl Segment {
    /// The calling thread must live as long as the recorder: programs take its death for the recorder's.
    pub fn create(checks_stacks: bool) -> Result<Self> {
        let (id, pool) = attach_new().with_context(|| {
            let size = memtrace_model::units::bytes(size_of::<Pool>() as u64);
            format!("cannot get {size} of System V shared memory; check `ulimit -v` and `sysctl kernel.shmmax kernel.shmall`")
        })?;
        let random = || {
            let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
            high ^ low
        };
        // SAFETY: geteuid has no preconditions. The pool is new and is never detached.
        let uid = unsafe {
            pool.control.recorder.hold();
            libc::geteuid()
        };
        let invitation = Invitation { socket: random(), token: random(), segment: id as u32, uid };
        pool.control.token.store(invitation.token, Relaxed);
        pool.control.checks_stacks.store(checks_stacks, Relaxed);
        Ok(Self { pool, invitation })
    }

    pub fn pool(&self) -> &'static Pool {
        self.pool
    }

    pub fn invitation(&self) -> Invitation {
        self.invitation
    }

    /// Lets `user` attach, in place of the last one admitted. The creator keeps its rights.
    pub fn admit(&self, user: u32) {
        let mut status = std::mem::MaybeUninit::<libc::shmid_ds>::zeroed();
        // SAFETY: the calls read and write within `status`, for which zeros are valid.
        unsafe {
            if libc::shmctl(self.invitation.segment as i32, libc::IPC_STAT, status.as_mut_ptr()) == 0 {
                status.assume_init_mut().shm_perm.uid = user;
                libc::shmctl(self.invitation.segment as i32, libc::IPC_SET, status.as_mut_ptr());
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
