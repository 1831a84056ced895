//! What the samples of perf.data and of the text of `perf script` have in common.

use memtrace_model::diagnostic;

use crate::build::Metadata;

/// The default of `kernel.perf_event_max_stack`. A chain of just this length was probably cut.
pub const DEFAULT_CHAIN_LIMIT: usize = 127;

/// `perf record --off-cpu` stamps its sums from `!0 << 32` on, only so that they sort last. The text rounds that down,
/// so the limit is a lower time, which no clock reaches either.
pub fn is_made_up_time(time_ns: u64) -> bool {
    time_ns > i64::MAX as u64
}

pub fn diagnose_missing_callers(metadata: &mut Metadata) {
    metadata.diagnose(diagnostic::NO_CALL_GRAPH, "samples have no callers; record with -g or --call-graph dwarf");
}
