//! A process's threads, names and PID namespace, and whether it still exists.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::status::{Status, TaskState, task_state};
use crate::os;

const MAX_COMMAND_LENGTH: usize = 4096;

/// Whether all threads of the process have ended.
pub fn is_gone(pid: u32) -> bool {
    match Status::of(pid) {
        Some(status) => status.has_process_ended(),
        // /proc may hide other users' processes.
        None => !os::process::exists(pid),
    }
}

/// Refuses an id from the user that is not that of another, living process.
pub fn check_is_process(pid: u32) -> Result<()> {
    ensure!(pid != std::process::id(), "process {pid} is the recorder itself");
    let status = Status::of(pid).filter(|status| !status.has_process_ended());
    let owner = status.and_then(|status| status.pid());
    let owner = owner.with_context(|| format!("there is no process {pid}; `ps` and `pgrep` list the ids"))?;
    ensure!(owner == pid, "{pid} is a thread; its process is {owner}");
    Ok(())
}

/// The arguments, separated by NUL, without the padding that a rewritten title leaves.
pub fn command_line(pid: u32) -> Option<Vec<u8>> {
    let mut line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    line.truncate(line.iter().rposition(|byte| !b"\0 ".contains(byte))? + 1);
    line.truncate(MAX_COMMAND_LENGTH);
    Some(line)
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task")).collect()
}

/// All processes that the recorder can see.
pub fn processes() -> impl Iterator<Item = u32> {
    numbered_entries("/proc")
}

pub fn descriptors(pid: u32) -> impl Iterator<Item = u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// The kernel's name for the pipe behind a descriptor, which is the same at both ends.
pub fn pipe_at(pid: u32, descriptor: u32) -> Option<PathBuf> {
    let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    target.to_str()?.starts_with("pipe:").then_some(target)
}

pub fn epoll_descriptors(pid: u32) -> Vec<u32> {
    let is_epoll = |descriptor: &u32| {
        fs::read_link(format!("/proc/{pid}/fd/{descriptor}"))
            .is_ok_and(|target| target.as_os_str() == "anon_inode:[eventpoll]")
    };
    descriptors(pid).filter(is_epoll).collect()
}

/// The word that the process has registered with each event of an epoll descriptor, which is often a pointer.
pub fn epoll_data(pid: u32, descriptor: u32) -> Vec<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).unwrap_or_default();
    let values = text.lines().filter_map(|line| line.split_once("data:")?.1.split_whitespace().next());
    values.filter_map(|digits| u64::from_str_radix(digits, 16).ok()).collect()
}

/// The soft RLIMIT_AS in bytes, if there is one.
pub fn address_space_limit(pid: u32) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    limits.lines().find_map(|line| line.strip_prefix("Max address space")?.split_whitespace().next()?.parse().ok())
}

/// What the kernel told the process's program at its start, such as where it was loaded.
pub fn auxiliary_vector(pid: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/auxv")).ok()
}

/// The same by key.
pub fn auxiliary_values(pid: u32) -> Option<FxHashMap<u64, u64>> {
    let vector = auxiliary_vector(pid)?;
    let words: Vec<_> = vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    Some(words.as_chunks().0.iter().map(|&[key, value]| (key, value)).collect())
}

/// The random bytes that the kernel has given the process's program. Each exec brings new ones.
pub fn program_nonce(pid: u32) -> Option<[u64; 2]> {
    super::memory::words(pid, *auxiliary_values(pid)?.get(&libc::AT_RANDOM)?)
}

/// Where the process's program begins. `None` once the process has ended.
pub fn entry_point(pid: u32) -> Option<u64> {
    auxiliary_values(pid)?.get(&libc::AT_ENTRY).copied()
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn thread_name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok().map(|name| name.trim_ascii_end().to_vec())
}

/// Where a thread is blocked.
pub struct BlockedThread {
    /// Negative outside a system call, as in a page fault.
    pub system_call: i64,
    /// Zeros outside a system call.
    pub arguments: [u64; 6],
    pub sp: u64,
    pub ip: u64,
}

/// `None` if the thread is running, or if the recorder is not permitted to know.
pub fn blocked_thread(pid: u32, tid: u32) -> Option<BlockedThread> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
    let mut words = text.split_whitespace();
    let system_call = words.next()?.parse().ok()?;
    let values: Vec<_> = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let (arguments, &[sp, ip]) = values.split_last_chunk()?;
    Some(BlockedThread { system_call, arguments: arguments.try_into().unwrap_or_default(), sp, ip })
}

/// The inode that identifies the recorder's PID namespace.
pub fn own_pid_namespace() -> Option<u64> {
    pid_namespace("self")
}

fn pid_namespace(process: impl std::fmt::Display) -> Option<u64> {
    fs::metadata(format!("/proc/{process}/ns/pid")).ok().map(|metadata| metadata.ino())
}

fn inner_id(id: u32) -> Option<u32> {
    Status::of(id)?.inner_id()
}

/// Finds the process that is `inner_pid` in a nested PID namespace.
pub fn find_nested_process(namespace: u64, inner_pid: u32) -> Option<u32> {
    processes().find(|&pid| pid_namespace(pid) == Some(namespace) && inner_id(pid) == Some(inner_pid))
}

/// Finds the thread that its process knows as `inner_tid`. The newest threads are the likeliest, so they come first.
pub fn find_nested_thread(pid: u32, inner_tid: u32) -> Option<u32> {
    threads(pid).into_iter().rev().find(|&tid| inner_id(tid) == Some(inner_tid))
}

/// The folder that lists a process's threads by their inner ids. In a container, that is in the container's `/proc`.
pub fn inner_task_folder(pid: u32, inner_pid: u32) -> Option<PathBuf> {
    let root = if pid == inner_pid { String::new() } else { format!("/proc/{pid}/root") };
    let folder = PathBuf::from(format!("{root}/proc/{inner_pid}"));
    let namespace = folder.join("ns/pid").read_link().ok()?;
    let is_same_namespace = namespace == fs::read_link(format!("/proc/{pid}/ns/pid")).ok()?;
    is_same_namespace.then(|| folder.join("task"))
}

/// A thread of the process that has not ended. Once the first has, its files in `/proc` show no memory.
pub fn living_thread(pid: u32) -> Option<u32> {
    let is_alive = |&tid: &u32| task_state(tid) != TaskState::Ended;
    Some(pid).filter(is_alive).or_else(|| threads(pid).into_iter().find(is_alive))
}
