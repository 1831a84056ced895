//! From a trace file of any supported format to answers. No HTTP and no async.
//!
//! An importer feeds the builder, which keeps totals per site and, when asked, a history for time ranges. Symbols
//! are looked up afterwards. Queries and exports see only the resulting [`Trace`], never the source format.

mod builder;
mod error;
pub mod export;
mod findings;
mod flow;
mod history;
mod import;
mod index;
mod ledger;
mod pprof_messages;
mod profile;
mod query;
mod symbols;
mod trace;

pub use error::{Error, Result};
pub use import::{Input, bundle_ptdump, recognise};
pub use index::INDEX_VERSION;
pub use profile::Module;
pub use symbols::{LocalFiles, NoFiles, SymbolSource};
pub use trace::{ReadMode, ReadMode as Keep, Trace};

#[cfg(test)]
mod tests;
