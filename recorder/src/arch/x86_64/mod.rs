//! x86-64.

pub mod clock;
pub mod perf;
