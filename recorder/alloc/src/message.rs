//! The kinds of report, as "Reports from the program" in `docs/format.md` numbers them.

pub const ALLOC: u64 = 1;
pub const FREE: u64 = 2;
pub const RESIZE_BEGIN: u64 = 3;
pub const RESIZE_END: u64 = 4;
