//! One thread's unwinder: it chooses the walk, and writes the stack as a difference from the previous one.

use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::{FrameWord, Kind};

use super::cached_stack::{CachedStack, NewFrame};
use super::rules::RULE_CACHE;
use super::stack_memory::StackMemory;
use super::walk_end::WalkEnd;
use super::{cfi, crosscheck, fast, general, rules};
use crate::arch::call_site::CallSite;
use crate::python::{self, PythonStack};
use crate::ring::Writer;
use crate::sys::Mapping;

const INITIAL_CAPACITY: usize = 256;
const GROWTH_FACTOR: usize = 16;
/// More frames than an 8 MiB stack can hold.
const MAX_CAPACITY: usize = 1 << 20;
const MAX_FRAMES_PER_RECORD: usize = fast::MAX_PLAIN_FRAMES;
const _: () = assert!(fast::MAX_PLAIN_FRAMES <= INITIAL_CAPACITY);

/// Between calls, its cached stack is empty or came from fast walks that did not get lost, as [`fast::walk`] requires.
#[repr(C)]
pub struct Unwinder {
    stack: CachedStack,
    checks_stacks: bool,
    memory: StackMemory,
    /// The address and the length of the cached stack's memory, once it has grown.
    grown_memory: Option<[u64; 2]>,
    context: cfi::Context,
    python: PythonStack,
}

impl Unwinder {
    /// The memory that [`Self::initialize`] needs for the first cached stack.
    pub const INITIAL_STACK_BYTES: usize = CachedStack::bytes_for(INITIAL_CAPACITY);

    /// Builds an unwinder in place, since it is too large for a small stack. [`Self::reset`] must follow.
    ///
    /// # Safety
    /// `unwinder` points to zeros. `memory` is aligned to 8 and has [`Self::INITIAL_STACK_BYTES`] for it alone.
    #[inline(never)]
    pub unsafe fn initialize(unwinder: *mut Self, memory: *mut u8) {
        // SAFETY: passed on to the caller; zeros are valid for the other fields.
        unsafe {
            (&raw mut (*unwinder).stack).write(CachedStack::new(memory, INITIAL_CAPACITY));
            (&raw mut (*unwinder).grown_memory).write(None);
            (&raw mut (*unwinder).context).write(cfi::Context::new_in());
        }
    }

    /// Starts afresh for a new thread.
    ///
    /// # Safety
    /// `stack_top` is the upper end of that thread's stack, and no other thread uses the unwinder until the next reset.
    pub unsafe fn reset(&mut self, stack_top: u64, checks_stacks: bool) {
        // SAFETY: passed on to the caller.
        unsafe { self.memory.reset(stack_top) };
        self.stack.clear();
        self.python.forget();
        self.checks_stacks = checks_stacks;
    }

    /// Tells the recorder of the memory that the unwinder has added to the process, if any.
    pub fn announce_memory(&self, ring: &mut Writer) {
        if let Some(fields) = &self.grown_memory {
            ring.write(Kind::OwnMemory, fields);
        }
    }

    /// Forgets the previous stack, and all stack memory but the thread's own.
    pub fn clear_caches(&mut self) {
        self.memory.forget_other_stacks();
        self.python.forget();
        self.stack.clear();
    }

    /// Writes a record of `fields` and the stack of `site`.
    #[inline(always)]
    pub fn write(&mut self, ring: &mut Writer, kind: Kind, fields: [u64; 2], site: &CallSite) -> Option<()> {
        let rule_for = |return_address| RULE_CACHE.get(return_address);
        // SAFETY: `write_walked` clears the cached stack after any walk that must not be built on.
        let (end, is_general) = match unsafe { fast::walk::<true>(site, &mut self.stack, &mut self.memory, rule_for) } {
            WalkEnd::Joined { kept } if !self.checks_stacks => return self.write_joined(ring, kind, fields, kept),
            end @ WalkEnd::Joined { .. } => (end, false),
            _ => self.walk_slowly(site, ring),
        };
        self.write_walked(ring, kind, fields[0], fields[1], end, is_general)
    }

    /// The new frames fit one record.
    #[inline(always)]
    fn write_joined(&mut self, ring: &mut Writer, kind: Kind, fields: [u64; 2], kept: usize) -> Option<()> {
        if python::is_present() {
            // SAFETY: the walk has just ended at these frames.
            unsafe { self.stack.splice(kept, |_| {}) };
            self.write_python_frames(ring);
            return ring.write_with(kind, &fields, self.kept_words(kept), outermost_first(self.stack.new_frames()));
        }
        // If the record is dropped, so is all that follows until the caches have been cleared.
        ring.write_in_place(
            kind,
            &fields,
            self.kept_words(kept),
            self.stack.new_frames().len(),
            #[inline(always)]
            |words| {
                let mut next = words.as_mut_ptr();
                // SAFETY: the walk has just ended at these frames, and there is a word for each new one.
                unsafe {
                    self.stack.splice(kept, |word| {
                        next.write(word.0);
                        next = next.add(1);
                    });
                }
            },
        )
    }

