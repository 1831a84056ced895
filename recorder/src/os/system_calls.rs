//! The numbers of the system calls that matter when a thread is stopped or stepped.

pub const CLOSE: i64 = libc::SYS_close;
pub const FUTEX: i64 = libc::SYS_futex;
pub const MEMFD_CREATE: i64 = libc::SYS_memfd_create;
pub const MMAP: i64 = libc::SYS_mmap;
pub const SIGRETURN: i64 = libc::SYS_rt_sigreturn;
pub const WAIT: i64 = libc::SYS_wait4;

/// Whether the call waits until its buffer is full. A stop makes it return what it has by then, if that is anything.
pub fn awaits_whole_message(number: i64, arguments: [u64; 6]) -> bool {
    let receive_flags = match number {
        libc::SYS_recvmsg => arguments[2],
        libc::SYS_recvfrom | libc::SYS_recvmmsg => arguments[3],
        _ => 0,
    };
    receive_flags & libc::MSG_WAITALL as u64 != 0
}

/// Whether a stop would make the call return after a part of its work.
pub fn is_harmed_by_stop(number: i64) -> bool {
    let sends_data = matches!(
        number,
        libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_pwritev2
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendmmsg
            | libc::SYS_sendfile
            | libc::SYS_splice
    );
    sends_data || !can_be_repeated(number)
}

/// Whether the call may be made again after it has failed with EINTR. The others have had their effect by then.
pub fn can_be_repeated(number: i64) -> bool {
    !matches!(number, libc::SYS_close | libc::SYS_connect)
}

/// How a system call is told the time that it may wait.
pub enum Timeout {
    /// A negative number means no limit.
    Milliseconds(i32),
    /// So does the address 0.
    TimespecAt(u64),
}

/// The timeout of a call that starts it afresh when it is repeated, and the call's result once that has run out.
pub fn restarting_timeout(number: i64, arguments: [u64; 6]) -> Option<(Timeout, i64)> {
    let try_again = -i64::from(libc::EAGAIN);
    Some(match number {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => (Timeout::Milliseconds(arguments[3] as i32), 0),
        libc::SYS_epoll_pwait => (Timeout::Milliseconds(arguments[3] as i32), 0),
        libc::SYS_epoll_pwait2 => (Timeout::TimespecAt(arguments[3]), 0),
        libc::SYS_io_getevents => (Timeout::TimespecAt(arguments[4]), 0),
        libc::SYS_rt_sigtimedwait => (Timeout::TimespecAt(arguments[2]), try_again),
        libc::SYS_semtimedop => (Timeout::TimespecAt(arguments[3]), try_again),
        _ => return None,
    })
}

/// Whether the call may change which code lies where.
pub fn changes_mappings(number: i64) -> bool {
    matches!(number, libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mremap | libc::SYS_mprotect)
}

/// Whether an allocator makes the call in the middle of a change to its heap.
pub fn is_used_by_allocators(number: i64) -> bool {
    changes_mappings(number) || matches!(number, libc::SYS_brk | libc::SYS_madvise)
}
