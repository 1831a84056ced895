//! Sets of signals, and the calling thread's signal mask.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

impl SignalSet {
    pub fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: zeros are the empty set.
        let mut set = unsafe { std::mem::zeroed() };
        for signal in signals {
            // SAFETY: it checks the number, and writes within `set`.
            unsafe { libc::sigaddset(&mut set, signal) };
        }
        Self(set)
    }

    pub fn as_raw(&self) -> &libc::sigset_t {
        &self.0
    }

    /// Adds these signals to the mask, and returns the mask as it was.
    pub fn block(&self) -> Self {
        self.change_mask(libc::SIG_BLOCK)
    }

    pub fn unblock(&self) {
        self.change_mask(libc::SIG_UNBLOCK);
    }

    pub fn set_as_mask(&self) {
        self.change_mask(libc::SIG_SETMASK);
    }

    fn change_mask(&self, how: c_int) -> Self {
        let mut previous = Self::of([]);
        // SAFETY: both sets outlive the call.
        unsafe { libc::sigprocmask(how, &self.0, &mut previous.0) };
        previous
    }

    /// Takes one of these blocked signals if it is pending or comes in time, and returns whether it did.
    pub fn take_pending(&self, timeout: Duration) -> bool {
        let timeout = libc::timespec { tv_sec: timeout.as_secs() as i64, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: both arguments outlive the call.
        unsafe { libc::sigtimedwait(&self.0, null_mut(), &timeout) > 0 }
    }
}