    #[inline(always)]
    fn write_python_frames(&mut self, ring: &mut Writer) {
        if python::is_present() {
            self.python.write(self.stack.frames(), ring);
        }
    }

    /// Handles what the plain walk cannot. Also returns whether that took the general walk.
    #[cold]
    #[inline(never)]
    fn walk_slowly(&mut self, site: &CallSite, ring: &mut Writer) -> (WalkEnd, bool) {
        let mut is_general = false;
        loop {
            let end = if is_general {
                general::walk(&mut self.stack, &mut self.memory, &mut self.context, ring)
            } else {
                self.walk_fast(site, ring)
            };
            is_general |= end == WalkEnd::NeedsGeneralWalk;
            if end != WalkEnd::NeedsGeneralWalk && !(end == WalkEnd::OutOfRoom && self.grow(ring)) {
                return (end, is_general);
            }
        }
    }

    /// Writes what a walk has found. The new frames may go in `Frames` records of their own, before the record itself.
    ///
    /// Deriving a rule and libgcc's walk each take much stack, so this and [`Self::walk_slowly`] do not call one another.
    #[cold]
    #[inline(never)]
    fn write_walked(
        &mut self,
        ring: &mut Writer,
        kind: Kind,
        address: u64,
        size: u64,
        end: WalkEnd,
        is_general: bool,
    ) -> Option<()> {
        let fields = [address, size];
        let kept = match end {
            WalkEnd::Joined { kept }
                if self.stack.new_frames().len() <= MAX_FRAMES_PER_RECORD && !self.checks_stacks =>
            {
                return self.write_joined(ring, kind, fields, kept);
            }
            WalkEnd::Joined { kept } => kept,
            _ => {
                self.stack.is_truncated = end != WalkEnd::Root;
                0
            }
        };
        let stack_words = self.write_new_frames(ring, kept)?;
        // A new or cleared cached stack always gets its first frames here.
        self.stack.has_counter = ring.pool().control.uses_hardware_counter.load(Relaxed);
        // SAFETY: the walk has just ended at these frames.
        unsafe { self.stack.splice(kept, |_| {}) };
        self.write_python_frames(ring);
        if self.checks_stacks {
            crosscheck::compare(&self.stack, &ring.pool().control);
        }
        if is_general || matches!(end, WalkEnd::Lost | WalkEnd::OutOfRoom) {
            self.stack.clear();
        }
        ring.write_with(kind, &fields, stack_words, core::iter::empty())
    }

    /// Brings the recorder's copy of the stack up to date, and returns its length.
    fn write_new_frames(&self, ring: &mut Writer, kept: usize) -> Option<usize> {
        if kept == 0 && self.stack.is_truncated {
            ring.write(Kind::Frames, &[FrameWord::TRUNCATED.0])?;
        }
        let mut stack_words = self.kept_words(kept);
        for frames in self.stack.new_frames().rchunks(MAX_FRAMES_PER_RECORD) {
            ring.write_with(Kind::Frames, &[], stack_words, outermost_first(frames))?;
            stack_words += frames.len();
        }
        Some(stack_words)
    }

    /// The number of words that the outermost `kept` frames take in the recorder's copy of the stack. If the stack is
    /// truncated, that copy starts with one more word, which marks it so.
    #[inline(always)]
    fn kept_words(&self, kept: usize) -> usize {
        kept + usize::from(self.stack.is_truncated)
    }

    /// A frame of its own would add to the stack that deriving a rule takes.
    #[inline(always)]
    fn walk_fast(&mut self, site: &CallSite, ring: &mut Writer) -> WalkEnd {
        // SAFETY: the walk passes return addresses from this thread's stack.
        let rule_for = |return_address| unsafe { rules::rule_for(return_address, &mut self.context, ring) };
        // SAFETY: `write_walked` clears the cached stack after any walk that must not be built on.
        unsafe { fast::walk::<false>(site, &mut self.stack, &mut self.memory, rule_for) }
    }

    /// Replaces the cached stack with a larger, empty one, and returns whether it could. The old memory stays mapped:
    /// together, all earlier sizes are a fifteenth of the new one.
    fn grow(&mut self, ring: &mut Writer) -> bool {
        let capacity = self.stack.capacity() * GROWTH_FACTOR;
        if capacity > MAX_CAPACITY {
            return false;
        }
        let bytes = CachedStack::bytes_for(capacity);
        let Some(mapping) = Mapping::anonymous(bytes) else { return false };
        // SAFETY: the memory is new, has the size for `capacity`, and is never unmapped.
        self.stack = unsafe { CachedStack::new(mapping.as_ptr(), capacity) };
        self.grown_memory = Some([mapping.as_ptr() as u64, bytes as u64]);
        self.announce_memory(ring);
        true
    }
}

#[inline(always)]
fn outermost_first(frames: &[NewFrame]) -> impl ExactSizeIterator<Item = u64> {
    frames.iter().rev().map(|frame| frame.word.0)
}
