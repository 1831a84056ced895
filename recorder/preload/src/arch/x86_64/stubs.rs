//! The assembly at the entry of hooks. Rust can neither name its caller's registers nor define variadic functions.

/// Defines the function `$name`, which calls `$handler` with its own six integer arguments, then a `&CallSite`, and
/// then the word that a trampoline has passed, if it came through one.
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
                "cmp byte ptr [rip + {enabled}], 0",
                "je 2f",
                "mov rax, qword ptr [rip + memtrace_local@GOTTPOFF]",
                "mov r10, qword ptr fs:[rax + {countdown_offset}]",
                "stc",
                "sbb r10, rdi",
                "jbe 2f",
                "mov qword ptr fs:[rax + {countdown_offset}], r10",
                "jmp qword ptr [rip + {next}]"
            ],
            enabled = sym $enabled,
            countdown_offset = const $countdown_offset,
            next = sym $next,
        );
    };

    // Hashes the address, and passes the call on if no sampled block is in its bucket.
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
                "cmp byte ptr [rip + {enabled}], 0",
                "je 2f",
                "mov rax, qword ptr [rip + {hash_multiplier}]",
                "imul rax, rdi",
                "shr rax, 64 - {bucket_bits}",
                "lea r10, [rip + {bucket_counts}]",
                "cmp byte ptr [r10 + rax], 0",
                "jne 2f",
                "jmp qword ptr [rip + {next}]"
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
                "2: push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "push r11", // The handler's eighth argument: the trampoline's word.
                "push rbp", // Its seventh: the call site.
                "call {handler}",
                "leave",
                ".cfi_def_cfa rsp, 8",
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
                "push rdi",
                ".cfi_def_cfa_offset 16",
                "call {first}",
                "pop rdi",
                ".cfi_def_cfa_offset 8",
                "jmp qword ptr [rip + {next}]",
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
                "push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                ".irp register, rbx, r12, r13, r14, r15",
                "push \\register",
                ".endr",
                "mov rsi, rsp",
                "mov rdx, r11",
                "and rsp, -16",
                "call {handler}",
                "leave",
                ".cfi_def_cfa rsp, 8",
                "ret",
                ".cfi_endproc",
                handler = sym $handler,
            )
        }
    };
}
pub(crate) use exit_stub;

/// The distance from one trampoline to the next.
pub const TRAMPOLINE_BYTES: u64 = 16;

/// Defines `$name` as a row of `$count` trampolines. Each jumps to `$stub` with its own index.
macro_rules! trampolines {
    ($name:ident => $stub:path, $count:expr) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            // The instructions are given as bytes, so that the assembler cannot choose shorter ones.
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".set .Lindex, 0",
                ".rept {count}",
                ".byte 0x41, 0xbb", // mov r11d, imm32
                ".long .Lindex",
                ".byte 0xe9", // jmp rel32
                ".long {stub} - . - 4",
                ".fill 5, 1, 0xcc",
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
                // With the return address out of the way, the register arguments join those on the stack.
                "pop rax",
                "push r9",
                "push r8",
                "push rcx",
                "push rdx",
                "push rsi",
                "mov rsi, rsp",
                "push rax",
                "call {handler}",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
                "ret",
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
                ".cfi_undefined rip",
                "call {handler}",
                // The program takes `rdx` for a function to call at its exit.
                ".irp name, ecx,edx,esi,edi,r8d,r9d,r10d,r11d",
                "xor \\name, \\name",
                ".endr",
                "jmp rax",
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
                "mov rdi, rdx",
                "mov eax, {clone}",
                "syscall",
                "test rax, rax",
                "jz 2f",
                "ret",
                "2: xor edi, edi",
                "mov eax, {exit}",
                "syscall",
                clone = const libc::SYS_clone,
                exit = const libc::SYS_exit_group,
            )
        }
    };
}
pub(crate) use clone_stub;
