//! The assembly at the entry of hooks. Rust can neither name its caller's registers nor define variadic functions.

/// Defines the function `$name`, which calls `$handler` with its own six integer arguments, then a `&CallSite`, and
/// then the word that a trampoline has passed in `x17`, if it came through one.
///
/// A `fast_path` runs first, and jumps straight to the next definition if a call is not sampled. It changes only
/// scratch registers. `enabled` names an `AtomicBool`, and `next` a static that starts with that definition's address.
macro_rules! stub {
    ($(#[$attribute:meta])* $name:ident => $handler:path) => {
        stub!(@define $(#[$attribute])* $name => $handler, [],);
    };

    // Takes the size and one more from the thread's countdown, unless that would leave nothing.
    ($(#[$attribute:meta])* $name:ident => $handler:path, fast_path malloc {
        enabled: $enabled:path,
        countdown_offset: $countdown_offset:expr,
        next: $next:path $(,)?
    }) => {
        stub!(
            @define $(#[$attribute])* $name => $handler,
            [
                "adrp x9, {enabled}",
                "ldrb w9, [x9, :lo12:{enabled}]",
                "cbz w9, 2f",
                "adrp x9, :gottprel:memtrace_local",
                "ldr x9, [x9, :gottprel_lo12:memtrace_local]",
                "mrs x10, tpidr_el0",
                "add x9, x9, x10",
                "ldr x10, [x9, {countdown_offset}]",
                "subs x10, x10, x0",
                "b.ls 2f",
                "subs x10, x10, 1",
                "b.eq 2f",
                "str x10, [x9, {countdown_offset}]",
                "adrp x16, {next}",
                "ldr x16, [x16, :lo12:{next}]",
                "br x16"
            ],
            enabled = sym $enabled,
            countdown_offset = const $countdown_offset,
            next = sym $next,
        );
    };

    // Hashes the address without its tag, and passes the call on if no sampled block is in its bucket.
    ($(#[$attribute:meta])* $name:ident => $handler:path, fast_path free {
        enabled: $enabled:path,
        hash_multiplier: $hash_multiplier:path,
        bucket_bits: $bucket_bits:expr,
        bucket_counts: $bucket_counts:path,
        next: $next:path $(,)?
    }) => {
        stub!(
            @define $(#[$attribute])* $name => $handler,
            [
                "adrp x9, {enabled}",
                "ldrb w9, [x9, :lo12:{enabled}]",
                "cbz w9, 2f",
                "adrp x9, {hash_multiplier}",
                "ldr x9, [x9, :lo12:{hash_multiplier}]",
                "ubfx x10, x0, 0, 56",
                "mul x9, x9, x10",
                "lsr x9, x9, 64 - {bucket_bits}",
                "adrp x10, {bucket_counts}",
                "add x10, x10, :lo12:{bucket_counts}",
                "ldrb w9, [x10, x9]",
                "cbnz w9, 2f",
                "adrp x16, {next}",
                "ldr x16, [x16, :lo12:{next}]",
                "br x16"
            ],
            enabled = sym $enabled,
            hash_multiplier = sym $hash_multiplier,
            bucket_bits = const $bucket_bits,
            bucket_counts = sym $bucket_counts,
            next = sym $next,
        );
    };

    (@define $(#[$attribute:meta])* $name:ident => $handler:path, [$($fast_path:literal),*], $($operands:tt)*) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                $($fast_path,)*
                "2: stp x29, x30, [sp, -16]!",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset x29, -16",
                ".cfi_offset x30, -8",
                "mov x29, sp",
                "mov x6, sp", // The handler's seventh argument: the call site.
                "mov x7, x17", // Its eighth: the trampoline's word.
                "bl {handler}",
                "ldp x29, x30, [sp], 16",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                handler = sym $handler,
                $($operands)*
            )
        }
    };
}
pub(crate) use stub;

/// Defines `$name`, which calls `$first` with its one argument, and then jumps to the address in the static `$next`. The
/// jump leaves no frame of this library, under which a `free` would pass for an allocator's inner call.
macro_rules! preceded_by {
    ($name:ident => $first:path, $next:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "stp x0, x30, [sp, -16]!",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset x30, -8",
                "bl {first}",
                "ldp x0, x30, [sp], 16",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x30",
                "adrp x16, {next}",
                "ldr x16, [x16, :lo12:{next}]",
                "br x16",
                ".cfi_endproc",
                first = sym $first,
                next = sym $next,
            )
        }
    };
}
pub(crate) use preceded_by;

/// Defines `$name` for a way out of the process. It stores the registers that a call preserves, and calls `$handler` with
/// its own first argument, their address, and the word that a trampoline has passed, if it came through one. Nothing below
/// that address, and no other register, is then the program's.
macro_rules! exit_stub {
    ($(#[$attribute:meta])* $name:ident => $handler:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "stp x29, x30, [sp, -16]!",
                "mov x29, sp",
                ".cfi_def_cfa x29, 16",
                ".cfi_offset x29, -16",
                ".cfi_offset x30, -8",
                "stp x19, x20, [sp, -16]!",
                "stp x21, x22, [sp, -16]!",
                "stp x23, x24, [sp, -16]!",
                "stp x25, x26, [sp, -16]!",
                "stp x27, x28, [sp, -16]!",
                "stp d8, d9, [sp, -16]!",
                "stp d10, d11, [sp, -16]!",
                "stp d12, d13, [sp, -16]!",
                "stp d14, d15, [sp, -16]!",
                "mov x1, sp",
                "mov x2, x17",
                "bl {handler}",
                "mov sp, x29",
                "ldp x29, x30, [sp], 16",
                ".cfi_def_cfa sp, 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                handler = sym $handler,
            )
        }
    };
}
pub(crate) use exit_stub;

/// The distance from one trampoline to the next.
pub const TRAMPOLINE_BYTES: u64 = 8;

/// Defines `$name` as a row of `$count` trampolines. Each jumps to `$stub` with its own index.
macro_rules! trampolines {
    ($name:ident => $stub:path, $count:expr) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".set .Lindex, 0",
                ".rept {count}",
                "movz x17, .Lindex",
                "b {stub}",
                ".set .Lindex, .Lindex + 1",
                ".endr",
                ".cfi_endproc",
                count = const $count,
                stub = sym $stub,
            )
        }
    };
}
pub(crate) use trampolines;

