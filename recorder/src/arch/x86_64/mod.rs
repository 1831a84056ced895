//! x86-64.

pub mod breakpoints;
pub mod call_frame;
pub mod clock;
pub mod glibc;
pub mod perf;
pub mod registers;
pub mod stepping;
pub mod system_calls;

/// The architecture's name in messages.
pub const NAME: &str = "x86-64";

/// A return address this close after a program's entry point is in `_start`.
pub const START_FUNCTION_BYTES: u64 = 48;
