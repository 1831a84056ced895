//! Stacks without frame pointers, at the cost of a few loads for each frame that changed since the last one.
//!
//! The [`fast`] walk follows cached two-register [`rule`]s and stops at the first frame that is provably still there.
//! Signal frames and unusual CFI fall to the [`general`] walk, which interprets `.eh_frame` afresh.

mod cfi;
mod crosscheck;
mod fast;
mod general;
mod memory;
mod rule;
mod trail;

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering;

use memtrace_shm::{FrameWord, Kind};

use crate::ring::Writer;
use crate::sys;
use memory::StackMemory;
use trail::Trail;

pub use rule::RuleCache;

const FIRST_CAPACITY: usize = 256;
/// More frames than an 8 MiB stack can hold.
const MAX_CAPACITY: usize = 1 << 20;
const FRAMES_PER_RECORD: usize = 128;

/// The call of a hook: the address at which its stub pushed `rbp`, just under the return address.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CallSite(*const [u64; 2]);

impl CallSite {
    #[inline(always)]
    pub fn return_address(self) -> u64 {
        // SAFETY: only the stubs make a `CallSite`, and it lives as long as their frame.
        unsafe { (*self.0)[1] }
    }
}

/// How a walk ended.
#[derive(Clone, Copy)]
enum End {
    /// At the last of this many frames of the previous stack.
    Joined(usize),
    Root,
    /// At a frame with no unwind rule.
    NoRule,
    /// A rule led nowhere, so the frames must not be trusted another time.
    Lost,
    NeedsGeneralWalk,
    OutOfRoom,
}

pub struct Unwinder {
    trail: Trail,
    memory: StackMemory,
    checks_stacks: bool,
    context: cfi::Context,
}

impl Unwinder {
    pub const FIRST_MEMORY: usize = Trail::bytes_for(FIRST_CAPACITY);

    /// # Safety
    /// `place` is zeroed, and `memory` has [`Self::FIRST_MEMORY`] aligned bytes that stay mapped.
    #[inline(never)]
    pub unsafe fn initialize(place: *mut Self, memory: *mut u8) {
        // SAFETY: passed on to the caller; zero is valid for the other fields.
        unsafe {
            (&raw mut (*place).trail).write(Trail::new(memory, FIRST_CAPACITY));
            (&raw mut (*place).context).write(cfi::Context::new_in());
        }
    }

    /// Starts afresh for a new thread, whose stack ends at `top`.
    pub fn adopt_stack(&mut self, top: u64) {
        self.memory.adopt(top);
        self.trail.clear();
        let pool = crate::process::open_pool();
        self.checks_stacks = pool.is_some_and(|pool| pool.control.checks_stacks.load(Ordering::Relaxed));
    }

    pub fn forget(&mut self) {
        self.memory.forget_other_stacks();
        self.trail.clear();
    }

    /// Writes a record that ends in the difference between the stack of `site` and the last one.
    #[inline(always)]
    pub fn write(&mut self, ring: &mut Writer, kind: Kind, numbers: [u64; 2], site: CallSite) -> Option<()> {
        match self.walk_fast(site, ring) {
            End::Joined(kept) if self.trail.fresh().len() <= FRAMES_PER_RECORD && !self.checks_stacks => {
                let known = kept + usize::from(self.trail.is_truncated);
                self.trail.splice(kept);
                ring.write_with(kind, &numbers, known, self.trail.fresh().iter().rev().map(|frame| frame.word.0))
            }
            end => self.write_in_full(ring, kind, numbers, site, end),
        }
    }

    #[cold]
    fn write_in_full(
        &mut self,
        ring: &mut Writer,
        kind: Kind,
        numbers: [u64; 2],
        site: CallSite,
        end: End,
    ) -> Option<()> {
        let (mut end, mut is_general) = (end, false);
        loop {
            match end {
                End::NeedsGeneralWalk => is_general = true,
                End::OutOfRoom if self.grow(ring) => {}
                _ => break,
            }
            end = if is_general { self.walk_general(ring) } else { self.walk_fast(site, ring) };
        }
        let kept = if let End::Joined(kept) = end { kept } else { 0 };
        if kept == 0 {
            self.trail.is_truncated = !matches!(end, End::Root);
            if self.trail.is_truncated {
                ring.write_with(Kind::Frames, &[FrameWord::TRUNCATED.0], 0, core::iter::empty())?;
            }
        }
        let mut known = kept + usize::from(self.trail.is_truncated);
        for piece in self.trail.fresh().rchunks(FRAMES_PER_RECORD) {
            ring.write_with(Kind::Frames, &[], known, piece.iter().rev().map(|frame| frame.word.0))?;
            known += piece.len();
        }
        self.trail.splice(kept);
        if self.checks_stacks {
            crosscheck::compare(&self.trail, &ring.pool().control);
        }
        if is_general || matches!(end, End::Lost | End::OutOfRoom) {
            self.trail.clear();
        }
        ring.write_with(kind, &numbers, known, core::iter::empty())
    }

    /// The old memory stays mapped: together, all earlier sizes are a fifteenth of the new one.
    fn grow(&mut self, ring: &mut Writer) -> bool {
        let capacity = self.trail.capacity() * 16;
        let bytes = Trail::bytes_for(capacity);
        let Some(memory) = (capacity <= MAX_CAPACITY).then(|| sys::map(bytes)).flatten() else { return false };
        // SAFETY: the memory is new and has the size for `capacity`.
        self.trail = unsafe { Trail::new(memory.as_ptr(), capacity) };
        ring.write(Kind::OwnMemory, &[memory.as_ptr() as u64, bytes as u64]);
        true
    }
}

/// The return address that `makecontext` puts under a coroutine. It follows no call, so no unwind rule covers it.
#[inline(never)]
pub fn coroutine_root() -> u64 {
    extern "C" fn never_run() {}
    let mut stack = [0u64; 32];
    let mut context = MaybeUninit::<libc::ucontext_t>::zeroed();
    // SAFETY: `makecontext` only fills in the context and the top of the stack; nothing switches to it.
    unsafe {
        let context = context.assume_init_mut();
        context.uc_stack =
            libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: size_of_val(&stack) };
        libc::makecontext(context, never_run, 0);
        *(context.uc_mcontext.gregs[libc::REG_RSP as usize] as *const u64)
    }
}
