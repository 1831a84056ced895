//! The lock under which modules are listed and patched.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::sys;
use crate::wiped_on_fork::{Wipe, WipedOnFork};

const LOCK_RETRY_US: i64 = 100;

/// The loader's own lock does not keep out the thread that the recorder has borrowed.
#[unsafe(link_section = ".bss.wiped_on_fork")]
// SAFETY: it is an atomic. A child has none of the threads that may have held it.
static IS_LOCKED: WipedOnFork<AtomicBool> = unsafe { WipedOnFork::zeroed() };

/// The right to change the tables of modules and plans, and the code of modules.
pub struct ModuleLock(());

impl ModuleLock {
    pub fn try_take() -> Option<Self> {
        // Pairs with the release store in `drop`.
        (!IS_LOCKED.swap(true, Acquire)).then(|| Self(()))
    }

    pub fn take() -> Self {
        loop {
            match Self::try_take() {
                Some(lock) => return lock,
                None => sys::sleep_us(LOCK_RETRY_US),
            }
        }
    }

    /// A forked child then finds it free.
    pub fn release_in_children() {
        IS_LOCKED.wipe_in_children();
    }
}

impl Drop for ModuleLock {
    fn drop(&mut self) {
        IS_LOCKED.store(false, Release);
    }
}
