//! Unwinds copies of stacks, as perf's samples hold them, with framehop.

mod tables;
mod walker;

pub use tables::UnwindTables;
pub use walker::{CodeLocation, StackWalker, WalkResult};

pub use crate::arch::x86_64::Registers;
pub type Outcome = WalkResult;
pub type Place = CodeLocation<crate::arch::x86_64::X86_64>;
pub type Tables = UnwindTables<crate::arch::x86_64::X86_64>;
pub type Walker = StackWalker<crate::arch::x86_64::X86_64>;
