//! aarch64.

pub mod branches;
pub mod breakpoints;
pub mod cache;
pub mod call_frame;
pub mod clock;
pub mod frame_sizes;
pub mod libc;
pub mod perf;
pub mod registers;
pub mod stepping;

/// The architecture's name in messages.
pub const NAME: &str = "aarch64";

/// Why control flow cannot be recorded, if it cannot.
pub const CONTROL_FLOW_OBSTACLE: Option<&str> =
    Some("control flow is recorded only on x86-64; on aarch64, --cpu and --waits show where time goes");

/// Whether a relocation only adds the module's address to its addend.
pub fn is_relative_relocation(flags: object::RelocationFlags) -> bool {
    flags == object::RelocationFlags::Elf { r_type: object::elf::R_AARCH64_RELATIVE }
}

/// A return address this close after a program's entry point is in `_start`.
pub const START_FUNCTION_BYTES: u64 = 64;
