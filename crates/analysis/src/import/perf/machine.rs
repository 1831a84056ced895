//! The processes of a recording, and what each has mapped at the moment.

use std::ops::Range;
use std::rc::Rc;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::header::Header;
use crate::builder::Builder;
use crate::profile::{Module, ModuleId, ProcessId, ThreadId};
use crate::symbols::stand_ins::{KERNEL, KERNEL_TEXT, jit_map_of};

const KERNEL_PID: u32 = u32::MAX;
const MISC_IS_DATA: u16 = 1 << 13;
const MISC_IS_EXEC: u16 = 1 << 13;
const MISC_HAS_BUILD_ID: u16 = 1 << 14;

/// Adding `shift` to an address gives its place in the module.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Placement {
    pub module: ModuleId,
    pub shift: u64,
    pub is_generated: bool,
}

pub type AddressSpace = RangeMap<u64, Placement>;

#[derive(Default)]
struct Process {
    /// Shared with the parent until either maps something.
    space: Rc<AddressSpace>,
    id: Option<ProcessId>,
}

#[derive(Default)]
struct Thread {
    pid: Option<u32>,
    name: String,
    id: Option<(ProcessId, ThreadId)>,
}

#[derive(Default)]
pub struct Machine {
    pub kernel: AddressSpace,
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<u32, Thread>,
}

impl Machine {
    pub fn space_of(&mut self, pid: u32) -> Rc<AddressSpace> {
        Rc::clone(&self.processes.entry(pid).or_default().space)
    }

    pub fn pid_of(&self, tid: u32) -> u32 {
        self.threads.get(&tid).and_then(|thread| thread.pid).unwrap_or(tid)
    }

    /// Unless it has not entered the trace yet.
    pub fn process_id(&self, pid: u32) -> Option<ProcessId> {
        self.processes.get(&pid)?.id
    }

    /// Processes and threads enter the trace with their first sample.
    pub fn thread(&mut self, pid: u32, tid: u32, builder: &mut Builder) -> ThreadId {
        let process = self.processes.entry(pid).or_default();
        let is_new = process.id.is_none();
        let process = *process.id.get_or_insert_with(|| builder.process(pid, String::new()));
        let mut enter = |tid: u32| {
            let thread = self.threads.entry(tid).or_default();
            let name = || if tid == 0 && thread.name.is_empty() { "swapper".into() } else { thread.name.clone() };
            let known = thread.id.filter(|(owner, _)| *owner == process);
            thread.id.insert(known.unwrap_or_else(|| (process, builder.thread(process, tid, name())))).1
        };
        // The main thread names the process, so it comes first.
        if is_new {
            enter(pid);
        }
        enter(tid)
    }

    pub fn take_fork(&mut self, mut body: Bytes) -> Option<()> {
        let (pid, parent_pid, tid, parent_tid) = (body.u32()?, body.u32()?, body.u32()?, body.u32()?);
        if pid != parent_pid && pid == tid {
            let space = self.space_of(parent_pid);
            self.processes.insert(pid, Process { space, id: None });
        }
        let name = self.threads.get(&parent_tid).map(|parent| parent.name.clone()).unwrap_or_default();
        self.threads.insert(tid, Thread { pid: Some(pid), name, id: None });
        Some(())
    }

    pub fn take_name(&mut self, misc: u16, mut body: Bytes, builder: &mut Builder) -> Option<()> {
        let (pid, thread) = (body.u32()?, self.threads.entry(body.u32()?).or_default());
        (thread.pid, thread.name) = (Some(pid), String::from_utf8_lossy(body.c_string()).into_owned());
        if misc & MISC_IS_EXEC != 0 {
            self.processes
                .insert(pid, Process::default())
                .and_then(|old| old.id)
                .into_iter()
                .for_each(|it| builder.end_process(it));
        } else if let Some(info) = thread.id.and_then(|(_, id)| builder.thread_info(id)) {
            info.name.clone_from(&thread.name);
        }
        Some(())
    }

    pub fn take_mapping(
        &mut self,
        is_second_form: bool,
        misc: u16,
        mut body: Bytes,
        header: &Header,
        builder: &mut Builder,
    ) -> Option<()> {
        let (pid, _, start, length, offset) = (body.u32()?, body.u32()?, body.u64()?, body.u64()?, body.u64()?);
        let identity = body.take(if is_second_form { 32 } else { 0 })?.rest;
        let (path, range): (_, Range<u64>) = (body.c_string(), start..start.saturating_add(length));
        if range.is_empty() || misc & MISC_IS_DATA != 0 {
            return Some(());
        }
        let own_id = identity
            .first()
            .filter(|_| misc & MISC_HAS_BUILD_ID != 0)
            .and_then(|&size| identity.get(4..4 + usize::from(size.min(20))));
        let id_of = |path: &[u8]| {
            own_id.filter(|id| !id.is_empty()).map(hex::encode).or_else(|| header.build_ids.get(path).cloned())
        };
        let is_generated = [&b"//anon"[..], b"/dev/zero", b"/memfd:", b"/anon_hugepage", b"[heap]", b"[anon"]
            .iter()
            .any(|it| path.starts_with(it));

        let (module, shift) = if path.starts_with(KERNEL.as_bytes()) {
            // Here the offset is the address of `_text`; counting from it undoes the randomization.
            let id = id_of(KERNEL.as_bytes());
            let module = Module { is_kernel: true, is_symbolized: id.is_none(), id, ..Module::at(KERNEL.as_bytes()) };
            (module, KERNEL_TEXT.wrapping_sub(if offset == 0 { start } else { offset }))
        } else if pid == KERNEL_PID {
            (Module { is_kernel: true, is_symbolized: true, id: id_of(path), ..Module::at(path) }, start.wrapping_neg())
        } else if is_generated {
            (Module::at(jit_map_of(pid).as_bytes()), 0)
        } else {
            let module = Module::at(path.strip_suffix(b" (deleted)").unwrap_or(path));
            (Module { id: id_of(path), uses_file_offsets: true, ..module }, offset.wrapping_sub(start))
        };
        let space = if module.is_kernel {
            &mut self.kernel
        } else {
            Rc::make_mut(&mut self.processes.entry(pid).or_default().space)
        };
        space.insert(range, Placement { module: builder.tables.module(module), shift, is_generated });
        Some(())
    }
}
