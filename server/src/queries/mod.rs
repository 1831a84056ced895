//! Runs the queries on traces and services within one memory budget, each on a thread of its own.

mod admission;
mod admitted;
mod budget;
mod output;

pub use admission::{OpenIndexes, QueryQueue};
pub use admitted::Admitted;
pub use budget::MemoryBudget;
pub use output::{Output, charge_to_budget};
