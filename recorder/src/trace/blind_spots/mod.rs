//! Finds what the hooks could not see, so that the trace says so instead of showing too little with confidence.

mod absent_programs;
mod advice;
mod hidden_allocators;
mod patches;
mod python;
mod unhooked_processes;

use memtrace_model::diagnostic::{NO_PYTHON_FRAMES, UNSEEN_ALLOCATOR, UNSEEN_PROCESS};

use super::diagnostics::Diagnostic;
use absent_programs::ExpectedPrograms;
use hidden_allocators::AllocatorScanner;
use patches::PatchOutcomes;
use python::PythonSamples;
use unhooked_processes::UnhookedProcesses;

pub use hidden_allocators::lacks_symbols_for_heap;

pub struct BlindSpots {
    pub programs: ExpectedPrograms,
    pub unhooked: UnhookedProcesses,
    pub allocators: AllocatorScanner,
    pub patches: PatchOutcomes,
    pub python_samples: PythonSamples,
}

impl BlindSpots {
    pub fn new() -> Self {
        Self {
            programs: ExpectedPrograms::default(),
            unhooked: UnhookedProcesses::default(),
            allocators: AllocatorScanner::start(),
            patches: PatchOutcomes::default(),
            python_samples: PythonSamples::default(),
        }
    }

    /// For a recording that goes on. A program or an allocator that has only just come is judged the next time, since
    /// it may be about to join or to be patched.
    pub fn so_far(&mut self) -> Vec<Diagnostic> {
        let programs = self.programs.describe_long_absent();
        let diagnostics = self.describe(programs);
        self.allocators.take_finished_scans();
        self.unhooked.forget_ended();
        diagnostics
    }

    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.allocators.wait_for_scans();
        self.describe(self.programs.describe_absent())
    }

    fn describe(&self, absent_programs: Vec<String>) -> Vec<Diagnostic> {
        let programs = absent_programs
            .into_iter()
            .chain(self.unhooked.describe())
            .map(|message| Diagnostic { kind: UNSEEN_PROCESS, message });
        let allocators = self
            .allocators
            .describe(&self.patches)
            .into_iter()
            .chain(self.patches.describe())
            .map(|message| Diagnostic { kind: UNSEEN_ALLOCATOR, message });
        let pythons = python::describe(&self.patches.planner, &self.python_samples)
            .map(|message| Diagnostic { kind: NO_PYTHON_FRAMES, message });
        programs.chain(allocators).chain(pythons).collect()
    }
}
