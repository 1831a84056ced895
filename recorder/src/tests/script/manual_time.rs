//! A clock that moves only when a test says so.

use std::cell::Cell;
use std::rc::Rc;

use crate::clock::{Reading, TimeSource};

/// Its stamps are nanoseconds. All clones show the same time.
#[derive(Clone, Default)]
pub struct ManualTime(Rc<Cell<u64>>);

impl ManualTime {
    /// Returns the new time.
    pub fn advance(&self, nanoseconds: u64) -> u64 {
        self.0.set(self.0.get() + nanoseconds);
        self.0.get()
    }

    pub fn set(&self, time_ns: u64) {
        self.0.set(time_ns);
    }
}

impl TimeSource for ManualTime {
    fn read(&self) -> Reading {
        Reading { stamp: self.0.get(), monotonic_ns: self.0.get() }
    }
}
