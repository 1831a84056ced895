//! Frames that are the first of their stack, although no unwind information says so.

use core::mem::MaybeUninit;

use crate::loader::initial_stack;
use crate::{arch, config, imports, plans};

/// The return address that `makecontext` puts under a coroutine. It learns that by making one. musl has none.
#[inline(never)]
pub fn find_coroutine_root() -> u64 {
    extern "C" fn never_run() {}
    let Some(makecontext) = imports::makecontext().filter(|_| imports::glibc_initial_stack().is_some()) else {
        return 0;
    };
    let mut stack = [0u64; 32];
    let mut context = MaybeUninit::<libc::ucontext_t>::zeroed();
    // SAFETY: `makecontext` only fills in the context and the top of the stack; nothing switches to it.
    unsafe {
        let context = context.assume_init_mut();
        context.uc_stack =
            libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: size_of_val(&stack) };
        makecontext(context, never_run, 0);
        arch::frame::context_return_address(context)
    }
}

/// This return address follows no call, so any rule that is found for it belongs to other code.
pub fn is_root_despite_rule(return_address: u64) -> bool {
    return_address == config::get().coroutine_root || plans::is_declared_root(return_address)
}

/// Whether a frame for which there is no rule is known to be a root.
pub fn is_root_without_rule(return_address: u64) -> bool {
    // The loader's entry point, from which constructors run, is its only code without unwind information.
    is_root_despite_rule(return_address) || config::get().loader_code.contains(&return_address)
}

/// Whether a walk has left the main thread's first frame. That happens where the entry point clears the link register
/// and only jumps on, as musl's does on aarch64.
pub fn is_above_main_stack(sp: u64, return_address: u64) -> bool {
    return_address == 0 && sp == initial_stack::top() & !15
}
