//! System calls made directly: libc's wrappers set `errno`, are cancellation points, and may be interposed.

use core::ffi::{CStr, c_int};
use core::mem::MaybeUninit;
use core::ops::Range;

use memtrace_shm::RobustList;

use crate::arch::memory::page_size;
use crate::arch::syscall::{self, syscall};

const READ_WRITE: u64 = (libc::PROT_READ | libc::PROT_WRITE) as u64;

pub fn pid() -> u32 {
    // SAFETY: the call takes no arguments and changes nothing.
    unsafe { syscall(libc::SYS_getpid, []) }.unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    // SAFETY: the call takes no arguments and changes nothing.
    unsafe { syscall(libc::SYS_gettid, []) }.unwrap_or(0) as u32
}

/// Whether this process certainly has no thread with that id.
pub fn has_thread_ended(tid: u32) -> bool {
    // SAFETY: signal 0 is not sent.
    unsafe { syscall(libc::SYS_tgkill, [pid().into(), tid.into(), 0]) == Err(libc::ESRCH) }
}

pub fn parent_pid() -> u32 {
    // SAFETY: the call takes no arguments and changes nothing.
    unsafe { syscall(libc::SYS_getppid, []) }.unwrap_or(0) as u32
}

pub fn effective_uid() -> u32 {
    // SAFETY: the call takes no arguments and changes nothing.
    unsafe { syscall(libc::SYS_geteuid, []) }.unwrap_or(0) as u32
}

/// Memory that this library has mapped. Dropping it leaves it mapped for good. The default is empty, and all zeros.
#[derive(Default)]
pub struct Mapping {
    address: u64,
    length: usize,
}

impl Mapping {
    /// Zeroed private memory.
    pub fn anonymous(length: usize) -> Option<Self> {
        Self::anonymous_near(0, length)
    }

    /// The same, at `hint` if there is room.
    pub fn anonymous_near(hint: u64, length: usize) -> Option<Self> {
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
        // SAFETY: a new mapping, where the kernel finds room.
        let address = unsafe { syscall(libc::SYS_mmap, [hint, length as u64, READ_WRITE, flags, u64::MAX, 0]) }.ok()?;
        Some(Self { address, length })
    }

    /// The start of a file, shared with others who map it. It lies at `place`, or else where the kernel finds room.
    ///
    /// # Safety
    /// Nothing uses the `length` bytes at `place`, which are this library's.
    pub unsafe fn shared(descriptor: c_int, length: usize, place: Option<u64>) -> Option<Self> {
        let flags = libc::MAP_SHARED | if place.is_some() { libc::MAP_FIXED } else { 0 };
        let arguments = [place.unwrap_or(0), length as u64, READ_WRITE, flags as u64, descriptor as u64, 0];
        // SAFETY: passed on to the caller.
        let address = unsafe { syscall(libc::SYS_mmap, arguments) }.ok()?;
        Some(Self { address, length })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.length as u64
    }

    pub fn unmap(self) {
        if self.length > 0 {
            // SAFETY: the memory is this mapping's, which has handed out only raw pointers to it.
            unsafe { unmap(self.address, self.length) };
        }
    }
}

/// # Safety
/// Nothing uses the memory afterwards.
pub unsafe fn unmap(address: u64, length: usize) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { syscall(libc::SYS_munmap, [address, length as u64]) };
}

/// The start of the page that holds `address`.
#[inline(always)]
pub fn page_start(address: u64) -> u64 {
    address & !(page_size() - 1)
}

/// Sets the protection of the page that holds `address`, and returns whether that worked.
///
/// # Safety
/// The program must not need a right that this removes.
pub unsafe fn protect_page(address: u64, protection: c_int) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { protect(page_start(address)..address + 1, protection) }
}

/// The same for the pages of `range`, which starts at one.
///
/// # Safety
/// As for [`protect_page`].
pub unsafe fn protect(range: Range<u64>, protection: c_int) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { syscall(libc::SYS_mprotect, [range.start, range.end - range.start, protection as u64]) }.is_ok()
}

/// Whether the aligned word at `address` can be written. The kernel is asked to add 0 to it, atomically.
pub fn is_writable(address: u64) -> bool {
    const ADD_ZERO: u64 = (libc::FUTEX_OP_ADD as u64) << 28;
    let operation = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as u64;
    // SAFETY: the word stays as it is, and no thread is woken.
    unsafe { syscall(libc::SYS_futex, [address, operation, 0, 0, address, ADD_ZERO]) }.is_ok()
}

pub fn set_thread_pointer(address: u64) {
    syscall::set_thread_pointer(address);
}

