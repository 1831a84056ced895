//! What the heap profiles of massif and DHAT have in common.

use memtrace_model::diagnostic;

use crate::build::Metadata;

/// Valgrind writes the same zeros for a program whose allocator it cannot replace as for one that never allocates.
pub fn diagnose_empty_heap(metadata: &mut Metadata) {
    let message = "Valgrind saw no allocation, so the heap may not have been measured; it sees none in a statically \
                   linked program, in one with an allocator of its own, or with massif's --heap=no";
    metadata.diagnose(diagnostic::NOTHING_MEASURED, message);
}
