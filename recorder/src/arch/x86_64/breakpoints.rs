//! Breakpoints in the CPU's debug registers. They change no memory, and belong to one thread alone.

use std::io;

use crate::os::ptrace;

pub const MAX_BREAKPOINTS: usize = 4;

/// DR7, which has two bits for each of the address registers DR0 to DR3. The lower one enables it.
const CONTROL_REGISTER: usize = 7;

/// Replaces the breakpoints of a stopped thread. There are at most [`MAX_BREAKPOINTS`] addresses.
pub fn set(tid: u32, addresses: &[u64]) -> io::Result<()> {
    write_debug_register(tid, CONTROL_REGISTER, 0)?;
    let mut control = 0;
    for (number, &address) in addresses.iter().enumerate() {
        write_debug_register(tid, number, address)?;
        control |= 1 << (2 * number);
    }
    write_debug_register(tid, CONTROL_REGISTER, control)
}

fn write_debug_register(tid: u32, number: usize, value: u64) -> io::Result<()> {
    let offset = std::mem::offset_of!(libc::user, u_debugreg) + number * size_of::<u64>();
    // SAFETY: the request takes an offset and a value, and no pointer.
    unsafe { ptrace::request(tid, libc::PTRACE_POKEUSER, offset, ptrace::number(value as usize)) }
}