/// Defines the variadic function `$name`, which calls `$handler` with its first argument and an array of the others.
macro_rules! variadic_stub {
    ($(#[$attribute:meta])* $name:ident => $handler:expr) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "stp x29, x30, [sp, -80]!",
                ".cfi_def_cfa_offset 80",
                ".cfi_offset x29, -80",
                ".cfi_offset x30, -72",
                "mov x29, sp",
                // The register arguments join those on the stack.
                "str x1, [sp, 24]",
                "stp x2, x3, [sp, 32]",
                "stp x4, x5, [sp, 48]",
                "stp x6, x7, [sp, 64]",
                "add x1, sp, 24",
                "bl {handler}",
                "ldp x29, x30, [sp], 80",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                handler = sym $handler,
            )
        }
    };
}
pub(crate) use variadic_stub;

/// Defines `$name` as a program's first code. It calls `$handler`, and jumps to the entry point that this returns, with
/// the registers that the kernel would have given that.
macro_rules! entry_stub {
    ($(#[$attribute:meta])* $name:ident => $handler:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".cfi_undefined x30",
                "bl {handler}",
                "mov x16, x0",
                // The program takes `x0` for a function to call at its exit.
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18,30",
                "mov x\\n, 0",
                ".endr",
                "br x16",
                ".cfi_endproc",
                handler = sym $handler,
            )
        }
    };
}
pub(crate) use entry_stub;

/// Defines `$name` to take the arguments of `clone`. Its child ignores the function, and only exits.
macro_rules! clone_stub {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                "mov x0, x2",
                "mov x8, {clone}",
                "svc 0",
                "cbz x0, 2f",
                "ret",
                "2: mov x8, {exit}",
                "svc 0",
                clone = const libc::SYS_clone,
                exit = const libc::SYS_exit_group,
            )
        }
    };
}
pub(crate) use clone_stub;
