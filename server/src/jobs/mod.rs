//! Indexing. A worker claims a job from the queue, its supervisor runs an indexer for that in a child process, and the
//! worker publishes the result.

mod error;
mod function_totals;
pub mod indexer;
mod protocol;
mod supervisor;
mod workers;

#[cfg(test)]
pub use function_totals::function_totals;
pub use supervisor::Supervisor;
pub use workers::{RunningWorkers, Worker};
