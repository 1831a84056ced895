//! Tells the file which code Intel PT's packets lead through, whether they come from the CPU or from stepping.

use std::ops::Range;

use memtrace_binaries::{Placement, own_vdso};
use memtrace_format::Record;
use object::Object;

use crate::module_cache::{CachedModule, ModuleCache, ModuleHandle, ModuleKind};
use crate::processes::{ProcessTable, TaskId};
use crate::trace::{ModuleFile, Trace, build_id_of};

/// A range of addresses in a process, and the code that lies there.
pub struct CodeMapping<'a> {
    range: Range<u64>,
    file_offset: u64,
    module: &'a CachedModule,
}

impl<'a> CodeMapping<'a> {
    pub fn new(range: &Range<u64>, placement: &Placement<ModuleHandle>, modules: &'a ModuleCache) -> Self {
        let file_offset = placement.module_address(range.start);
        Self { range: range.clone(), file_offset, module: &modules[placement.module] }
    }

    /// Writes that the thread's process has this mapping from `time` on. Generated code is left out.
    pub fn write(&self, task: TaskId, time: u64, processes: &mut ProcessTable, trace: &mut Trace) {
        let mut source = ModuleFile { path: self.module.path.clone(), build_id: None, file: None, pid: Some(task.pid) };
        let mut content = Vec::new();
        match self.module.kind {
            ModuleKind::Generated => return,
            // A reader could find no file for the vdso, so its code goes into the trace.
            ModuleKind::Vdso => {
                source.build_id = vdso_build_id();
                content = own_vdso().into();
            }
            _ => {
                source.file = self.module.open(task.tid);
                source.build_id = source.file.as_ref().and_then(build_id_of);
            }
        }
        let module = trace.modules.intern(source, &mut trace.writer);
        let thread = processes.task_thread_id(task, &mut trace.writer);
        let Range { start, end } = self.range;
        let record =
            Record::FlowMapping { time, start, length: end - start, offset: self.file_offset, module, content };
        trace.writer.write_for(thread, record);
    }
}

fn vdso_build_id() -> Option<String> {
    object::File::parse(own_vdso()).ok()?.build_id().ok()?.map(hex::encode)
}
