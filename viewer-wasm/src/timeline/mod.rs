//! The chart of memory over time, with the rate of allocations, calls or samples under it.

mod chart;
mod memory;
mod rate;
