//! The library's thread-local variables.
//!
//! Stable Rust has no thread-locals without `std`, and those of `std` could call malloc on first use. These are one
//! block in the initial-exec model, which never does, and which assembly can reach in two instructions. Where the
//! recorder has mapped the library itself, the block is in the `tls_table`.

use core::cell::{Cell, UnsafeCell};
use core::num::NonZeroU64;

use crate::last_block::LastBlock;
use crate::sys::Mapping;
use crate::{arch, tls_table};

/// Every thread's copy starts as zeros.
#[repr(C)]
pub struct ThreadLocals {
    /// The start of the thread's list of states, which only `thread.rs` reads and writes.
    pub first_state: UnsafeCell<*mut ()>,
    /// The thread has waited for a free ring in vain, and does not wait again.
    pub found_no_ring: Cell<bool>,
    /// A hook has called the allocator and it has not returned.
    pub in_allocator: Cell<bool>,
    /// Likewise for a function that the user has named. It stays set if that is left by `longjmp`.
    pub in_named_function: Cell<bool>,
    /// Likewise for the allocator of Python's objects, whose calls of other allocators are all its own.
    pub in_python_allocator: Cell<bool>,
    /// The first argument of that call, which is the block that it frees or resizes.
    pub python_block: Cell<u64>,
    /// The thread has been found inside a patched allocator without having come through a hook.
    pub was_past_entry: Cell<bool>,
    /// Holds the environment that was built for an exec. A vfork child cannot unmap it, so its parent does.
    pub exec_environment: Cell<Mapping>,
    /// The block from the last malloc, kept to recognise it if the program reports it as well.
    pub last_block: Cell<LastBlock>,
    /// The recorded block that the program has reported to be resizing.
    pub resizing_block: Cell<Option<NonZeroU64>>,
    /// One more than the bytes that the thread may allocate before its next sample; 0 before the first is drawn.
    pub sample_countdown: Cell<u64>,
    /// The mean with which that was drawn. A later attach may have another.
    pub countdown_mean: Cell<u64>,
}

arch::tls::define_block!(size_of::<ThreadLocals>());
const _: () = assert!(size_of::<ThreadLocals>() <= tls_table::BLOCK_BYTES);

/// The calling thread's variables.
#[inline(always)]
pub fn get() -> &'static ThreadLocals {
    // SAFETY: without a block from the loader, nothing leads into this library before the table is made.
    let address = arch::tls::block_address().unwrap_or_else(|| unsafe { tls_table::block_address() });
    // SAFETY: the block has this type's size and alignment, and zeros are valid for every field. The type is not
    // `Sync`, so the reference stays on this thread.
    unsafe { &*(address as *const ThreadLocals) }
}
