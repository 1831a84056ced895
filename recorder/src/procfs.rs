//! What `/proc` says about processes. Any of them may be gone by the time it is asked about.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

const PAGE: u64 = 4096;
const MAX_COMMAND_LENGTH: usize = 4096;

pub fn host_name() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().into())
}

pub fn pid_namespace(pid: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/pid")).ok().map(|status| status.ino())
}

/// A number under `/proc/sys`.
pub fn setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

pub fn status_field(pid: u32, name: &str) -> Option<String> {
    field(&status(pid)?, name).map(String::from)
}

fn has_signal(tid: u32, mask: &str, signal: i32) -> bool {
    let bits = status_field(tid, mask).and_then(|digits| u64::from_str_radix(&digits, 16).ok());
    bits.is_some_and(|bits| bits >> (signal - 1) & 1 != 0)
}

/// False for one that has ended: a process's first thread is not reported then while others live.
pub fn is_traced(tid: u32) -> bool {
    let is_so = |status: String| {
        field(&status, "TracerPid") != Some("0") && !field(&status, "State").is_some_and(|it| it.starts_with('Z'))
    };
    status(tid).is_some_and(is_so)
}

pub fn handles(tid: u32, signal: i32) -> bool {
    has_signal(tid, "SigCgt", signal)
}

pub fn is_pending(tid: u32, signal: i32) -> bool {
    has_signal(tid, "SigPnd", signal)
}

/// The id of a process or thread in its own PID namespace.
pub fn inner_id(outer: u32) -> Option<u32> {
    status_field(outer, "NSpid")?.split_whitespace().last()?.parse().ok()
}

pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

/// Where a thread sleeps.
pub struct Sleep {
    /// Negative outside a system call, as in a page fault.
    pub system_call: i64,
    pub sp: u64,
    pub ip: u64,
}

/// `None` if it is running, or if that may not be known.
pub fn sleep(pid: u32, tid: u32) -> Option<Sleep> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
    let mut words = text.split_whitespace();
    let mut last = || u64::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
    Some(Sleep { ip: last()?, sp: last()?, system_call: words.next()?.parse().ok()? })
}

/// As much of it as can be read.
pub fn memory(pid: u32, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let read = File::open(format!("/proc/{pid}/mem")).and_then(|file| file.read_at(&mut bytes, address));
    bytes.truncate(read.unwrap_or(0));
    bytes
}

#[derive(Default)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub is_code: bool,
    pub is_accessible: bool,
    pub is_private_data: bool,
    pub path: Vec<u8>,
}

pub fn mappings(pid: u32) -> std::io::Result<Vec<Mapping>> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let ((start, end), rights, offset, _, inode) = (next()?.split_once('-')?, next()?, next()?, next()?, next()?);
        let [start, end, offset] = [start, end, offset].map(|digits| u64::from_str_radix(digits, 16).ok());
        let path = fields.next().unwrap_or_default().trim_ascii_start().to_vec();
        Some(Mapping {
            range: start?..end?,
            offset: offset?,
            inode: inode.parse().ok()?,
            is_code: rights.contains('x'),
            is_accessible: !rights.starts_with("---"),
            is_private_data: rights == "rw-p",
            path,
        })
    };
    Ok(fs::read(format!("/proc/{pid}/maps"))?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn status(pid: impl std::fmt::Display) -> Option<String> {
    // The name is in there too, and need not be UTF-8.
    fs::read(format!("/proc/{pid}/status")).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

/// The id, here, of the process that is `pid` in a nested PID namespace.
pub fn find_nested(namespace: u64, pid: u32) -> Option<u32> {
    let names = fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let members = names.filter(|name| pid_namespace(name) == Some(namespace));
    members.filter_map(|name| name.parse().ok()).find(|&outer| inner_id(outer) == Some(pid))
}

/// Whether all threads of the process have ended.
pub fn is_gone(pid: u32) -> bool {
    match status(pid) {
        Some(status) => {
            field(&status, "State").is_some_and(|state| state.starts_with(['Z', 'X']))
                && matches!(field(&status, "Threads"), Some("0" | "1"))
        }
        // /proc may hide other users' processes.
        None => {
            // SAFETY: signal 0 only tests.
            let failed = unsafe { libc::kill(pid as i32, 0) } != 0;
            failed && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
        }
    }
}

/// Arguments separated by NUL, without the padding that a rewritten title leaves.
pub fn command_line(pid: u32) -> Option<Vec<u8>> {
    let mut line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    line.truncate(line.iter().rposition(|byte| !b"\0 ".contains(byte))? + 1);
    line.truncate(MAX_COMMAND_LENGTH);
    Some(line)
}

pub fn thread_name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok().map(|name| name.trim_ascii_end().to_vec())
}

/// Resident bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Resident {
    pub anonymous: u64,
    /// File-backed and shared.
    pub file: u64,
    /// Only from [`resident_in`]: anonymous pages that a fork shares, or that are the kernel's zeros and so cost nothing.
    pub uncertain: u64,
}

pub fn resident(pid: u32) -> Option<Resident> {
    let status = status(pid)?;
    let bytes = |name| Some(field(&status, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024);
    Some(Resident { anonymous: bytes("RssAnon")?, file: bytes("RssFile")? + bytes("RssShmem")?, uncertain: 0 })
}

/// The part of [`resident`] that lies in `ranges`.
pub fn resident_in(pid: u32, ranges: impl Iterator<Item = Range<u64>>) -> Option<Resident> {
    const PRESENT: u64 = 1 << 63;
    const FILE_OR_SHARED: u64 = 1 << 61;
    // The kernel's shared page of zeros is present but not resident; it is never exclusive.
    const EXCLUSIVE: u64 = 1 << 56;
    let map = File::open(format!("/proc/{pid}/pagemap")).ok()?;
    let (mut found, mut entries) = (Resident::default(), Vec::new());
    for range in ranges {
        entries.resize((range.end.div_ceil(PAGE) - range.start / PAGE) as usize * 8, 0);
        map.read_exact_at(&mut entries, range.start / PAGE * 8).ok()?;
        for entry in entries.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes)) {
            match (entry & PRESENT != 0, entry & FILE_OR_SHARED != 0, entry & EXCLUSIVE != 0) {
                (true, true, _) => found.file += PAGE,
                (true, false, true) => found.anonymous += PAGE,
                (true, false, false) => found.uncertain += PAGE,
                (false, ..) => {}
            }
        }
    }
    Some(found)
}
