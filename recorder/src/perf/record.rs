//! The kernel's records, in the one layout that our events ask for.

use memtrace_binaries::arch::HostRegisters;
use memtrace_format::ThreadState;
use perf_event_open_sys::bindings as sys;

use crate::procfs::Mapping;

/// bp, sp and ip, which is all that unwinding needs.
pub const REGISTERS: u64 = 0b111 << 6;
/// In a call chain, values from here up say whose frames follow.
const FIRST_MARK: u64 = -4095i64 as u64;
const TRAILER_BYTES: usize = 24;

/// Ids are those of the recorder's PID namespace.
pub struct Record {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    /// The event that wrote it, or the one from which that was inherited.
    pub event: u64,
    pub cpu: u32,
    pub what: What,
}

pub enum What {
    Sample(Snapshot),
    /// The stack of a switch that follows.
    Leaving(Snapshot),
    Switch(ThreadState),
    Map(Mapping),
    Name(Vec<u8>),
    Exec(Vec<u8>),
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit,
    Lost(u64),
    Throttled,
    /// Intel PT has begun to follow the thread.
    TraceStart,
    /// Its buffer was full at this position, and the kernel has switched it off.
    TraceLoss(u64),
}

#[derive(Default)]
pub struct Snapshot {
    /// Innermost first.
    pub kernel: Vec<u64>,
    /// `None` for a 32-bit program.
    pub registers: Option<HostRegisters>,
    pub stack: Vec<u8>,
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn word(&mut self) -> Option<u64> {
        self.0.split_off(..8)?.try_into().ok().map(u64::from_ne_bytes)
    }

    fn pair(&mut self) -> Option<(u32, u32)> {
        self.word().map(|word| (word as u32, (word >> 32) as u32))
    }

    fn text(&self) -> Vec<u8> {
        self.0.iter().copied().take_while(|&byte| byte != 0).collect()
    }

    fn identity(&mut self) -> Option<Record> {
        let (pid, tid) = self.pair()?;
        Some(Record { pid, tid, time_ns: self.word()?, event: self.word()?, cpu: 0, what: What::Exit })
    }

    fn snapshot(&mut self) -> Option<Snapshot> {
        let mut kernel = (0..self.word()?).map(|_| self.word()).collect::<Option<Vec<_>>>()?;
        kernel.retain(|&address| address < FIRST_MARK);
        let abi = self.word()?;
        if abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_64) {
            return Some(Snapshot { kernel, ..Snapshot::default() });
        }
        let registers = Some(HostRegisters { bp: self.word()?, sp: self.word()?, ip: self.word()? });
        let room = self.word()? as usize;
        let copy = self.0.split_off(..room)?;
        Some(Snapshot { kernel, registers, stack: copy.get(..self.word().unwrap_or(0) as usize)?.to_vec() })
    }
}

/// `sample` says what a sample means in this buffer. `None` for the kinds that we have no use for.
pub fn parse(kind: u32, flags: u16, body: &[u8], sample: fn(Snapshot) -> What) -> Option<Record> {
    let mut fields = Fields(body);
    if kind == sys::PERF_RECORD_SAMPLE {
        let record = fields.identity()?;
        return Some(Record { what: sample(fields.snapshot()?), ..record });
    }
    let mut record = Fields(body.get(body.len().checked_sub(TRAILER_BYTES)?..)?).identity()?;
    let has = |flag: u32| u32::from(flags) & flag != 0;
    record.what = match kind {
        sys::PERF_RECORD_SWITCH if !has(sys::PERF_RECORD_MISC_SWITCH_OUT) => What::Switch(ThreadState::Running),
        sys::PERF_RECORD_SWITCH if has(sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) => {
            What::Switch(ThreadState::Preempted)
        }
        sys::PERF_RECORD_SWITCH => What::Switch(ThreadState::Blocked),
        sys::PERF_RECORD_MMAP2 => {
            let [_, start, length, offset, _, inode, _, _] = std::array::from_fn(|_| fields.word());
            let range = start?..start?.checked_add(length?)?;
            What::Map(Mapping {
                range,
                offset: offset?,
                inode: inode?,
                is_code: true,
                path: fields.text(),
                ..Mapping::default()
            })
        }
        sys::PERF_RECORD_COMM => {
            (record.pid, record.tid) = fields.pair()?;
            if has(sys::PERF_RECORD_MISC_COMM_EXEC) { What::Exec(fields.text()) } else { What::Name(fields.text()) }
        }
        sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
            let ((pid, parent_pid), (tid, parent_tid)) = (fields.pair()?, fields.pair()?);
            (record.pid, record.tid) = (pid, tid);
            if kind == sys::PERF_RECORD_FORK { What::Fork { parent_pid, parent_tid } } else { What::Exit }
        }
        sys::PERF_RECORD_LOST => What::Lost(fields.word().and(fields.word())?),
        sys::PERF_RECORD_THROTTLE => What::Throttled,
        sys::PERF_RECORD_ITRACE_START => What::TraceStart,
        sys::PERF_RECORD_AUX => {
            let (end, flags) = (fields.word()?.wrapping_add(fields.word()?), fields.word()?);
            (flags & u64::from(sys::PERF_AUX_FLAG_TRUNCATED | sys::PERF_AUX_FLAG_PARTIAL) != 0)
                .then_some(What::TraceLoss(end))?
        }
        _ => return None,
    };
    Some(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_truncated_trace_is_a_loss() {
        let aux = |flags: u64| {
            let body: Vec<u8> = [4096, 512, flags, 7, 1000, 1].into_iter().flat_map(u64::to_ne_bytes).collect();
            parse(sys::PERF_RECORD_AUX, 0, &body, What::Sample).map(|record| record.what)
        };
        assert!(matches!((aux(1), aux(2), aux(0)), (Some(What::TraceLoss(4608)), None, None)));
    }
}
