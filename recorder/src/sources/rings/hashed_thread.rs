//! A ring's two stacks as its scan follows them: the native one, and Python's.

use std::sync::atomic::AtomicU64;

use super::hashed_stack::{HashedStack, SavedStack};
use crate::processes::ProcessNumber;
use crate::trace::StackHash;

pub struct HashedThread {
    process: ProcessNumber,
    pub native: HashedStack,
    /// It stays empty in a thread that runs no Python.
    pub python: HashedStack,
}

#[derive(Default)]
pub struct SavedThread {
    native: SavedStack,
    python: SavedStack,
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

    pub fn save(&self, saved: &mut SavedThread) {
        self.native.save(&mut saved.native);
        self.python.save(&mut saved.python);
    }

    /// Undoes the changes of frames since [`Self::save`].
    pub fn restore(&mut self, saved: &SavedThread) {
        self.native.restore(&saved.native);
        self.python.restore(&saved.python);
    }

    /// Changes the native stack, and returns the hash of both.
    #[inline(always)]
    pub fn change_native(&mut self, kept: usize, frames: &[AtomicU64]) -> StackHash {
        self.native.change(kept, frames).with(self.python.hash())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change_both(thread: &mut HashedThread, kept: usize, words: [u64; 2]) -> StackHash {
        let frames = words.map(AtomicU64::new);
        thread.python.change(kept, &frames);
        thread.change_native(kept, &frames)
    }

    #[test]
    fn a_restored_thread_has_the_hash_and_the_untaken_changes_that_it_had() {
        let mut thread = HashedThread::new(ProcessNumber { pool_index: 0, in_pool: 1 });
        change_both(&mut thread, 0, [1, 2]);
        _ = (thread.native.take_change(), thread.python.take_change());
        let hash = change_both(&mut thread, 1, [3, 4]);
        let mut saved = SavedThread::default();
        thread.save(&mut saved);
        change_both(&mut thread, 0, [5, 6]);
        thread.restore(&saved);

        assert!(thread.change_native(3, &[]) == hash);
        for stack in [&mut thread.native, &mut thread.python] {
            let (kept, words) = stack.take_change();
            assert_eq!((kept, words.collect()), (1, vec![3, 4]));
        }
    }
}
