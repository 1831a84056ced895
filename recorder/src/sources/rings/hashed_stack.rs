//! A ring's stack as its scan follows it: the words as they came, and their hashes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::trace::StackHash;

/// All that [`HashedStack::change`] can alter.
#[derive(Default)]
pub struct SavedStack {
    levels: Vec<(u64, StackHash)>,
    unchanged: usize,
}

pub struct HashedStack {
    /// By depth: the word, and the hash of the stack that ends in it. The first stands for the empty stack, and those
    /// beyond `depth` are unused.
    levels: Vec<(u64, StackHash)>,
    depth: usize,
    /// The depth at the last [`Self::take_change`], and how many of those frames are still the same.
    taken_depth: usize,
    unchanged: usize,
}

impl HashedStack {
    pub fn new(root: StackHash) -> Self {
        Self { levels: vec![(0, root)], depth: 0, taken_depth: 0, unchanged: 0 }
    }

    /// Whether [`Self::change`] would keep as many frames as it is told to, and need no more memory.
    #[inline(always)]
    pub fn is_ready_for(&self, kept: usize, frames: &[AtomicU64]) -> bool {
        kept <= self.depth && kept + frames.len() < self.levels.len()
    }

    #[inline(always)]
    pub fn hash(&self) -> StackHash {
        self.levels[self.depth].1
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn save(&self, saved: &mut SavedStack) {
        self.levels[..=self.depth].clone_into(&mut saved.levels);
        saved.unchanged = self.unchanged;
    }

    /// Undoes the changes since [`Self::save`].
    pub fn restore(&mut self, saved: &SavedStack) {
        self.levels[..saved.levels.len()].copy_from_slice(&saved.levels);
        (self.depth, self.unchanged) = (saved.levels.len() - 1, saved.unchanged);
    }

    /// Empties the stack, and gives it another root.
    pub fn restart(&mut self, root: StackHash) {
        (self.levels[0].1, self.depth, self.unchanged) = (root, 0, 0);
    }

    /// Keeps the outermost `kept` frames, adds the others, and returns the new hash. Repeating it changes nothing.
    #[inline(always)]
    pub fn change(&mut self, kept: usize, frames: &[AtomicU64]) -> StackHash {
        let kept = kept.min(self.depth);
        self.unchanged = self.unchanged.min(kept);
        let depth = kept + frames.len();
        if depth >= self.levels.len() {
            self.grow(depth);
        }
        self.depth = depth;
        // SAFETY: `kept` is at most `depth`, which has a level.
        let (mut hash, levels) =
            unsafe { (self.levels.get_unchecked(kept).1, self.levels.get_unchecked_mut(kept + 1..depth + 1)) };
        for (level, word) in levels.iter_mut().zip(frames) {
            let word = word.load(Relaxed);
            hash = hash.then(word);
            *level = (word, hash);
            // This keeps the loop from being unrolled, which would add two more branches on the number of frames.
            // SAFETY: the assembly is empty.
            unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
        }
        hash
    }

    #[cold]
    fn grow(&mut self, depth: usize) {
        self.levels.resize(depth + 1, self.levels[0]);
    }

    /// Whether [`Self::take_change`] has anything to tell.
    pub fn has_changed(&self) -> bool {
        self.unchanged != self.taken_depth.max(self.depth)
    }

    /// All changes since the last call, as one: the number of frames to keep, and the words of the new ones.
    pub fn take_change(&mut self) -> (usize, impl Iterator<Item = u64>) {
        self.taken_depth = self.depth;
        let kept = std::mem::replace(&mut self.unchanged, self.depth);
        (kept, self.levels[kept + 1..self.depth + 1].iter().map(|&(word, _)| word))
    }
}
