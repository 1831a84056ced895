//! A ring's two stacks as its scan follows them: the native one, and Python's.

use std::sync::atomic::AtomicU64;

use super::hashed_stack::HashedStack;
use crate::processes::ProcessNumber;
use crate::trace::StackHash;

pub struct HashedThread {
    process: ProcessNumber,
    pub native: HashedStack,
    /// It stays empty in a thread that runs no Python.
    pub python: HashedStack,
}

fn native_root(process: ProcessNumber, unloads: u64) -> StackHash {
    StackHash::of_root([process.pool_index as u64, process.in_pool.into(), unloads])
}

/// The further word keeps it apart from all native roots.
fn python_root(scope: [u64; 3]) -> StackHash {
    StackHash::of_root(scope).then(u64::MAX)
}

impl HashedThread {
    pub fn new(process: ProcessNumber) -> Self {
        Self {
            process,
            native: HashedStack::new(native_root(process, 0)),
            python: HashedStack::new(python_root([0; 3])),
        }
    }

    /// After a module is unloaded, equal words may mean other frames.
    pub fn restart_native(&mut self, unloads: u64) {
        self.native.restart(native_root(self.process, unloads));
    }

    /// The same holds after a code object is freed. `scope` has the numbers of an `Interpreter` record.
    pub fn restart_python(&mut self, scope: [u64; 3]) {
        self.python.restart(python_root(scope));
    }

    /// Changes the native stack, and returns the hash of both.
    #[inline(always)]
    pub fn change_native(&mut self, kept: usize, frames: &[AtomicU64]) -> StackHash {
        self.native.change(kept, frames).with(self.python.hash())
    }
}
