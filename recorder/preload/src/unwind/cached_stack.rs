//! The previous stack of a thread, with what it takes to prove that its outer part is unchanged.
//!
//! An equal stack pointer and return address do not prove equal callers: `a -> f` and `b -> f` look the same from
//! inside `f`. So every outer return address is read again, which is cheap as the loads do not depend on one another.
//! That is still not enough under `alloca`, where old return addresses survive in the gap. Each value that a rule used
//! besides the stack pointer is therefore kept as a [`Dependency`], and checked too. If all of those are the same, a
//! full walk would read the same words and find the same frames.
//!
//! Reading all of them again would make a recursion that allocates at each level take quadratic time. But a frame can
//! have new callers only if it has been pushed anew since the last walk, and all frames inside it too, and each push
//! takes time. So of a deep stack, only as many frames are read as can have been pushed in the time that has passed. If
//! those are the same, the outermost of them has never returned. The check then costs time in proportion to the
//! program's own.

use core::arch::asm;
use core::ops::Range;

use memtrace_shm::FrameWord;

use super::fixed_vec::FixedVec;
use super::walk_end::WalkEnd;
use crate::arch::call_site::StackWord;
use crate::arch::cpu;
use crate::arch::frame::Frame;

/// A realigned frame has two: the frame pointer, and the stack pointer that it points to.
const MAX_DEPENDENCIES_PER_FRAME: usize = 2;

/// Up to this many frames, reading them all is about as quick as reading the clock and a part of them.
const MAX_SHALLOW_FRAMES: usize = 1024;
/// This allows for readings of the counter that the processor takes early or late.
const SPARE_FRAMES: u64 = 256;

const GROUP_FRAMES: usize = 4;

/// A word that was used to unwind the frame at `frame_sp`.
#[derive(Clone, Copy)]
struct Dependency {
    frame_sp: u64,
    word: StackWord,
}

/// A frame that the current walk has found, with the word that stands for it in the ring. Its size is a power of
/// two, so that counting them takes no division.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub struct NewFrame {
    pub frame: Frame,
    pub word: FrameWord,
}

/// The cached stack has changed further out. Joining it would fail in the same way at any frame below `retry_sp`.
pub struct Mismatch {
    pub retry_sp: u64,
}

/// How far a walk has come, in the cached frames and in the new ones. Unlike the stack itself, it fits in registers.
pub struct Cursor {
    /// The innermost cached frame that may still be kept, or else the sentinel before them.
    candidate: *const Frame,
    new_frames: FixedVec<NewFrame>,
}

impl Cursor {
    /// Passes the cached frames that lie below `frame`, and returns whether the next is equal to it.
    #[inline(always)]
    pub fn meets(&mut self, frame: Frame) -> bool {
        // SAFETY: no frame lies above the sentinel, so the pointer does not pass that.
        unsafe {
            while (*self.candidate).sp < frame.sp {
                self.candidate = opaque(self.candidate.sub(1));
            }
            *self.candidate == frame
        }
    }

    /// Adds a new frame, and returns whether there was room.
    #[inline(always)]
    #[must_use]
    pub fn push(&mut self, frame: NewFrame) -> bool {
        self.new_frames.try_push(frame)
    }
}

/// The cached frames and dependencies are outermost first. The new ones, of the current walk, are innermost first.
pub struct CachedStack {
    frames: FixedVec<Frame>,
    dependencies: FixedVec<Dependency>,
    new_frames: FixedVec<NewFrame>,
    new_dependencies: FixedVec<Dependency>,
    /// The outermost frame is not a root, so the recorder's copy of the stack starts with a marker.
    pub is_truncated: bool,
    /// Whether the timestamp counter may be read, and is the same on all cores.
    pub has_counter: bool,
    /// The counter at the end of the last walk, if that has left a deep stack.
    walked_at: u64,
}

impl CachedStack {
    /// The memory that it takes to hold `capacity` frames.
    pub const fn bytes_for(capacity: usize) -> usize {
        let dependency_bytes = MAX_DEPENDENCIES_PER_FRAME * size_of::<Dependency>();
        align_of::<NewFrame>()
            + size_of::<Frame>()
            + capacity * (size_of::<Frame>() + size_of::<NewFrame>() + 2 * dependency_bytes)
    }

