//! What a hook's stub leaves on the stack.

/// A value, and the address on the stack that it was read from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StackWord {
    pub address: u64,
    pub value: u64,
}

/// The top of a hook's stub frame: the caller's frame pointer, under the return address into the caller.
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

    /// The caller's stack pointer.
    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.frame_pointer_slot() + size_of::<Self>() as u64
    }

    /// Where the caller's frame pointer is saved.
    #[inline(always)]
    pub fn frame_pointer_slot(&self) -> u64 {
        core::ptr::from_ref(self) as u64
    }
}