/// The address of the calling thread's list of robust mutexes, which is 0 if it has none.
pub fn robust_list() -> Option<u64> {
    let (mut list, mut length) = (0u64, 0u64);
    // SAFETY: the kernel writes within the two words.
    unsafe { syscall(libc::SYS_get_robust_list, [0, &raw mut list as u64, &raw mut length as u64]) }.ok()?;
    Some(list)
}

/// # Safety
/// The calling thread has no list, and this one is nobody else's.
pub unsafe fn set_robust_list(list: &'static RobustList) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { syscall(libc::SYS_set_robust_list, [list.address(), size_of::<RobustList>() as u64]) };
}

/// Calls `madvise` on the pages of `value`, and returns whether that worked.
///
/// # Safety
/// `value` fills whole pages, and its users expect the effect.
pub unsafe fn advise<T: ?Sized>(value: &T, advice: c_int) -> bool {
    let address = core::ptr::from_ref(value).cast::<u8>() as u64;
    // SAFETY: passed on to the caller.
    unsafe { syscall(libc::SYS_madvise, [address, size_of_val(value) as u64, advice as u64]) }.is_ok()
}

/// Undoes the program's `mlockall` for the pages of `value`.
pub fn unlock<T: ?Sized>(value: &T) {
    let address = core::ptr::from_ref(value).cast::<u8>() as u64;
    // SAFETY: it changes no content.
    let _ = unsafe { syscall(libc::SYS_munlock, [address, size_of_val(value) as u64]) };
}

/// Whether eight bytes can be read at `address`.
///
/// It passes them to `rt_sigprocmask` as a signal set, with an invalid operation. The kernel copies the set before it
/// looks at the operation, so the error is `EFAULT` for unreadable memory and `EINVAL` otherwise.
pub fn is_readable(address: u64) -> bool {
    // SAFETY: -1 is no valid operation, so nothing changes.
    address != 0 && unsafe { syscall(libc::SYS_rt_sigprocmask, [u64::MAX, address, 0, 8]) } == Err(libc::EINVAL)
}

/// Sleeps for less than a second.
pub fn sleep_us(microseconds: i64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: microseconds * 1000 };
    // SAFETY: `time` outlives the call.
    let _ = unsafe { syscall(libc::SYS_nanosleep, [&raw const time as u64, 0]) };
}

pub fn read_monotonic_clock(time: &mut libc::timespec) {
    // SAFETY: `time` outlives the call.
    let _ = unsafe { syscall(libc::SYS_clock_gettime, [libc::CLOCK_MONOTONIC as u64, &raw mut *time as u64]) };
}

/// The kernel's `TASK_COMM_LEN`.
pub const THREAD_NAME_BYTES: usize = 16;

/// The calling thread's name, padded with NUL.
pub fn thread_name() -> [u8; THREAD_NAME_BYTES] {
    let mut name = [0; THREAD_NAME_BYTES];
    // SAFETY: the kernel writes within `name`.
    let _ = unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_NAME as u64, name.as_mut_ptr() as u64]) };
    name
}

pub fn has_seccomp_filter() -> bool {
    // SAFETY: the operation changes nothing.
    unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_SECCOMP as u64]) }.is_ok_and(|mode| mode != 0)
}

/// Returns the number of bytes that it has put in `buffer`.
pub fn read_link(path: &CStr, buffer: &mut [u8]) -> Option<usize> {
    syscall::readlink(path, buffer).ok().map(|length| length as usize)
}

/// Returns the length without the NUL.
pub fn current_directory(buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the kernel writes within `buffer`.
    let length = unsafe { syscall(libc::SYS_getcwd, [buffer.as_mut_ptr() as u64, buffer.len() as u64]) };
    (length.ok()? as usize).checked_sub(1)
}

pub fn file_status(path: &CStr) -> Option<libc::stat> {
    syscall::stat(path).ok()
}

pub fn file_size(descriptor: u32) -> Option<usize> {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: the kernel writes within `status`, for which zeros are valid.
    unsafe {
        syscall(libc::SYS_fstat, [descriptor.into(), status.as_mut_ptr() as u64]).ok()?;
        Some(status.assume_init().st_size as usize)
    }
}

/// Whether the program is setuid or setgid, or has file capabilities.
pub fn gains_privileges(path: &CStr) -> bool {
    let attribute = c"security.capability".as_ptr() as u64;
    file_status(path).is_some_and(|status| status.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0)
        // SAFETY: both are C strings, and without a buffer the kernel only tells the size.
        || unsafe { syscall(libc::SYS_getxattr, [path.as_ptr() as u64, attribute, 0, 0]) }.is_ok()
}