    /// # Safety
    /// `memory` is aligned to 8 and has [`Self::bytes_for`] bytes, which nothing else uses while the result lives.
    pub unsafe fn new(memory: *mut u8, capacity: usize) -> Self {
        let dependency_capacity = capacity * MAX_DEPENDENCIES_PER_FRAME;
        // SAFETY: the sentinel and the four arrays follow one another, and fit the memory.
        unsafe {
            let new_frames = memory.add(memory.align_offset(align_of::<NewFrame>())).cast::<NewFrame>();
            let sentinel = new_frames.add(capacity).cast::<Frame>();
            sentinel.write(Frame::new(u64::MAX, 0, 0));
            let frames = sentinel.add(1);
            let dependencies = frames.add(capacity).cast::<Dependency>();
            let new_dependencies = dependencies.add(dependency_capacity);
            Self {
                frames: FixedVec::new(frames, capacity),
                dependencies: FixedVec::new(dependencies, dependency_capacity),
                new_frames: FixedVec::new(new_frames, capacity),
                new_dependencies: FixedVec::new(new_dependencies, dependency_capacity),
                is_truncated: false,
                has_counter: false,
                walked_at: 0,
            }
        }
    }

    pub fn capacity(&self) -> usize {
        self.frames.capacity()
    }

    #[inline(always)]
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    #[inline(always)]
    pub fn new_frames(&self) -> &[NewFrame] {
        &self.new_frames
    }

    /// Forgets the cached frames, so that the next walk goes to the root.
    pub fn clear(&mut self) {
        self.frames.clear();
        self.dependencies.clear();
    }

    /// Begins a walk of up to `max_frames` new frames.
    ///
    /// # Safety
    /// That is at most the capacity, and [`Self::end_walk`] follows before the frames are used or changed.
    #[inline(always)]
    pub unsafe fn begin_walk(&mut self, max_frames: usize) -> Cursor {
        self.new_dependencies.clear();
        // SAFETY: passed on to the caller.
        Cursor { candidate: self.frames.end().wrapping_sub(1), new_frames: unsafe { self.new_frames.lend(max_frames) } }
    }

    /// # Safety
    /// The cursor is from the last [`Self::begin_walk`].
    #[inline(always)]
    pub unsafe fn end_walk(&mut self, cursor: Cursor) {
        // SAFETY: passed on to the caller.
        unsafe { self.new_frames.take_back(cursor.new_frames) };
    }

    /// Notes that unwinding the new frame at `frame_sp` has used `word`.
    ///
    /// # Panics
    /// It may if a frame has more than [`MAX_DEPENDENCIES_PER_FRAME`].
    #[inline(always)]
    pub fn push_dependency(&mut self, frame_sp: u64, word: StackWord) {
        assert!(self.new_dependencies.try_push(Dependency { frame_sp, word }));
    }

    /// Ends the walk at the cached frame that it has met, if that one's callers are still on the stack. `frame_pointer`
    /// reads what that register holds there.
    ///
    /// # Safety
    /// `frame` is on a live stack and the cursor has just met it. The cached frames came from a fast walk that did not
    /// get lost.
    #[inline(always)]
    pub unsafe fn join<const IS_PLAIN: bool>(
        &mut self,
        cursor: &Cursor,
        frame: Frame,
        frame_pointer: impl FnOnce() -> Option<StackWord>,
    ) -> Result<WalkEnd, Mismatch> {
        // SAFETY: the candidate is one of the frames, since no live one equals the sentinel.
        let kept = unsafe { cursor.candidate.add(1).offset_from_unsigned(self.frames.as_ptr()) };
        let settled = match kept {
            ..=MAX_SHALLOW_FRAMES => 0,
            _ if IS_PLAIN => return Ok(WalkEnd::OutOfRoom),
            _ => self.count_settled(kept),
        };
        // SAFETY: passed on to the caller.
        unsafe {
            verify_return_addresses(self.frames.get_unchecked(settled.min(kept - 1)..kept - 1))?;
            if !self.dependencies.is_empty() {
                let frame_pointer = frame_pointer().ok_or(Mismatch { retry_sp: u64::MAX })?;
                self.verify_dependencies(settled, frame.sp, frame_pointer)?;
            }
        }
        // The callee may keep its return address elsewhere than the last one did.
        // SAFETY: the candidate is one of the frames.
        unsafe { (*cursor.candidate.cast_mut()).take_slot_of(frame) };
        let has_room = kept + cursor.new_frames.len() <= self.capacity();
        Ok(if has_room { WalkEnd::Joined { kept } } else { WalkEnd::OutOfRoom })
    }

    /// How many of the outermost `kept` frames cannot have changed since the last walk, if those inside them have not.
    #[inline(always)]
    fn count_settled(&self, kept: usize) -> usize {
        let ticks =
            if self.has_counter { cpu::read_timestamp_counter().wrapping_sub(self.walked_at) } else { u64::MAX };
        // A core pushes at most one frame in a cycle.
        let max_pushed =
            ticks.saturating_add(1).saturating_mul(cpu::max_cycles_per_tick()).saturating_add(SPARE_FRAMES);
        kept.saturating_sub(max_pushed as usize)
    }

