//! Statics that a forked child must not inherit.
//!
//! The kernel zeroes them in the child, even after a raw `clone`, which runs no fork handler and would otherwise go on
//! writing to its parent's rings. Each is defined by the module that uses it, and all but the lock on modules are
//! listed in `process.rs`. They share the section `.bss.wiped_on_fork`, so that the kernel keeps them in one mapping.

use core::ops::Deref;

use crate::arch::memory::PageAligned;
use crate::sys;

/// A `T` on pages of its own. It starts at the address of the `T`, which assembly relies on.
#[repr(transparent)]
pub struct WipedOnFork<T>(PageAligned<T>);

impl<T> WipedOnFork<T> {
    /// # Safety
    /// `T` holds only atomics, and its users allow for any of them to become zero at any time.
    pub const unsafe fn zeroed() -> Self {
        // SAFETY: passed on to the caller.
        unsafe { core::mem::zeroed() }
    }
}

impl<T> Deref for WipedOnFork<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0.get()
    }
}

/// What can be done to a [`WipedOnFork`] of any type. A zeroed static is in `.bss`, which is anonymous memory, as the
/// kernel requires.
pub trait Wipe: Sync {
    /// Asks the kernel to zero it in every child from now on.
    fn wipe_in_children(&self);

    /// Zeroes it and gives its memory back.
    fn discard(&self);

    /// Zeroes it without the kernel's help.
    ///
    /// # Safety
    /// The process has no other thread.
    unsafe fn overwrite_with_zeros(&self);
}

impl<T: Sync> Wipe for WipedOnFork<T> {
    fn wipe_in_children(&self) {
        // SAFETY: it fills whole pages, and the contract of `zeroed` allows for zeros.
        unsafe { sys::advise(self, libc::MADV_WIPEONFORK) };
    }

    fn discard(&self) {
        // SAFETY: it fills whole pages, and the contract of `zeroed` allows for zeros.
        let discard = || unsafe { sys::advise(self, libc::MADV_DONTNEED) };
        // The kernel refuses locked pages. Only then are they unlocked, since a seccomp filter may forbid that.
        if !discard() {
            sys::unlock(self);
            discard();
        }
    }

    unsafe fn overwrite_with_zeros(&self) {
        // SAFETY: it holds only atomics, which may change behind a shared reference, and nobody else is using them.
        unsafe { core::ptr::from_ref(self).cast_mut().write_bytes(0, 1) };
    }
}
