//! Runs the drain on scripted events, and checks what it writes.
//!
//! The tests play the recorded threads, the clock and `/proc`. They use the real pool and the real socket, and decode
//! the trace from a sink in memory.

mod damage;
mod memory;
mod merge;
mod perf;
mod process_table;
mod processes;
mod rss;
mod script;
mod socket;
mod stacks;
mod writer;
