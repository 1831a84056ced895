//! x86-64, with the System V ABI.

pub mod cpu;
pub mod elf;
pub mod frame;
pub mod memory;
pub mod registers;
pub mod rule;
pub mod stubs;
pub mod syscall;
pub mod tls;
