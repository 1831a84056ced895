//! The machine code between a patched function's entry and its handler.
//!
//! A compiler that has seen a function's code may keep values in the scratch registers that the function leaves alone,
//! and pass it arguments on the stack or in vector registers. So unless a function is known to be conventional, its
//! handler gets all those registers, and the caller gets back what the function has left in them.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use memtrace_shm::effect::Arguments;
use memtrace_shm::prologue::{Dependence, JUMP_BYTES, Prologue, RETURN};

use crate::arch::route;

/// A jump takes one instruction, so a function needs no padding after it.
pub const FUNCTION_ALIGNMENT: u64 = 4;
/// The most words of arguments on the stack that are passed on.
pub const MAX_STACK_ARGUMENTS: usize = 16;

/// The registers that a call may change, except the two that the linker may change too.
#[repr(C, align(16))]
pub struct ScratchRegisters {
    vectors: [u128; 32],
    /// The first is also the result.
    pub arguments: Arguments,
    x6_to_x15: [u64; 10],
    x18: u64,
}

pub type Route<T> = route::Route<ScratchRegisters, T>;

/// The code that a patched function jumps to, with the words that it reads.
#[repr(C)]
pub struct EntryCode {
    handler: u64,
    own_address: u64,
    stub: u64,
    code: [u32; 4],
}

impl EntryCode {
    /// It works only at `address`, and for a function with this prologue.
    pub fn new<T>(address: u64, route: Route<T>, prologue: &Prologue) -> Option<Self> {
        const LOAD_LITERAL: u32 = 0x5800_0000;
        const JUMP_TO_X16: u32 = 0xd61f_0200;
        let (handler, stub) = match route {
            Route::Conventional(stub) => (0, stub as *const () as u64),
            Route::KeepingRegisters(handler) => (handler as *const () as u64, keeping_stub as *const () as u64),
        };
        let load = |index: usize, register: u32, field: usize| {
            let words = (field as i32 - offset_of!(Self, code) as i32) / 4 - index as i32;
            LOAD_LITERAL | (words as u32 & 0x7_ffff) << 5 | register
        };
        let loads = [load(1, 17, offset_of!(Self, own_address)), load(2, 16, offset_of!(Self, stub))];
        let code = [prologue.undoing_instruction(), loads[0], loads[1], JUMP_TO_X16];
        Some(Self { handler, own_address: address, stub, code })
    }

    pub fn start(&self) -> u64 {
        self.code.as_ptr() as u64
    }
}

/// With `str`, stores the scratch registers in the [`ScratchRegisters`] that `$base` points to. With `ldr`, loads them.
macro_rules! move_registers {
    ($operation:literal, $base:literal) => {
        concat!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n",
            concat!($operation, " q\\n, [", $base, ", 16 * \\n]\n .endr\n"),
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n",
            concat!($operation, " x\\n, [", $base, ", 512 + 8 * \\n]\n .endr\n"),
            concat!($operation, " x18, [", $base, ", 512 + 8 * 16]"),
        )
    };
}

/// `x17` has the address of the [`EntryCode`]. The frame record makes a `CallSite`.
#[unsafe(naked)]
unsafe extern "C" fn keeping_stub() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "sub sp, sp, {size}",
        move_registers!("str", "sp"),
        "mov x0, sp",
        "mov x1, x29",
        "mov x2, x17",
        "ldr x16, [x17]",
        "blr x16",
        "mov x16, x0",
        move_registers!("ldr", "sp"),
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "cbz x16, 2f",
        "br x16",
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
        self.arguments[0]
    }
}

/// The lower halves of `v8` to `v15` are callee-saved, so the handler's own are kept aside meanwhile.
#[unsafe(naked)]
unsafe extern "C" fn call_with_registers(_: &mut ScratchRegisters, function: u64, words: *const u64, count: usize) {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -96]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 96",
        ".cfi_offset x29, -96",
        ".cfi_offset x30, -88",
        ".irp n, 8,9,10,11,12,13,14,15\n str d\\n, [x29, 8 * \\n - 32]\n .cfi_offset d\\n, 8 * \\n - 128\n .endr",
        "str x0, [x29, 16]",
        "mov x17, x0",
        "mov x16, x1",
        "sub sp, sp, {room}",
        "2: cbz x3, 3f",
        "sub x3, x3, 1",
        "ldr x4, [x2, x3, lsl 3]",
        "str x4, [sp, x3, lsl 3]",
        "b 2b",
        "3:",
        move_registers!("ldr", "x17"),
        "blr x16",
        "ldr x17, [x29, 16]",
        move_registers!("str", "x17"),
        ".irp n, 8,9,10,11,12,13,14,15\n ldr d\\n, [x29, 8 * \\n - 32]\n .cfi_restore d\\n\n .endr",
        "mov sp, x29",
        "ldp x29, x30, [sp], 96",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        room = const MAX_STACK_ARGUMENTS * size_of::<u64>(),
    )
}

/// Writes a jump, or the instruction that it has replaced, and returns whether it could. `while_writable` runs one step
/// while the code can be written. A running thread sees either the old instruction or the new one.
///
/// # Safety
/// `place` is where a function's prologue has its jump.
pub unsafe fn write_code(
    place: u64,
    bytes: [u8; JUMP_BYTES],
    _may_be_running: bool,
    while_writable: impl Fn(&dyn Fn()) -> bool,
) -> bool {
    // SAFETY: the page is writable. Instructions have a cache of their own, which no store updates.
    while_writable(&|| unsafe {
        asm!(
            "str {instruction:w}, [{place}]",
            "dc cvau, {place}",
            "dsb ish",
            "ic ivau, {place}",
            "dsb ish",
            "isb",
            instruction = in(reg) u32::from_le_bytes(bytes),
            place = in(reg) place,
            options(nostack, preserves_flags),
        );
    })
}

/// The offset and the prologue of a function that does nothing, or that another copy of this library has patched.
pub fn empty_function(code: &[u8; 16]) -> Option<(u64, Prologue)> {
    let prologue = Prologue::new(code);
    let is_patched = matches!(Dependence::of(prologue.replaced(), 0), Dependence::Jump(_));
    (is_patched || prologue.replaced() == RETURN).then_some((0, prologue))
}
