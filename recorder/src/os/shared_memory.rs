//! System V shared memory. Unlike a path or a descriptor, a segment's id survives chroot and `closefrom`.

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

/// A zeroed, page-aligned segment, which stays mapped until the recorder ends.
pub struct Segment {
    pub id: u32,
    pub address: *mut c_void,
}

/// Creates a segment that only this user can attach.
pub fn create(size: usize) -> io::Result<Segment> {
    // SAFETY: it takes no pointer.
    let id = unsafe { libc::shmget(libc::IPC_PRIVATE, size, 0o600 | libc::SHM_NORESERVE) };
    if id < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel chooses the address, so no mapping is replaced.
    let address = unsafe { libc::shmat(id, null(), 0) };
    let error = io::Error::last_os_error();
    // Linux lets others attach a removed segment, and frees it with its last user, however that one ends.
    // SAFETY: this command ignores the pointer.
    unsafe { libc::shmctl(id, libc::IPC_RMID, null_mut()) };
    if address as isize == -1 { Err(error) } else { Ok(Segment { id: id as u32, address }) }
}

/// Lets `user` attach the segment, in place of the last user who was admitted. Its creator keeps all rights.
pub fn admit_user(id: u32, user: u32) {
    let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
    // SAFETY: the calls read and write within `status`, for which zeros are valid.
    unsafe {
        if libc::shmctl(id as i32, libc::IPC_STAT, status.as_mut_ptr()) == 0 {
            status.assume_init_mut().shm_perm.uid = user;
            libc::shmctl(id as i32, libc::IPC_SET, status.as_mut_ptr());
        }
    }
}
