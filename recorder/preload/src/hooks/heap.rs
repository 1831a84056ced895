//! Records a call of malloc or one of its relatives.
//!
//! A free is published before the allocator runs, and an allocation is stamped after it returns, so the events at one
//! address are in order even if they come from different threads. A realloc does both, and may fail: it first announces
//! that it may free, and says afterwards whether it did.

use core::cell::Cell;
use core::ffi::{CStr, c_char, c_int};

use memtrace_shm::effect::{self, Arguments, Effect};

use super::next::Next;
use crate::arch::call_site::CallSite;
use crate::arch::cpu;
use crate::arch::memory::untagged;
use crate::last_block::LastBlock;
use crate::tls::{self, ThreadLocals};
use crate::{config, events, plans, sampling, unwind};

/// glibc keeps a block's size in the word before it.
const BLOCK_HEADER_BYTES: u64 = 8;
/// A free often reads the header of the next block too. For a small block, that lies within this many bytes.
const PREFETCHED_BLOCK_BYTES: u64 = 256;

/// Calls `next` and records its effect.
///
/// # Safety
/// `next` has an address, the arguments are those of a call of it, and `effect` describes it.
#[inline(always)]
pub unsafe fn forward(next: &Next, effect: Effect, arguments: Arguments, site: &CallSite) -> u64 {
    // SAFETY: passed on to the caller.
    unsafe { record(next.name.text, effect, arguments, site, || next.call(arguments)) }
}

/// Runs `call` and records its effect.
///
/// # Safety
/// It calls the function `name` with these arguments, and `effect` describes that.
#[inline(always)]
pub unsafe fn record(
    name: &str,
    effect: Effect,
    arguments: Arguments,
    site: &CallSite,
    call: impl FnOnce() -> u64,
) -> u64 {
    let (caller, locals) = (site.return_address(), tls::get());
    if is_nested_call(caller, locals) && !resizes_pythons_table(effect, &arguments) {
        return call();
    }
    let is_undisturbed = Cell::new(true);
    let call = || {
        locals.in_allocator.set(true);
        let result = call();
        is_undisturbed.set(locals.in_allocator.replace(false));
        result
    };

    match effect {
        Effect::Alloc(size) => {
            let (block, size) = (call(), size.bytes(&arguments));
            // If a new-handler has cleared the flag, the allocator's second try has been recorded as a call of its own.
            let is_recorded = !is_undisturbed.get() && locals.last_block.get() == LastBlock::new(untagged(block), size);
            if is_recorded { block } else { record_alloc(block, size, site, locals) }
        }
        Effect::AllocInto => {
            let [destination, _, size, ..] = arguments;
            let status = call();
            if status as c_int == 0 {
                // SAFETY: the call has just stored the block there.
                record_alloc(unsafe { *(destination as *const u64) }, size, site, locals);
            }
            status
        }
        Effect::AllocString(buffer_position) => {
            let string = call();
            if string != 0 && buffer_position.is_none_or(|position| effect::argument(&arguments, position) == 0) {
                // SAFETY: the call returned a C string.
                let length = unsafe { CStr::from_ptr(string as *const c_char) }.count_bytes();
                record_alloc(string, length as u64 + 1, site, locals);
            }
            string
        }
        Effect::Free => {
            record_free(arguments[0], caller, locals);
            call()
        }
        Effect::Resize(size) | Effect::ResizeOrFree(size) => {
            let old = untagged(size.resized_block(&arguments));
            let size = size.bytes(&arguments);
            let is_old_recorded = begin_resize(old);
            let new = call();
            // If the new block is sure to be recorded, its record says that the old one is gone.
            if is_old_recorded && (new == 0 || sampling::is_enabled()) {
                end_resize(old, new != 0 || size == 0 || matches!(effect, Effect::ResizeOrFree(_)));
            }
            record_alloc(new, size, site, locals)
        }
        Effect::ResizeInPlace => {
            let [block, min_size, extra, ..] = arguments;
            let usable_size = call();
            if usable_size >= min_size {
                if begin_resize(untagged(block)) {
                    end_resize(untagged(block), true);
                }
                record_alloc(block, usable_size.min(min_size.saturating_add(extra)), site, locals);
            }
            usable_size
        }
        Effect::Unseen => {
            events::unseen(name);
            call()
        }
    }
}

/// Whether one entry point has called another, which must not count twice. Going by the caller, unlike a flag alone,
/// still records what a new-handler or a signal handler does meanwhile, and needs no repair after `bad_alloc`.
#[inline(always)]
fn is_nested_call(caller: u64, locals: &ThreadLocals) -> bool {
    is_allocators_tail_call(caller, locals)
        || locals.in_python_allocator.get()
        || (locals.in_allocator.get() && is_allocators_code(caller))
}

/// After a tail call, the caller is the hook of the function that made it. That of a function which the user has named
/// counts like its other calls.
#[inline(always)]
pub fn is_allocators_tail_call(caller: u64, locals: &ThreadLocals) -> bool {
    config::get().own_range.contains(&caller) && (locals.in_allocator.get() || !locals.in_named_function.get())
}

#[cold]
#[inline(never)]
fn is_allocators_code(caller: u64) -> bool {
    config::get().is_in_allocator(caller) || plans::is_allocator_call(caller)
}

/// Python's allocator has its table of arenas from before it was wrapped, so that is a recorded block.
#[inline(always)]
fn resizes_pythons_table(effect: Effect, arguments: &Arguments) -> bool {
    let Effect::Resize(size) = effect else { return false };
    tls::get().in_python_allocator.get() && ![0, tls::get().python_block.get()].contains(&size.resized_block(arguments))
}

/// Whether a linked-in allocator makes this call while one of its entry points is being recorded.
pub fn is_within_patched_call(site: &CallSite) -> bool {
    tls::get().in_allocator.get() && plans::is_allocator_call(site.return_address())
}

/// Records a block, if there is one and it is sampled, and returns it.
#[inline(never)]
pub fn record_alloc(block: u64, size: u64, site: &CallSite, locals: &ThreadLocals) -> u64 {
    let address = untagged(block);
    if address != 0 {
        locals.last_block.set(LastBlock::new(address, size));
        if sampling::should_record_alloc(address, size) {
            events::alloc(address, size, site, locals);
        }
    }
    block
}

#[inline(always)]
pub fn record_free(block: u64, caller: u64, locals: &ThreadLocals) {
    let address = untagged(block);
    if address != 0 && sampling::should_record_free(address) {
        // The timestamps' fences keep the allocator's cache misses from overlapping with other work, so start them here.
        for offset in (0..PREFETCHED_BLOCK_BYTES).step_by(cpu::CACHE_LINE_BYTES) {
            cpu::prefetch_for_read(address.wrapping_sub(BLOCK_HEADER_BYTES).wrapping_add(offset));
        }
        events::free(address, locals);
        if config::get().loader_code.contains(&caller) {
            unwind::forget_module_with_link_map(address);
        }
    }
}

/// Announces that a block may be freed, and returns whether it is a recorded one. If so, a new block of this thread or
/// [`end_resize`] must follow.
pub fn begin_resize(address: u64) -> bool {
    let is_recorded = address != 0 && sampling::should_record_free(address);
    if is_recorded {
        events::may_free(address);
    }
    is_recorded
}

pub fn end_resize(old_address: u64, was_freed: bool) {
    if !was_freed {
        sampling::track(old_address);
    }
    events::release_outcome(was_freed);
}
