//! The fields of `/proc/ID/status`, for a process or a thread.

use std::fs::File;
use std::io::Read;

/// The size of a whole address space.
const MAX_KILOBYTES: u64 = 1 << 37;
const USUAL_BYTES: usize = 4096;

/// What the scheduler does with a thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskState {
    Running,
    /// It waits in the kernel and cannot be stopped, as for a disk.
    Uninterruptible,
    /// It sleeps or has been stopped.
    Waiting,
    Ended,
}

/// The resident bytes of a process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rss {
    pub anonymous: u64,
    /// File-backed and shared pages.
    pub file: u64,
}

impl Rss {
    pub fn total(self) -> u64 {
        self.anonymous + self.file
    }
}

/// The kernel's figures of a process's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryStatus {
    pub rss: Rss,
    /// The part of `rss.file` that is shared memory.
    pub shared: u64,
    /// The highest RSS since the process was forked or called exec.
    pub high_water_mark: u64,
}

/// One reading of the file.
pub struct Status(String);

impl Status {
    pub fn of(id: u32) -> Option<Self> {
        // The file has no size, so `fs::read` would take it in many small steps.
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        File::open(format!("/proc/{id}/status")).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
        Some(Self::parse(&bytes))
    }

    /// The file includes the thread's name, which need not be UTF-8.
    pub fn parse(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    pub fn state(&self) -> TaskState {
        match self.field("State").and_then(|state| state.chars().next()) {
            Some('R') => TaskState::Running,
            Some('D') => TaskState::Uninterruptible,
            Some('Z' | 'X') | None => TaskState::Ended,
            Some(_) => TaskState::Waiting,
        }
    }

    /// The process that the thread belongs to.
    pub fn pid(&self) -> Option<u32> {
        self.field("Tgid")?.parse().ok()
    }

    /// The id of the process or thread in its own PID namespace.
    pub fn inner_id(&self) -> Option<u32> {
        self.field("NSpid")?.split_whitespace().last()?.parse().ok()
    }

    /// The process that has it under ptrace, if any.
    pub fn tracer(&self) -> Option<u32> {
        self.field("TracerPid")?.parse().ok().filter(|&tracer| tracer != 0)
    }

    /// Whether all threads of the process have ended. Its first thread stays a zombie while others live.
    pub fn has_process_ended(&self) -> bool {
        self.state() == TaskState::Ended && matches!(self.field("Threads"), Some("0" | "1"))
    }

    pub fn has_handler_for(&self, signal: i32) -> bool {
        self.is_in_mask("SigCgt", signal)
    }

    pub fn has_pending(&self, signal: i32) -> bool {
        self.is_in_mask("SigPnd", signal)
    }

    fn is_in_mask(&self, mask: &str, signal: i32) -> bool {
        let bits = self.field(mask).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        bits.is_some_and(|bits| bits >> (signal - 1) & 1 != 0)
    }

    /// `None` for a process that has released its memory.
    pub fn rss(&self) -> Option<Rss> {
        Some(Rss { anonymous: self.bytes("RssAnon")?, file: self.bytes("RssFile")? + self.bytes("RssShmem")? })
    }

    /// `None` for a process that has released its memory.
    pub fn memory(&self) -> Option<MemoryStatus> {
        Some(MemoryStatus { rss: self.rss()?, shared: self.bytes("RssShmem")?, high_water_mark: self.bytes("VmHWM")? })
    }

    /// The text may come from a ring, which the program can overwrite, so an absurd figure counts as none.
    fn bytes(&self, name: &str) -> Option<u64> {
        let kilobytes = self.field(name)?.strip_suffix(" kB")?.parse::<u64>().ok()?;
        (kilobytes < MAX_KILOBYTES).then(|| kilobytes * 1024)
    }
}

/// A thread that cannot be found has ended.
pub fn task_state(tid: u32) -> TaskState {
    Status::of(tid).map_or(TaskState::Ended, |status| status.state())
}

/// How often the thread has blocked.
pub fn voluntary_switches(tid: u32) -> Option<u64> {
    Status::of(tid)?.field("voluntary_ctxt_switches")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_of_a_thread_in_a_container_are_read() {
        let status = Status(
            "Name:\tState: R\nState:\tD (disk sleep)\nTgid:\t700\nTracerPid:\t0\nNSpid:\t702\t3\nRssAnon:\t  8 kB\n\
             RssFile:\t 4 kB\nRssShmem:\t 12 kB\nSigPnd:\t0000000000000010\nSigCgt:\t0000000000004002\n"
                .into(),
        );
        assert_eq!(status.state(), TaskState::Uninterruptible);
        assert_eq!((status.pid(), status.inner_id(), status.tracer()), (Some(700), Some(3), None));
        assert_eq!(status.rss(), Some(Rss { anonymous: 8 << 10, file: 16 << 10 }));
        assert!(status.has_pending(libc::SIGTRAP) && !status.has_pending(libc::SIGINT));
        assert!(status.has_handler_for(libc::SIGINT) && !status.has_handler_for(libc::SIGTRAP));
    }

    #[test]
    fn a_process_outlives_its_first_thread() {
        assert!(!Status("State:\tZ (zombie)\nThreads:\t2\n".into()).has_process_ended());
        assert!(Status("State:\tZ (zombie)\nThreads:\t1\n".into()).has_process_ended());
    }
}
