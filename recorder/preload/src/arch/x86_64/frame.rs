//! Where a call leaves its return address.

/// A return address, and the position on the stack that it returns to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    /// The stack pointer once the callee has returned.
    pub sp: u64,
    pub return_address: u64,
}

impl Frame {
    /// Where the return address is stored.
    #[inline(always)]
    pub fn return_address_slot(self) -> u64 {
        return_address_slot(self.sp)
    }
}

/// `call` pushes the return address, so it lies just below the caller's stack pointer.
#[inline(always)]
pub(super) fn return_address_slot(caller_sp: u64) -> u64 {
    caller_sp.wrapping_sub(8)
}

/// A value, and the address on the stack that it was read from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StackWord {
    pub address: u64,
    pub value: u64,
}

/// The top of a hook's stub frame: the `rbp` that the stub pushed, under the return address into its caller.
///
/// Rust code cannot make one. A stub passes a reference to its handler, so that always points into a live stack.
#[repr(C)]
pub struct CallSite {
    frame_pointer: u64,
    return_address: u64,
}

impl CallSite {
    #[inline(always)]
    pub fn return_address(&self) -> u64 {
        self.return_address
    }

    /// The innermost frame of the program's stack.
    #[inline(always)]
    pub fn frame(&self) -> Frame {
        Frame { sp: self.address() + size_of::<Self>() as u64, return_address: self.return_address }
    }

    /// The caller's frame pointer.
    #[inline(always)]
    pub fn frame_pointer(&self) -> StackWord {
        StackWord { address: self.address(), value: self.frame_pointer }
    }

    #[inline(always)]
    fn address(&self) -> u64 {
        core::ptr::from_ref(self) as u64
    }
}

/// The address that a context's function will return to.
///
/// # Safety
/// `makecontext` has filled in `context`, and its stack is still there.
pub unsafe fn context_return_address(context: &libc::ucontext_t) -> u64 {
    // SAFETY: passed on to the caller. At a function's entry, the stack pointer points at the return address.
    unsafe { *(context.uc_mcontext.gregs[libc::REG_RSP as usize] as *const u64) }
}
