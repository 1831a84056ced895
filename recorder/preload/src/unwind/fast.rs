//! The usual walk, which follows only the stack pointer and the frame pointer, by one-word rules.
//!
//! Each frame that it sees has made a call, so its own return address is on the stack even where a call leaves that in a
//! link register, and its caller's stack pointer is above its own. A frame that a signal has interrupted takes the
//! general walk.
//!
//! It is compiled twice. The *plain* form gives up at anything that would take a call, so its state stays in registers.

use memtrace_shm::FrameWord;

use super::cached_stack::{CachedStack, NewFrame};
use super::roots;
use super::stack_memory::StackMemory;
use super::walk_end::WalkEnd;
use crate::arch::call_site::{CallSite, StackWord};
use crate::arch::frame::Frame;
use crate::arch::rule::Rule;
use crate::arch::rule_kind::{RuleKind, may_be_frame_pointer};

/// A plain walk finds no more new frames than this.
pub const MAX_PLAIN_FRAMES: usize = 128;

/// Collects new frames from `site` outwards, until one is still on the cached stack. `rule_for` gives the rule of a
/// return address, or `None` if it cannot be one. Of a plain walk's ends, only [`WalkEnd::Joined`] is to be believed.
///
/// # Safety
/// The cached frames, if any, came from fast walks of this thread that did not get lost. The stack has room for
/// [`MAX_PLAIN_FRAMES`].
#[inline(always)]
pub unsafe fn walk<const IS_PLAIN: bool>(
    site: &CallSite,
    stack: &mut CachedStack,
    memory: &mut StackMemory,
    mut rule_for: impl FnMut(u64) -> Option<Rule>,
) -> WalkEnd {
    let mut frame = Frame::new(site.sp(), site.sp() - size_of::<u64>() as u64, site.return_address());
    // Few rules need the frame pointer, so only the place where it was last saved is followed.
    let mut frame_pointer_slot = site.frame_pointer_slot();
    if !IS_PLAIN {
        // SAFETY: a call site lies on a live stack.
        unsafe { memory.include(frame_pointer_slot) };
    }
    // SAFETY: the caller vouches for the capacity, and the walk is ended below.
    let mut cursor = unsafe { stack.begin_walk(if IS_PLAIN { MAX_PLAIN_FRAMES } else { stack.capacity() }) };
    let mut retry_sp = 0;
    let mut is_caller_of_generated = false;

    let end = loop {
        if cursor.meets(frame) && frame.sp >= retry_sp {
            let frame_pointer = || read_word::<IS_PLAIN>(memory, frame_pointer_slot, frame);
            // SAFETY: the frames are equal, and the caller vouches for the cached ones.
            match unsafe { stack.join::<IS_PLAIN>(&cursor, frame, frame_pointer) } {
                Ok(end) => break end,
                Err(mismatch) => retry_sp = mismatch.retry_sp,
            }
        }

        let Some(rule) = rule_for(frame.return_address) else {
            let is_root = !IS_PLAIN && roots::is_above_main_stack(frame.sp, frame.return_address);
            break if is_root { WalkEnd::Root } else { WalkEnd::Lost };
        };
        let word = FrameWord::of_call(rule.module_slot(), frame.return_address);
        if !cursor.push(NewFrame { frame, word }) {
            break WalkEnd::OutOfRoom;
        }
        let rule = if is_caller_of_generated { rule.for_caller_of_generated() } else { rule };
        is_caller_of_generated = !IS_PLAIN && rule.kind() == RuleKind::Generated;
        match step::<IS_PLAIN>(frame, &mut frame_pointer_slot, rule, stack, memory) {
            Ok(caller) => frame = caller,
            Err(end) => break end,
        }
    };
    // SAFETY: the cursor is this walk's.
    unsafe { stack.end_walk(cursor) };
    end
}

/// Unwinds one frame: returns its caller's, and moves on to where the caller's frame pointer is saved.
#[inline(always)]
fn step<const IS_PLAIN: bool>(
    frame: Frame,
    frame_pointer_slot: &mut u64,
    rule: Rule,
    stack: &mut CachedStack,
    memory: &mut StackMemory,
) -> Result<Frame, WalkEnd> {
    let mut depend_on = |address| {
        let word = read_word::<IS_PLAIN>(memory, address, frame).ok_or(WalkEnd::Lost)?;
        stack.push_dependency(frame.sp, word);
        Ok(word.value)
    };
    let mut realigned_slot = None;
    let caller_sp = match rule.kind() {
        RuleKind::FromStackPointer => frame.sp.wrapping_add_signed(rule.offset()),
        RuleKind::FromFramePointer => depend_on(*frame_pointer_slot)?.wrapping_add_signed(rule.offset()),
        _ if IS_PLAIN => return Err(WalkEnd::Lost),
        RuleKind::Trampoline => frame.sp.wrapping_add_signed(rule.offset()),
        RuleKind::Realigned => {
            let address = realigned_slot.insert(depend_on(*frame_pointer_slot)?).wrapping_add_signed(rule.offset());
            if address < frame.sp { Err(WalkEnd::Lost) } else { depend_on(address) }?
        }
        RuleKind::Generated => match depend_on(*frame_pointer_slot)? {
            value if may_be_frame_pointer(value, frame.sp) => value.wrapping_add_signed(rule.offset()),
            _ => return Err(end_without_rule(frame, memory)),
        },
        RuleKind::Root => return Err(WalkEnd::Root),
        RuleKind::Missing => return Err(end_without_rule(frame, memory)),
        RuleKind::Complex => return Err(WalkEnd::NeedsGeneralWalk),
    };
    if caller_sp <= frame.sp {
        // This is a switch of stacks, or a wrong rule.
        return Err(WalkEnd::NeedsGeneralWalk);
    }
    *frame_pointer_slot = realigned_slot.or(rule.frame_pointer_slot(caller_sp)).unwrap_or(*frame_pointer_slot);
    let word = read_word::<IS_PLAIN>(memory, rule.return_address_slot(caller_sp), frame).ok_or(WalkEnd::Lost)?;
    Ok(Frame::new(caller_sp, word.address, word.value))
}

#[inline(always)]
fn read_word<const IS_PLAIN: bool>(memory: &mut StackMemory, address: u64, frame: Frame) -> Option<StackWord> {
    let value = if IS_PLAIN { memory.read_thread_stack(address) } else { memory.read(address, frame.sp) };
    Some(StackWord { address, value: value? })
}

/// Outside the thread's own stack, a word without a rule is more likely the work of a wrong rule before it.
fn end_without_rule(frame: Frame, memory: &StackMemory) -> WalkEnd {
    if memory.is_on_thread_stack(frame.return_address_slot()) { WalkEnd::NoRule } else { WalkEnd::Lost }
}
