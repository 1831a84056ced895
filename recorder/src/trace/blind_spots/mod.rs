//! Finds what preloading could not see, so that the trace says so instead of showing too little with confidence.

mod absent_programs;
mod advice;
mod hidden_allocators;

use memtrace_model::diagnostic::{UNSEEN_ALLOCATOR, UNSEEN_PROCESS};

use super::diagnostics::Diagnostic;
use absent_programs::ExpectedPrograms;
use hidden_allocators::AllocatorScanner;

pub struct BlindSpots {
    pub programs: ExpectedPrograms,
    pub allocators: AllocatorScanner,
}

impl BlindSpots {
    pub fn new() -> Self {
        Self { programs: ExpectedPrograms::default(), allocators: AllocatorScanner::start() }
    }

    pub fn finish(self) -> Vec<Diagnostic> {
        let programs = self.programs.describe_absent().map(|message| Diagnostic { kind: UNSEEN_PROCESS, message });
        let allocators = self.allocators.finish().map(|message| Diagnostic { kind: UNSEEN_ALLOCATOR, message });
        programs.chain(allocators).collect()
    }
}
