//! From a trace file of any supported format to answers. No HTTP and no async.
//!
//! Imports run one way. In this list, a module uses only those above it:
//!
//! - `profile` is the one model that every format is read into.
//! - `store` keeps a profile and its history in a SQLite index.
//! - `raw_snapshots` keeps the lists of snapshots in a temporary file until they are analysed.
//! - `symbolize` names a profile's addresses, `holders` analyses its snapshots, and `findings` judges the result.
//! - `build` turns events into a profile, in memory that follows live blocks and distinct stacks.
//! - `flow` decodes Intel PT into such events, and `import` reads each file format.
//! - `query` answers questions, and [`export`] writes other tools' formats. Neither knows the source format.
//! - `answers` encodes those that a page asks first, which the index of a large trace holds.
//! - `pipeline` runs the stages in order, and [`Trace`] is what callers hold.
//! - [`service`] sums the segments of many instances, and answers for any range of them.

// The two exceptions are the prefetch instructions and the mapping of an input file.
#![deny(unsafe_code)]

mod answers;
mod arch;
mod build;
mod error;
pub mod export;
mod findings;
mod flow;
mod holders;
mod import;
mod parallel;
mod pipeline;
mod pprof_messages;
mod profile;
mod query;
mod raw_snapshots;
pub mod service;
mod store;
mod symbolize;
mod trace;

pub use answers::Question;
pub use error::{Error, Result};
pub use import::{
    CORE_FORMAT, Compression, Input, append_dump, bundle_ptdump, core_to_trace, dump_series_of, is_heap_dump,
    recognise, unpack_perf_archive,
};
pub use memtrace_format::segments::append_segment;
pub use pipeline::ReadMode;
pub use profile::Module;
pub use store::INDEX_VERSION;
pub use symbolize::{ArchivedFiles, LocalFiles, NoFiles, SymbolSource};
pub use trace::Trace;

#[cfg(test)]
mod tests;
