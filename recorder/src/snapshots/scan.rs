//! The work of a snapshot's own thread: it unwinds the stacks, and has the memory scanned.

use anyhow::{Result, ensure};
use memtrace_binaries::arch::HostRegisters;
use memtrace_snapshot::{Frame, Image, ListSink, Memory, Snapshot};

use super::live_memory::LiveMemory;
use crate::cores::worker_limit;
use crate::module_cache::ModuleCache;
use crate::procfs;

const STACK_COPY_BYTES: usize = 128 << 10;

pub struct ScanRequest {
    /// A thread of the process, and one of its copy. Without a copy they are the same.
    pub original_tid: u32,
    pub frozen_tid: u32,
    /// It lacks its regions, and its threads lack their frames.
    pub image: Image,
    /// By thread.
    pub registers: Vec<HostRegisters>,
}

pub fn scan(request: ScanRequest, sink: ListSink) -> Result<Snapshot> {
    let ScanRequest { original_tid, frozen_tid, mut image, registers } = request;
    let memory;
    (memory, image.regions) = LiveMemory::open(frozen_tid, original_tid)?;
    image.entry_point = procfs::entry_point(frozen_tid).unwrap_or(0);

    let mut modules = ModuleCache::default();
    let code_map = modules.code_map(&procfs::mappings(frozen_tid)?);
    let mut stack = vec![0; STACK_COPY_BYTES];
    for (thread, registers) in image.threads.iter_mut().zip(registers) {
        let length = memory.read(thread.stack_pointer, &mut stack);
        let visit = |address, stack_pointer| thread.frames.push(Frame { address, stack_pointer });
        modules.walk(frozen_tid, &code_map, registers, &stack[..length], |_| false, visit);
    }
    // Beside a copy, the process runs on, and keeps its cores.
    let max_helpers = if frozen_tid == original_tid { worker_limit() - 1 } else { 0 };
    let snapshot = memtrace_snapshot::take(&image, &memory, max_helpers, sink);
    // The files of a process that has ended are empty, and give no error.
    ensure!(procfs::entry_point(frozen_tid).is_some(), "it was killed meanwhile");
    Ok(snapshot?)
}
