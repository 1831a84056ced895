//! A process's threads, names and PID namespace, and whether it still exists.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::status::Status;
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
    pub sp: u64,
    pub ip: u64,
}

/// `None` if the thread is running, or if the recorder is not permitted to know.
pub fn blocked_thread(pid: u32, tid: u32) -> Option<BlockedThread> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
    let mut words = text.split_whitespace();
    let mut take_last = || u64::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
    let ip = take_last()?;
    let sp = take_last()?;
    Some(BlockedThread { system_call: words.next()?.parse().ok()?, sp, ip })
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
    numbered_entries("/proc").find(|&pid| pid_namespace(pid) == Some(namespace) && inner_id(pid) == Some(inner_pid))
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
