//! The machine code between a patched function's entry and its handler.
//!
//! A compiler that has seen a function's code may keep values in the scratch registers that the function leaves alone,
//! and pass it arguments on the stack or in vector registers. So unless a function is known to be conventional, its
//! handler gets all those registers, and the caller gets back what the function has left in them.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use memtrace_shm::effect::Arguments;
use memtrace_shm::prologue::{Dependence, ENDLESS_LOOP, JUMP_BYTES, Prologue};

use crate::arch::route;

/// A function that padding follows starts at a multiple of this.
pub const FUNCTION_ALIGNMENT: u64 = 16;
/// The most words of arguments on the stack that are passed on.
pub const MAX_STACK_ARGUMENTS: usize = 16;

/// The registers that a call may change.
#[repr(C, align(16))]
pub struct ScratchRegisters {
    vectors: [u128; 16],
    pub arguments: Arguments,
    rax: u64,
    r10_and_r11: [u64; 2],
}

pub type Route<T> = route::Route<ScratchRegisters, T>;

/// The code that a patched function jumps to, with the words that it reads.
#[repr(C)]
pub struct EntryCode {
    handler: u64,
    own_address: u64,
    stub: u64,
    code: [u8; 16],
}

impl EntryCode {
    /// It works only at `address`. `None` if the copy of the prologue would forge a return address on a shadow stack.
    pub fn new<T>(address: u64, route: Route<T>, prologue: &Prologue) -> Option<Self> {
        const LOAD_R11: &[u8] = &[0x4c, 0x8b, 0x1d];
        const PUSH: &[u8] = &[0xff, 0x35];
        const JUMP: &[u8] = &[0xff, 0x25];
        if prologue.has_call() && has_shadow_stack() {
            return None;
        }
        let (handler, stub, opcode) = match route {
            Route::Conventional(stub) => (0, stub as *const () as u64, LOAD_R11),
            Route::KeepingRegisters(handler) => (handler as *const () as u64, keeping_stub as *const () as u64, PUSH),
        };
        let mut code = [0xcc; 16];
        let mut length = 0;
        for (opcode, field) in [(opcode, offset_of!(Self, own_address)), (JUMP, offset_of!(Self, stub))] {
            let end = length + opcode.len() + size_of::<i32>();
            let displacement = field as i32 - (offset_of!(Self, code) + end) as i32;
            for (byte, destination) in opcode.iter().chain(&displacement.to_le_bytes()).zip(&mut code[length..]) {
                *destination = *byte;
            }
            length = end;
        }
        Some(Self { handler, own_address: address, stub, code })
    }

    pub fn start(&self) -> u64 {
        self.code.as_ptr() as u64
    }
}

/// Stores the scratch registers in the [`ScratchRegisters`] that `$base` points to.
macro_rules! store_registers {
    ($base:literal) => {
        concat!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n movaps [",
            $base,
            " + 16 * \\n], xmm\\n\n .endr\n",
            ".set .Loffset, 256\n .irp name, rdi,rsi,rdx,rcx,r8,r9,rax,r10,r11\n",
            "mov [",
            $base,
            " + .Loffset], \\name\n .set .Loffset, .Loffset + 8\n .endr"
        )
    };
}

macro_rules! load_registers {
    ($base:literal) => {
        concat!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n movaps xmm\\n, [",
            $base,
            " + 16 * \\n]\n .endr\n",
            ".set .Loffset, 256\n .irp name, rdi,rsi,rdx,rcx,r8,r9,rax,r10,r11\n",
            "mov \\name, [",
            $base,
            " + .Loffset]\n .set .Loffset, .Loffset + 8\n .endr"
        )
    };
}

/// The address of the [`EntryCode`] lies on top of the return address. The frame pointer takes its place there, which
/// makes a `CallSite`.
#[unsafe(naked)]
unsafe extern "C" fn keeping_stub() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 16",
        "push qword ptr [rsp]",
        ".cfi_def_cfa_offset 24",
        "mov [rsp + 8], rbp",
        ".cfi_offset rbp, -16",
        "lea rbp, [rsp + 8]",
        ".cfi_def_cfa rbp, 16",
        "and rsp, -16",
        "sub rsp, {size}",
        store_registers!("rsp"),
        "mov rdi, rsp",
        "mov rsi, rbp",
        "mov rdx, [rbp - 8]",
        "call [rdx]",
        "mov [rbp - 8], rax",
        "test rax, rax",
        load_registers!("rsp"),
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "jz 2f",
        // The continuation now lies in the red zone, which no signal overwrites.
        "jmp [rsp - 16]",
        "2: ret",
        ".cfi_endproc",
        size = const size_of::<ScratchRegisters>(),
    )
}

impl ScratchRegisters {
    /// Calls `function` with these registers and with `stack_arguments`, keeps what it leaves in them, and returns its
    /// result.
    ///
    /// # Safety
    /// They suit the function, and there are at most [`MAX_STACK_ARGUMENTS`].
    #[inline(always)]
    pub unsafe fn call(&mut self, function: u64, stack_arguments: &[u64]) -> u64 {
        // SAFETY: passed on to the caller.
        unsafe { call_with_registers(self, function, stack_arguments.as_ptr(), stack_arguments.len()) };
        self.rax
    }
}