pub fn can_execute_file(path: &CStr) -> bool {
    syscall::access(path, libc::X_OK).is_ok()
}

pub fn can_read_file(path: &CStr) -> bool {
    syscall::access(path, libc::R_OK).is_ok()
}

/// Reads the start of a regular file, and returns the number of bytes read.
pub fn read_file_start(path: &CStr, buffer: &mut [u8]) -> Option<usize> {
    if syscall::stat(path).ok()?.st_mode & libc::S_IFMT != libc::S_IFREG {
        return None;
    }
    let descriptor = syscall::open(path, libc::O_RDONLY | libc::O_CLOEXEC).ok()?;
    // SAFETY: the descriptor is ours from open to close, and the kernel writes within `buffer`.
    unsafe {
        let length = syscall(libc::SYS_read, [descriptor, buffer.as_mut_ptr() as u64, buffer.len() as u64]);
        let _ = syscall(libc::SYS_close, [descriptor]);
        length.ok().map(|length| length as usize)
    }
}

/// The status of a System V segment, or the error number.
pub fn segment_status(id: u32) -> Result<libc::shmid_ds, c_int> {
    let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
    // SAFETY: the kernel writes within `status`, for which zeros are valid.
    unsafe {
        syscall(libc::SYS_shmctl, [id.into(), libc::IPC_STAT as u64, status.as_mut_ptr() as u64])?;
        Ok(status.assume_init())
    }
}

/// Maps a System V segment, and returns its address or the error number.
pub fn attach_segment(id: u32) -> Result<u64, c_int> {
    // SAFETY: a new mapping, where the kernel finds room.
    unsafe { syscall(libc::SYS_shmat, [id.into(), 0, 0]) }
}

/// Only for a descriptor that is this library's.
pub fn close(descriptor: u32) {
    // SAFETY: it touches no memory.
    let _ = unsafe { syscall(libc::SYS_close, [descriptor.into()]) };
}

pub fn socket_pair() -> Option<[u32; 2]> {
    let mut sockets = [0; 2];
    let kind = (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) as u64;
    // SAFETY: the kernel writes within `sockets`.
    unsafe { syscall(libc::SYS_socketpair, [libc::AF_UNIX as u64, kind, 0, sockets.as_mut_ptr() as u64]) }.ok()?;
    Some(sockets)
}

/// They stay open across an exec.
pub fn receive_two_descriptors(socket: u32) -> Option<[u32; 2]> {
    #[repr(C)]
    struct Control {
        header: libc::cmsghdr,
        descriptors: [u32; 2],
    }
    // SAFETY: zeros are valid for both, and the kernel writes within `control`.
    let control = unsafe {
        let (mut message, mut control): (libc::msghdr, Control) = core::mem::zeroed();
        (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of::<Control>());
        syscall(libc::SYS_recvmsg, [socket.into(), &raw mut message as u64, 0]).ok()?;
        control
    };
    (control.header.cmsg_len == size_of::<Control>()).then_some(control.descriptors)
}

/// Sends one datagram to an abstract Unix socket, and returns whether anyone listens there.
pub fn send_datagram(name: &[u8; 25], words: &[u64]) -> bool {
    // A `sockaddr_un`: the family, then the NUL that marks an abstract name, then the name.
    let mut address = [0u8; 28];
    address[..2].copy_from_slice(&(libc::AF_UNIX as u16).to_ne_bytes());
    address[3..].copy_from_slice(name);
    // The queue of a recorder that stands still fills up, and the program must not wait for room in it.
    let kind = (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) as u64;
    let data = words.as_ptr() as u64;
    let length = size_of_val(words) as u64;
    // SAFETY: the descriptor is ours from socket to close, and both buffers outlive the call.
    unsafe {
        let Ok(socket) = syscall(libc::SYS_socket, [libc::AF_UNIX as u64, kind]) else { return false };
        let sent = syscall(libc::SYS_sendto, [socket, data, length, 0, address.as_ptr() as u64, address.len() as u64]);
        let _ = syscall(libc::SYS_close, [socket]);
        matches!(sent, Ok(_) | Err(libc::EAGAIN))
    }
}

#[cfg(all(feature = "standalone", panic = "abort"))]
pub fn write_to_stderr(message: &[u8]) {
    let descriptor = libc::STDERR_FILENO as u64;
    // SAFETY: the kernel reads within `message`.
    let _ = unsafe { syscall(libc::SYS_write, [descriptor, message.as_ptr() as u64, message.len() as u64]) };
}
