//! The previous stack of a thread, with what it takes to prove that its outer part is unchanged.
//!
//! An equal stack pointer and return address do not prove equal callers: `a -> f` and `b -> f` look the same from
//! inside `f`. So every outer return address is read again, which is cheap as the loads do not depend on one another.
//! That is still not enough under `alloca`, where old return addresses survive in the gap; a [`Guard`] therefore pins
//! each value that a rule used besides the stack pointer.

use memtrace_shm::FrameWord;

#[derive(Clone, Copy)]
pub struct Frame {
    /// The stack pointer once the callee has returned, so the return address lies just below.
    pub sp: u64,
    pub return_address: u64,
}

/// `value` was read at `place` to unwind the frame at `frame_sp`.
#[derive(Clone, Copy)]
pub struct Guard {
    pub frame_sp: u64,
    pub place: u64,
    pub value: u64,
}

#[derive(Clone, Copy)]
pub struct FreshFrame {
    pub frame: Frame,
    pub word: FrameWord,
}

/// A vector in memory that is not the heap's.
struct List<T> {
    items: *mut T,
    length: usize,
}

impl<T: Copy> List<T> {
    #[inline(always)]
    fn items(&self) -> &[T] {
        // SAFETY: `length` items have been written.
        unsafe { core::slice::from_raw_parts(self.items, self.length) }
    }

    /// # Safety
    /// There is room.
    #[inline(always)]
    unsafe fn push(&mut self, item: T) {
        // SAFETY: passed on to the caller.
        unsafe { self.items.add(self.length).write(item) };
        self.length += 1;
    }
}

/// Known frames and guards are outermost first; fresh ones, from the walk under way, innermost first.
pub struct Trail {
    frames: List<Frame>,
    guards: List<Guard>,
    fresh: List<FreshFrame>,
    fresh_guards: List<Guard>,
    capacity: usize,
    pub is_truncated: bool,
}

const GUARDS_PER_FRAME: usize = 2;

impl Trail {
    pub const fn bytes_for(capacity: usize) -> usize {
        capacity * (size_of::<Frame>() + size_of::<FreshFrame>() + 2 * GUARDS_PER_FRAME * size_of::<Guard>())
    }

    /// # Safety
    /// `memory` is aligned, has [`Self::bytes_for`] bytes and stays mapped.
    pub unsafe fn new(memory: *mut u8, capacity: usize) -> Self {
        let frames = List { items: memory.cast::<Frame>(), length: 0 };
        let fresh = List { items: frames.items.wrapping_add(capacity).cast::<FreshFrame>(), length: 0 };
        let guards = List { items: fresh.items.wrapping_add(capacity).cast::<Guard>(), length: 0 };
        let fresh_guards = List { items: guards.items.wrapping_add(capacity * GUARDS_PER_FRAME), length: 0 };
        Self { frames, guards, fresh, fresh_guards, capacity, is_truncated: false }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline(always)]
    pub fn frames(&self) -> &[Frame] {
        self.frames.items()
    }

    #[inline(always)]
    pub fn fresh(&self) -> &[FreshFrame] {
        self.fresh.items()
    }

    pub fn clear(&mut self) {
        (self.frames.length, self.guards.length) = (0, 0);
    }

    #[inline(always)]
    pub fn begin_walk(&mut self) {
        (self.fresh.length, self.fresh_guards.length) = (0, 0);
    }

    /// False if the frame might not fit together with `may_keep` known ones.
    #[inline(always)]
    pub fn push(&mut self, frame: FreshFrame, may_keep: usize) -> bool {
        let has_room = self.fresh.length + may_keep < self.capacity;
        if has_room {
            // SAFETY: just checked.
            unsafe { self.fresh.push(frame) };
        }
        has_room
    }

    /// # Safety
    /// At most [`GUARDS_PER_FRAME`] follow each successful [`Self::push`].
    #[inline(always)]
    pub unsafe fn push_guard(&mut self, guard: Guard) {
        // SAFETY: passed on to the caller.
        unsafe { self.fresh_guards.push(guard) };
    }

    /// Checks the callers of known frame `count - 1`, which the walk has reached with `bp`, read from `bp_place`.
    /// On failure, returns the stack pointer below which another attempt would fail in the same way.
    #[inline(always)]
    pub fn verify(&mut self, count: usize, bp: u64, bp_place: u64) -> Result<(), u64> {
        // SAFETY: going outwards, each place is one that unwinding would read next, or lies between two such.
        let read = |place: u64| unsafe { (place as *const u64).read_unaligned() };
        let Some((joint, callers)) = self.frames()[..count].split_last() else { return Err(0) };
        if let Some(changed) = callers.iter().rev().find(|frame| read(frame.sp - 8) != frame.return_address) {
            return Err(changed.sp);
        }
        let sp = joint.sp;
        for index in (0..self.guards.length).rev() {
            // SAFETY: the index is in range.
            let guard = unsafe { &mut *self.guards.items.add(index) };
            if guard.frame_sp < sp {
                continue;
            }
            // A value that a replaced frame had saved is what `rbp` holds at the joint.
            if guard.value != if guard.place < sp { bp } else { read(guard.place) } {
                return Err(guard.frame_sp + 1);
            }
            if guard.place < sp {
                guard.place = bp_place;
            }
        }
        Ok(())
    }

    /// Makes the outermost `kept` known frames and the fresh ones the known stack.
    #[inline(always)]
    pub fn splice(&mut self, kept: usize) {
        let joint_sp = self.frames().get(kept.wrapping_sub(1)).map_or(u64::MAX, |frame| frame.sp);
        self.frames.length = kept;
        while self.guards.items().last().is_some_and(|guard| guard.frame_sp < joint_sp) {
            self.guards.length -= 1;
        }
        // SAFETY: `push` kept the frames within the capacity, and each has a bounded number of guards.
        unsafe {
            self.fresh.items().iter().rev().for_each(|fresh| self.frames.push(fresh.frame));
            self.fresh_guards.items().iter().rev().for_each(|guard| self.guards.push(*guard));
        }
    }
}
