//! The trace that is being recorded: one writer over a sink, and the tables that keep its entries unique.

mod batch;
mod blind_spots;
mod diagnostics;
mod file;
mod file_sink;
mod function_names;
mod generated_code;
mod modules;
mod open_runs;
mod perf_map;
mod run;
mod script_frames;
mod sink;
mod stack_cache;
mod stacks;
mod totals;
mod writer;

use std::io;
use std::sync::Arc;

use memtrace_format::{ModuleId, PYTHON_MODULE, StackId, ThreadId};
use memtrace_model::diagnostic::{self, DiagnosticKind};
use memtrace_shm::PlanKey;

use crate::plans::PythonPlan;
use crate::procfs::files;
use blind_spots::BlindSpots;
use diagnostics::Diagnostics;
use generated_code::{GeneratedCode, GeneratedFrame};
use modules::ModuleTable;
use script_frames::{FrameTables, ScriptFrames};
use stacks::StackInterner;

pub use batch::Batch;
pub use blind_spots::lacks_symbols_for_heap;
pub use diagnostics::Diagnostic;
pub use file::{LockedPath, TraceFile};
pub use function_names::{FunctionName, find_functions};
pub use modules::{ModuleFile, TraceModule, build_id_of};
pub use run::{Run, RunEvent};
pub use script_frames::SourcePosition;
pub use sink::Sink;
pub use stack_cache::{StackCache, StackHash};
pub use stacks::{FrameKey, KeyBias};
pub use totals::Totals;
pub use writer::{TIME_STEP_NS, TraceWriter};

/// The parts of a trace. Each has its own state, and those that add to the file are lent the writer to do so.
pub struct Trace {
    pub writer: TraceWriter,
    pub stacks: StackInterner,
    pub stack_cache: StackCache,
    pub modules: ModuleTable,
    pub diagnostics: Diagnostics,
    pub blind_spots: BlindSpots,
    pub generated_code: GeneratedCode,
    script_frames: ScriptFrames,
}

/// What is left of a trace once it is closed, for the summary and the upload.
pub struct FinishedTrace {
    pub totals: Totals,
    pub diagnostics: Vec<Diagnostic>,
    pub modules: Vec<TraceModule>,
    /// The size of the file, or why it could not be written.
    pub file_bytes: io::Result<u64>,
}

/// A module as a process whose heap is recorded reports it.
pub struct ReportedModule<'a> {
    pub path: &'a [u8],
    /// It was read from the process's memory, so it is right even if the file has been replaced since.
    pub build_id: Option<String>,
    pub pid: Option<u32>,
    pub is_program: bool,
}

impl Trace {
    pub fn new(writer: TraceWriter) -> Self {
        Self {
            writer,
            stacks: StackInterner::new(),
            stack_cache: StackCache::default(),
            modules: ModuleTable::default(),
            diagnostics: Diagnostics::default(),
            blind_spots: BlindSpots::new(),
            generated_code: GeneratedCode::new(),
            script_frames: ScriptFrames::default(),
        }
    }

    /// The stack that is `parent` with one more frame.
    #[inline(always)]
    pub fn push_frame(&mut self, parent: StackId, frame: FrameKey) -> StackId {
        self.stacks.intern(parent, frame, &mut self.writer)
    }

    pub fn python_frame(&mut self, position: SourcePosition) -> FrameKey {
        let mut tables = FrameTables { modules: &mut self.modules, stacks: &mut self.stacks, writer: &mut self.writer };
        self.script_frames.named(PYTHON_MODULE, position, &mut tables)
    }

    /// The frame at an address of the process `pid` that is in no module.
    pub fn generated_frame(&mut self, pid: u32, address: u64) -> GeneratedFrame {
        let mut tables = FrameTables { modules: &mut self.modules, stacks: &mut self.stacks, writer: &mut self.writer };
        self.generated_code.frame(pid, address, &mut self.script_frames, &mut tables)
    }

    pub fn python_plan(&self, key: PlanKey) -> Option<Arc<PythonPlan>> {
        self.blind_spots.patches.planner.plans().get(&key)?.python.clone()?.ok()
    }

    /// Puts a diagnostic into the file and into the summary.
    pub fn report(&mut self, kind: DiagnosticKind, message: impl Into<String>) {
        self.diagnostics.report(kind, message.into(), &mut self.writer);
    }

    /// Says that these processes are not recorded, now and in each segment for as long as one of them runs.
    pub fn report_unhooked(&mut self, pids: Vec<u32>, message: String) {
        self.report(diagnostic::UNSEEN_PROCESS, message.clone());
        self.blind_spots.unhooked.add(pids, message);
    }

    /// Enters a module in the table, and has it searched once for an allocator that the hooks cannot see.
    pub fn add_reported_module(&mut self, reported: ReportedModule) -> ModuleId {
        let ReportedModule { path, build_id, pid, is_program } = reported;
        let known = build_id.as_deref().and_then(|build_id| self.modules.find(build_id));
        if let Some(module) = known.filter(|&module| self.blind_spots.allocators.has_scanned(module)) {
            return module;
        }
        let path = files::without_deleted_suffix(path);
        let open = || files::candidates(pid, &path).find(|file| build_id_of(file) == build_id);
        let module = known.unwrap_or_else(|| {
            let source = ModuleFile { path: path.clone(), build_id: build_id.clone(), file: open(), pid };
            self.modules.intern(source, &mut self.writer)
        });
        if !self.blind_spots.allocators.has_scanned(module) {
            self.blind_spots.allocators.scan(module, &path, open(), is_program);
        }
        module
    }

    /// Writes what the work in the background has found so far, and hands the open batch to the sink.
    pub fn flush(&mut self) {
        self.modules.write_finished_readings(&mut self.diagnostics, &mut self.writer);
        self.writer.flush();
    }

    /// Writes what is known by now of the things that [`Self::finish`] waits for, and begins the next segment.
    pub fn end_segment(&mut self, running_threads: Vec<ThreadId>, forgets_stacks: bool) {
        if let Some(message) = self.generated_code.name_the_rest(&mut self.writer) {
            self.report(diagnostic::UNNAMED_GENERATED_CODE, message);
        }
        for Diagnostic { kind, message } in self.blind_spots.so_far() {
            self.report(kind, message);
        }
        self.modules.write_finished_readings(&mut self.diagnostics, &mut self.writer);
        self.diagnostics = Diagnostics::default();
        self.writer.end_segment(running_threads, forgets_stacks);
        if forgets_stacks {
            self.stacks.forget();
            self.stack_cache = StackCache::default();
        }
    }

    /// Waits for the work in the background, writes what has come of it, and closes the sink.
    pub fn finish(self) -> FinishedTrace {
        let Self { mut writer, stacks, mut modules, mut diagnostics, blind_spots, mut generated_code, .. } = self;
        if let Some(message) = generated_code.name_the_rest(&mut writer) {
            diagnostics.report(diagnostic::UNNAMED_GENERATED_CODE, message, &mut writer);
        }
        modules.write_all_readings(&mut diagnostics, &mut writer);
        for (module, addresses) in stacks.addresses_by_module() {
            if let Some(entry) = modules.get(module) {
                function_names::write(module, entry, &addresses, &mut writer);
            }
        }
        for Diagnostic { kind, message } in blind_spots.finish() {
            diagnostics.report(kind, message, &mut writer);
        }
        let (totals, file_bytes) = writer.finish();
        FinishedTrace { totals, diagnostics: diagnostics.into_list(), modules: modules.into_list(), file_bytes }
    }
}
