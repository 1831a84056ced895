//! System calls made directly: libc's wrappers set `errno`, are cancellation points, and may be interposed.

use core::arch::asm;
use core::ffi::{CStr, c_long};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

pub const PAGE: u64 = 4096;

/// Returns the result, or the error number.
///
/// # Safety
/// The arguments must be valid for the call.
unsafe fn syscall<const N: usize>(number: c_long, given: [u64; N]) -> Result<u64, i32> {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: i64;
    // SAFETY: the kernel's calling convention; the caller vouches for the arguments.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(-result as i32) } else { Ok(result as u64) }
}

fn identity(number: c_long) -> u32 {
    // SAFETY: only used for calls without arguments.
    unsafe { syscall(number, []) }.unwrap_or(0) as u32
}

pub fn pid() -> u32 {
    identity(libc::SYS_getpid)
}

pub fn tid() -> u32 {
    identity(libc::SYS_gettid)
}

pub fn parent_pid() -> u32 {
    identity(libc::SYS_getppid)
}

pub fn effective_uid() -> u32 {
    identity(libc::SYS_geteuid)
}

/// Zeroed private memory.
pub fn map(length: usize) -> Option<NonNull<u8>> {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
    // SAFETY: a new mapping, where the kernel finds room.
    let address = unsafe { syscall(libc::SYS_mmap, [0, length as u64, protection, flags, u64::MAX, 0]) };
    NonNull::new(address.ok()? as *mut u8)
}

pub fn map_shared(descriptor: i32, length: usize) -> Option<u64> {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    // SAFETY: a new mapping, where the kernel finds room.
    unsafe { syscall(libc::SYS_mmap, [0, length as u64, protection, libc::MAP_SHARED as u64, descriptor as u64, 0]) }
        .ok()
}

/// # Safety
/// Nothing uses the memory afterwards.
pub unsafe fn unmap(address: u64, length: usize) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { syscall(libc::SYS_munmap, [address, length as u64]) };
}

/// # Safety
/// The program must not need a right that this removes.
pub unsafe fn protect_page(address: u64, protection: i32) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { syscall(libc::SYS_mprotect, [address & !(PAGE - 1), PAGE, protection as u64]) }.is_ok()
}

/// # Safety
/// The memory is the recorder's own, and its users expect the effect.
pub unsafe fn advise(address: u64, length: usize, advice: i32) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { syscall(libc::SYS_madvise, [address, length as u64, advice as u64]) };
}

/// Whether eight bytes can be read. The kernel copies the signal set before it rejects the operation.
pub fn is_readable(address: u64) -> bool {
    // SAFETY: -1 is no valid operation, so nothing changes.
    address != 0 && unsafe { syscall(libc::SYS_rt_sigprocmask, [u64::MAX, address, 0, 8]) } == Err(libc::EINVAL)
}

pub fn sleep_us(microseconds: i64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: microseconds * 1000 };
    // SAFETY: `time` outlives the call.
    let _ = unsafe { syscall(libc::SYS_nanosleep, [&raw const time as u64, 0]) };
}

pub fn monotonic_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call.
    let _ = unsafe { syscall(libc::SYS_clock_gettime, [libc::CLOCK_MONOTONIC as u64, &raw mut time as u64]) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The calling thread's name, padded with NUL.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_NAME as u64, name.as_mut_ptr() as u64]) };
    name
}

pub fn read_link(path: &CStr, buffer: &mut [u8]) -> Option<usize> {
    let arguments = [path.as_ptr() as u64, buffer.as_mut_ptr() as u64, buffer.len() as u64];
    // SAFETY: the kernel writes within `buffer`.
    unsafe { syscall(libc::SYS_readlink, arguments) }.ok().map(|length| length as usize)
}

/// Returns the length without the NUL.
pub fn current_directory(buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the kernel writes within `buffer`.
    let length = unsafe { syscall(libc::SYS_getcwd, [buffer.as_mut_ptr() as u64, buffer.len() as u64]) };
    (length.ok()? as usize).checked_sub(1)
}

pub fn status(path: &CStr) -> Option<libc::stat> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the kernel fills `status` when the call succeeds.
    unsafe {
        syscall(libc::SYS_stat, [path.as_ptr() as u64, status.as_mut_ptr() as u64]).ok().map(|_| status.assume_init())
    }
}

pub fn may_read(path: &CStr) -> bool {
    // SAFETY: `path` is a C string.
    unsafe { syscall(libc::SYS_access, [path.as_ptr() as u64, libc::R_OK as u64]) }.is_ok()
}

/// Reads the start of a regular file.
pub fn read_start(path: &CStr, buffer: &mut [u8]) -> Option<usize> {
    status(path).filter(|status| status.st_mode & libc::S_IFMT == libc::S_IFREG)?;
    // SAFETY: the descriptor is ours from open to close, and the kernel writes within `buffer`.
    unsafe {
        let file = syscall(libc::SYS_open, [path.as_ptr() as u64, (libc::O_RDONLY | libc::O_CLOEXEC) as u64]).ok()?;
        let length = syscall(libc::SYS_read, [file, buffer.as_mut_ptr() as u64, buffer.len() as u64]);
        let _ = syscall(libc::SYS_close, [file]);
        length.ok().map(|length| length as usize)
    }
}

pub fn segment_status(id: u32) -> Result<libc::shmid_ds, i32> {
    let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
    let arguments = [id.into(), libc::IPC_STAT as u64, status.as_mut_ptr() as u64];
    // SAFETY: the kernel writes within `status`, for which zeros are valid.
    unsafe { syscall(libc::SYS_shmctl, arguments).map(|_| status.assume_init()) }
}

pub fn attach_segment(id: u32) -> Result<u64, i32> {
    // SAFETY: a new mapping, where the kernel finds room.
    unsafe { syscall(libc::SYS_shmat, [id.into(), 0, 0]) }
}

/// Sends one datagram to an abstract socket.
pub fn send_datagram(name: &[u8; 25], words: &[u64]) -> bool {
    let mut address = [0u8; 28];
    address[..2].copy_from_slice(&(libc::AF_UNIX as u16).to_ne_bytes());
    address[3..].copy_from_slice(name);
    let kind = (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as u64;
    // SAFETY: the descriptor is ours from socket to close, and both buffers outlive the call.
    unsafe {
        let Ok(socket) = syscall(libc::SYS_socket, [libc::AF_UNIX as u64, kind]) else { return false };
        let (data, length) = (words.as_ptr() as u64, size_of_val(words) as u64);
        let sent = syscall(libc::SYS_sendto, [socket, data, length, 0, address.as_ptr() as u64, address.len() as u64]);
        let _ = syscall(libc::SYS_close, [socket]);
        sent.is_ok()
    }
}

#[cfg(all(feature = "standalone", panic = "abort"))]
pub fn complain(message: &[u8]) {
    // SAFETY: the kernel reads within `message`.
    let _ = unsafe { syscall(libc::SYS_write, [2, message.as_ptr() as u64, message.len() as u64]) };
}
