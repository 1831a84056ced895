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

/// The size of a page in bytes. It is a function because other architectures leave it to the kernel.
pub fn page_size() -> u64 {
    4096
}
