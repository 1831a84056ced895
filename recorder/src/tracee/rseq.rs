//! Restartable sequences, with which tcmalloc and others change data of the current CPU without a lock.
//!
//! When a thread that was preempted within one goes on, the kernel sends it to the sequence's abort handler. If the thread
//! goes on in an injected call, the kernel forgets the sequence instead. Put back where it was, the thread would then
//! commit stale data.

use std::ffi::c_uint;

use crate::os::ptrace;
use crate::procfs;

/// Linux has it from 5.13 on.
const PTRACE_GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
/// The place of the pointer to the current sequence in the kernel's `struct rseq`.
const CURRENT_SEQUENCE_OFFSET: u64 = 8;

/// The abort handler of the sequence that a stopped thread is in at `ip`, if it is in one.
pub fn abort_address(tid: u32, ip: u64) -> Option<u64> {
    let mut area = 0u64;
    // SAFETY: the request fills in as many bytes as its address says. The first word is the address of the thread's area.
    unsafe { ptrace::request(tid, PTRACE_GET_RSEQ_CONFIGURATION, size_of::<u64>(), (&raw mut area).cast()) }.ok()?;
    let [sequence] = procfs::words(tid, Some(area).filter(|&area| area != 0)? + CURRENT_SEQUENCE_OFFSET)?;
    let [_version_and_flags, start, length, abort] = procfs::words(tid, sequence)?;
    (ip.wrapping_sub(start) < length).then_some(abort)
}
