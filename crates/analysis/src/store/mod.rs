//! Keeps a trace in a SQLite database: its profile as tables, and its history for questions about a range.

pub mod capture;
mod compression;
pub mod history;
pub mod index;
mod trace_data;

pub use index::INDEX_VERSION;
pub use trace_data::TraceData;