#[unsafe(naked)]
unsafe extern "C" fn call_with_registers(_: &mut ScratchRegisters, function: u64, words: *const u64, count: usize) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rbx",
        ".cfi_offset rbx, -24",
        "push rsi",
        "mov rbx, rdi",
        "sub rsp, {room}",
        "jrcxz 3f",
        "2: mov rax, [rdx + 8 * rcx - 8]",
        "mov [rsp + 8 * rcx - 8], rax",
        "dec rcx",
        "jnz 2b",
        "3:",
        load_registers!("rbx"),
        "call [rbp - 16]",
        store_registers!("rbx"),
        "mov rbx, [rbp - 8]",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        ".cfi_restore rbx",
        "ret",
        ".cfi_endproc",
        room = const MAX_STACK_ARGUMENTS * size_of::<u64>(),
    )
}

/// Writes a jump, or the bytes that it has replaced, and returns whether it could. `while_writable` runs one step while
/// the code can be written.
///
/// # Safety
/// `place` is the start of a function. Unless `may_be_running`, no thread is within the bytes.
pub unsafe fn write_code(
    place: u64,
    bytes: [u8; JUMP_BYTES],
    may_be_running: bool,
    while_writable: impl Fn(&dyn Fn()) -> bool,
) -> bool {
    let [first, second, tail @ ..] = bytes;
    // SAFETY: the page is writable, and one instruction writes both bytes.
    let write_head =
        |head| unsafe { asm!("mov [{}], {:x}", in(reg) place, in(reg) u16::from_le_bytes(head), options(nostack)) };
    // SAFETY: the page is writable.
    let write_tail = || unsafe { ((place + 2) as *mut [u8; 3]).write_volatile(tail) };
    if !may_be_running {
        return while_writable(&|| {
            write_tail();
            write_head([first, second]);
        });
    }
    // A thread that comes meanwhile spins at the entry. Taking write access away interrupts all running threads, so
    // each step is seen before the next.
    let is_head_atomic = !(place + 1).is_multiple_of(super::cpu::CACHE_LINE_BYTES as u64);
    is_head_atomic
        && while_writable(&|| write_head(ENDLESS_LOOP))
        && while_writable(&write_tail)
        && while_writable(&|| write_head([first, second]))
}

/// Whether the processor checks the calling thread's return addresses.
fn has_shadow_stack() -> bool {
    let mut pointer = 0u64;
    // SAFETY: without a shadow stack, the instruction does nothing.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer != 0
}

/// The offset and the prologue of the `ret` in a function that does nothing, if padding follows it, or of the jump that
/// another copy of this library has put there. No thread can be in the middle of such a prologue.
pub fn empty_function(code: &[u8; 16]) -> Option<(u64, Prologue)> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const JUMP: u8 = 0xe9;
    const RETURNS: [&[u8]; 2] = [&[0xc3], &[0xf3, 0xc3]];
    // These are the starts of the long forms of `nop`, and runs of `nop` and `int3`.
    const PADDINGS: [&[u8]; 7] = [
        &[0x66, 0x66],
        &[0x66, 0x2e, 0x0f, 0x1f],
        &[0x66, 0x0f, 0x1f],
        &[0x0f, 0x1f, 0x44],
        &[0x0f, 0x1f, 0x84],
        &[0x90; 4],
        &[0xcc; 4],
    ];
    let body = code.strip_prefix(ENDBR64).unwrap_or(code);
    let (offset, mut prologue) = ((code.len() - body.len()) as u64, Prologue::new(body));
    if body.starts_with(&[JUMP]) {
        prologue.push(JUMP_BYTES, Dependence::Jump, [1, size_of::<i32>()]);
        return Some((offset, prologue));
    }
    let rest = RETURNS.into_iter().find_map(|instruction| body.strip_prefix(instruction))?;
    prologue.push(body.len() - rest.len(), Dependence::None, [0, 0]);
    PADDINGS.iter().any(|padding| rest.starts_with(padding)).then_some((offset, prologue))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offset_and_length(start: &[u8]) -> Option<(u64, usize)> {
        let mut code = [0; 16];
        code[..start.len()].copy_from_slice(start);
        empty_function(&code).map(|(offset, prologue)| (offset, prologue.length()))
    }

    #[test]
    fn only_an_empty_function_with_padding_has_room_for_a_jump() {
        assert_eq!(offset_and_length(b"\xc3\x66\x66\x2e"), Some((0, 1)));
        assert_eq!(offset_and_length(b"\xf3\xc3\x0f\x1f\x44"), Some((0, 2)));
        assert_eq!(offset_and_length(b"\xf3\x0f\x1e\xfa\xc3\xcc\xcc\xcc\xcc"), Some((4, 1)));
        assert_eq!(offset_and_length(b"\xc3\x55\x48\x89\xe5"), None, "the next function follows at once");
        assert_eq!(offset_and_length(b"\xcc\x66\x66\x2e"), None, "a debugger has a breakpoint there");
    }
}