    /// Checks the dependencies of the frames from `join_sp` outwards, but for those of the outermost `settled`.
    ///
    /// # Safety
    /// As for [`Self::join`], and the return addresses have been verified.
    #[inline(always)]
    unsafe fn verify_dependencies(
        &mut self,
        settled: usize,
        join_sp: u64,
        frame_pointer: StackWord,
    ) -> Result<(), Mismatch> {
        let settled_sp = self.frames.get(settled).filter(|_| settled > 0).map_or(u64::MAX, |frame| frame.sp);
        for dependency in self.dependencies.iter_mut().rev() {
            if dependency.frame_sp < join_sp {
                continue;
            }
            // A frame pointer that was saved by a frame that has since returned is the one that the walk now holds.
            let was_in_replaced_frame = dependency.word.address < join_sp;
            if dependency.frame_sp > settled_sp && !was_in_replaced_frame {
                break;
            }
            let current = match was_in_replaced_frame {
                true => frame_pointer.value,
                // SAFETY: it is an address that unwinding would read next.
                false => unsafe { read(dependency.word.address) },
            };
            if current != dependency.word.value {
                return Err(Mismatch { retry_sp: dependency.frame_sp + 1 });
            }
            if was_in_replaced_frame {
                dependency.word.address = frame_pointer.address;
            }
        }
        Ok(())
    }

    /// Ends a walk: the cached stack becomes its own outermost `kept` frames, followed by the new ones. `take_word`
    /// gets the word of each of those, from the outermost on.
    ///
    /// # Safety
    /// `kept` is 0, or what [`Self::join`] has just returned.
    #[inline(always)]
    pub unsafe fn splice(&mut self, kept: usize, mut take_word: impl FnMut(FrameWord)) {
        // SAFETY: the join has found that many frames, and room for the new ones.
        unsafe {
            if !self.dependencies.is_empty() || !self.new_dependencies.is_empty() {
                // Without a kept frame, this is the sentinel.
                let joined_sp = (*self.frames.as_ptr().add(kept).sub(1)).sp;
                self.dependencies.pop_while(|dependency| dependency.frame_sp < joined_sp);
                self.splice_dependencies();
            }
            self.frames.splice_reversed(kept, &self.new_frames, |new| {
                take_word(new.word);
                read_fresh(&new.frame)
            });
        }
        if self.frames.len() > MAX_SHALLOW_FRAMES && self.has_counter {
            self.walked_at = cpu::read_timestamp_counter();
        }
    }

    #[inline(always)]
    fn splice_dependencies(&mut self) {
        for dependency in self.new_dependencies.iter().rev() {
            assert!(self.dependencies.try_push(read_fresh(dependency)));
        }
    }
}

/// # Safety
/// The frames are the cached callers of one that is on a live stack.
#[inline(always)]
unsafe fn verify_return_addresses(callers: &[Frame]) -> Result<(), Mismatch> {
    let verify = |frame: &Frame| {
        // SAFETY: going outwards, each address is one that unwinding would read next, or lies between two such.
        let is_unchanged = frame.returns_by(unsafe { read(frame.return_address_slot()) });
        if is_unchanged { Ok(()) } else { Err(Mismatch { retry_sp: frame.sp }) }
    };
    let Range { start, end } = callers.as_ptr_range();
    // SAFETY: all that is read lies between the two pointers.
    unsafe {
        if callers.len() < GROUP_FRAMES {
            return callers.iter().rev().try_for_each(verify);
        }
        // Groups of a fixed size are unrolled, which halves the instructions for each frame.
        let verify_group =
            |first: *const Frame| (*first.cast::<[Frame; GROUP_FRAMES]>()).iter().rev().try_for_each(verify);
        let mut group = opaque(end.sub(GROUP_FRAMES));
        while group > start {
            verify_group(group)?;
            group = opaque(group.wrapping_sub(GROUP_FRAMES));
        }
        // Reading some frames twice costs less than a second loop.
        verify_group(start)
    }
}

/// Copies word by word what has just been written so. A wider load would wait until all earlier stores have reached the
/// cache, the allocator's too.
#[inline(always)]
fn read_fresh<T: Copy>(item: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { core::ptr::read_volatile(item) }
}

/// Hides where a pointer comes from. The compiler would else follow it by several counters, which it has no registers for.
#[inline(always)]
fn opaque<T>(pointer: *const T) -> *const T {
    let mut address = pointer.addr();
    // SAFETY: the assembly is only a comment, so it changes nothing.
    unsafe { asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags)) };
    pointer.with_addr(address)
}

/// # Safety
/// The word is readable.
#[inline(always)]
unsafe fn read(address: u64) -> u64 {
    // SAFETY: passed on to the caller.
    unsafe { (address as *const u64).read_unaligned() }
}
